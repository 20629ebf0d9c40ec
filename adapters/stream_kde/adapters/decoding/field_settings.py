"""What the settings say about a source's fields, which overrules the classifier."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import accumulate

from stream_kde.adapters.decoding.roles.sampled import Role, Verdict
from stream_kde.adapters.names import MAIN_FIELD
from stream_kde.adapters.settings import TopicSettings

BY_SETTING = "the settings"


def matches_field(patterns: Iterable[str], field: str) -> bool:
    """Whether a dotted field name is one of these names or matches one as a glob."""
    return any(field == pattern or fnmatchcase(field, pattern) for pattern in patterns)


def names_outright(include: Iterable[str] | None, field: str) -> bool:
    """Naming a field takes it even if it looks like an identifier; a final `*` does not."""
    return matches_field((pattern for pattern in include or () if pattern[-1:] != "*"), field)


def is_excluded(settings: TopicSettings, path: tuple[str, ...]) -> bool:
    """Whether `exclude` covers a field, or an object that it is in."""
    return bool(settings.exclude) and _covers(settings.exclude or (), path)


def is_wanted(settings: TopicSettings, path: tuple[str, ...]) -> bool:
    """Whether a reading makes a series, under `include`, `joint` and `exclude`."""
    members = (member for members in settings.joint or () for member in members)
    included = settings.include is None or _covers((*settings.include, *members), path)
    return included and not is_excluded(settings, path)


def assigned(settings: TopicSettings, path: tuple[str, ...], within: str) -> Verdict | None:
    """The role that the settings give a field. `within` is its name inside an item of an array."""
    dotted, roles = ".".join(path) or MAIN_FIELD, settings.roles or {}
    blocks = settings.step or settings.rate
    if not (
        roles or settings.identity or settings.time or settings.include or settings.joint or blocks
    ):
        return None
    named = (role for pattern, role in reversed(roles.items()) if matches_field([pattern], dotted))
    if role := roles.get(dotted) or next(named, None):
        role, mark, good = role.partition("=")
        return Verdict(
            Role(role), BY_SETTING, codes=mark + good if role == "quality" and mark else ""
        )
    if any(within == key or within.startswith(f"{key}.") for key in settings.identity or ()):
        return Verdict(Role.IDENTITY, BY_SETTING)
    if settings.time in (within, dotted):
        return Verdict(Role.CLOCK, BY_SETTING)
    if within == blocks:
        return Verdict(Role.IGNORED, BY_SETTING)
    is_axis = any(dotted in members for members in settings.joint or ())
    named_in = is_axis or names_outright(settings.include, dotted)
    return Verdict(Role.READING, BY_SETTING) if named_in else None


def is_open(given: Verdict) -> bool:
    """Whether a setting leaves details to the classifier, such as a flag's bad values."""
    return given.role is Role.UNIT or (given.role is Role.QUALITY and not given.codes)


def preferred(given: Verdict, found: Verdict | None) -> Verdict:
    """A setting's verdict, or the classifier's where that agrees and has the details."""
    if not is_open(given):
        return given
    return found if found and found.role is given.role else Verdict(given.role, codes="any")


def hinting_keys(settings: TopicSettings, path: tuple[str, ...]) -> tuple[str, ...]:
    """A field's keys below any object that `include` names, as that name no longer counts."""
    for depth in range(len(path) - 1, 0, -1) if settings.include else ():
        if names_outright(settings.include, ".".join(path[:depth])):
            return path[depth:]
    return path


def _covers(patterns: tuple[str, ...], path: tuple[str, ...]) -> bool:
    starts = accumulate(path or (MAIN_FIELD,), "{}.{}".format)
    return any(matches_field(patterns, start) for start in starts)

"""What the settings say about a source's fields, which overrules the classifier."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import accumulate

from stream_kde.adapters.decoding.roles.sampled import Field, Path, Role, Verdict, Why
from stream_kde.adapters.decoding.vocabulary import Hint
from stream_kde.adapters.names import MAIN_FIELD
from stream_kde.adapters.settings import TopicSettings

_NONE_GIVEN = TopicSettings()


def overruled(found: Verdict, field: Field, settings: TopicSettings) -> Verdict:
    """The verdict that the settings give a field, or else the one that was found for it."""
    if settings == _NONE_GIVEN or field.hint in (Hint.STATED, Hint.POSITION):
        return found
    dotted, within = ".".join(field.path) or MAIN_FIELD, ".".join(field.within)
    if roles := settings.roles:
        matching = (roles[pattern] for pattern in reversed(roles) if _matches([pattern], dotted))
        role, mark, good = (roles.get(dotted) or next(matching, "")).partition("=")
        if role == found.role and found.of and not mark:
            return found  # It agrees, and also says which readings the flag or unit is for.
        if role == Role.QUALITY:
            return Verdict(Role.QUALITY, Why.SETTING, (field.parent,), mark + good or "any")
        if role:
            return Verdict(Role(role), Why.SETTING)
    if settings.identity and any(f"{within}.".startswith(f"{key}.") for key in settings.identity):
        return Verdict(Role.IDENTITY, Why.SETTING)
    if settings.time in (within, dotted):
        return Verdict(Role.CLOCK, Why.SETTING)
    # `exclude` removes readings only: an excluded label or clock still names or times the rest.
    blocks, is_needed = settings.step or settings.rate, found.role in (Role.IDENTITY, Role.CLOCK)
    if (not is_needed and _covers(settings.exclude, field.path)) or within == blocks:
        return Verdict(Role.IGNORED, Why.SETTING)
    is_axis = any(dotted in members for members in settings.joint or ())
    is_asked = is_axis or names_outright(settings, dotted)
    return Verdict(Role.READING, Why.SETTING) if is_asked else found


def names_outright(settings: TopicSettings, dotted: str) -> bool:
    """Whether `include` forces a field to be a reading. A pattern that ends in `*` does not."""
    include = settings.include
    return bool(include and _matches((name for name in include if name[-1:] != "*"), dotted))


def is_wanted(settings: TopicSettings, path: Path) -> bool:
    """Whether a reading makes a series, under `include`, `joint` and `exclude`."""
    if settings == _NONE_GIVEN:
        return True
    members = (member for members in settings.joint or () for member in members)
    included = settings.include is None or _covers((*settings.include, *members), path)
    return included and not _covers(settings.exclude, path)


def _covers(patterns: tuple[str, ...] | None, path: Path) -> bool:
    """Whether a pattern matches a field, or an object that it is in."""
    starts = accumulate(path or (MAIN_FIELD,), "{}.{}".format) if patterns else ()
    return any(_matches(patterns or (), start) for start in starts)


def _matches(patterns: Iterable[str], dotted: str) -> bool:
    return any(dotted == pattern or fnmatchcase(dotted, pattern) for pattern in patterns)

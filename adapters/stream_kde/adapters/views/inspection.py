"""What `stream-kde inspect` prints: each field's role, as a table or as settings."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from urllib.parse import unquote

from stream_kde.adapters.decoding.roles.field_settings import is_wanted
from stream_kde.adapters.decoding.roles.sampled import Role, Verdict, Why
from stream_kde.adapters.files.recording import Recording
from stream_kde.adapters.names import MAIN_FIELD, fields_of, topic_of
from stream_kde.adapters.pipeline.value_screen import OutgrownError, Screen
from stream_kde.adapters.views.sentences import printable

_LONGEST_VALUE, _EXAMPLES = 25, 3
_POSITION = re.compile(r"(?<![^.])\d+\.")  # of an item, as in `probes.0.x`
_UNLESS_SAID = {Role.READING: "numbers", Role.TEXT: "it holds no number"}


@dataclass
class _Field:
    verdict: Callable[[], Verdict]  # A function, since later messages may change the verdict.
    count: int = 0
    written: dict[str, None] = field(default_factory=dict)  # a few of its values
    # What became of its values, over all the series that it makes.
    screens: dict[str, Screen] = field(default_factory=dict)
    examples: dict[str, None] = field(default_factory=dict)
    codes: Counter[float] = field(default_factory=Counter)
    taken: int = 0
    missing: int = 0


class Inspection:
    """Reads a whole recording, and collects each field's role, count and example values."""

    def __init__(self, recording: Recording) -> None:
        self._sources: dict[str, dict[str, _Field]] = defaultdict(dict)
        recording.summary.survey = self._note
        for series, values, _ in (column for batch in recording.batches() for column in batch):
            fields = self._sources[unquote(topic_of(series))]
            name = unquote(fields_of(series)) or MAIN_FIELD
            if not (own := fields.get(name) or fields.get(_POSITION.sub("", name))):
                continue  # It is a joint series, or in a unit of another kind.
            settings = recording.settings.for_series(series)
            if series not in own.screens:
                own.screens[series] = Screen(series, settings, [])
                own.screens[series].foresee(values)
            try:
                missing, codes = own.screens[series].gaps(values)
            except OutgrownError:
                own.screens[series] = Screen(series, settings, [])
                missing, codes = own.screens[series].gaps(values)
            own.codes.update(values[codes].tolist())
            own.missing += missing.sum()
            own.taken += len(values) - missing.sum() - codes.sum()
            own.examples = own.examples or {f"{x:.10g}": None for x in values[~missing][:100]}
        for source, fields in self._sources.items():
            settings = recording.settings.for_topic(source)
            for name, own in fields.items():
                is_out = not (own.screens or is_wanted(settings, tuple(name.split("."))))
                if is_out and own.verdict().role is Role.READING:
                    own.verdict = lambda: Verdict(Role.IGNORED, Why.SETTING)

    def _note(
        self,
        source: str,
        name: str,
        verdict: Callable[[], Verdict],
        values: Iterable[str],
        count: int,
    ) -> None:
        own = self._sources[source].setdefault(name, _Field(verdict))
        own.count += count
        if len(own.written) < _EXAMPLES:
            own.written |= dict.fromkeys(filter(None, values))

    def table(self) -> Iterator[str]:
        for source, fields in self._sources.items():
            rows = [["field", "role", "count", "values", "evidence"]]
            rows += [[*map(printable, (name, *_described(own)))] for name, own in fields.items()]
            widths = [max(len(row[place]) for row in rows) for place in range(4)]
            yield printable(source)
            for name, role, count, values, why in rows:
                cells = name.ljust(widths[0]), role.ljust(widths[1]), count.rjust(widths[2])
                yield "  " + "  ".join((*cells, values.ljust(widths[3]), why)).rstrip()
            yield ""

    def toml(self) -> Iterator[str]:
        for source, fields in self._sources.items():
            yield f"[topic.{_quoted(source)}.roles]"
            for name, own in fields.items():
                verdict = own.verdict()
                # Commented out where a setting would rename a series, or lose bad codes or a unit.
                keeps_first = verdict.role is Role.IDENTITY and verdict.first
                mark = "# " if keeps_first or verdict.bad or verdict.with_unit else ""
                why = printable(_described(own)[-1])
                yield f'{mark}{_quoted(name)} = "{verdict.role}"  # {why}'
            for series, screen in (each for own in fields.values() for each in own.screens.items()):
                if screen.circle:
                    yield f"\n[topic.{_quoted(series)}]\ncircular = {list(screen.circle)}"
            yield ""


def _described(own: _Field) -> tuple[str, str, str, str]:
    """A field's role, count, a few values, and the evidence."""
    verdict, faults = own.verdict(), own.codes.total()
    said, count, why = str(verdict.role), own.count, [verdict.why or _UNLESS_SAID.get(verdict.role)]
    if verdict.role is Role.QUALITY and any(verdict.of):
        why.append(f"for {', '.join(map('.'.join, verdict.of))}")
    # Show a reading's accepted values, not its raw ones: a label may make some rows private.
    is_hidden = verdict.role in (Role.READING, Role.PRIVATE, Role.IGNORED)
    examples = [*(own.examples if own.screens or is_hidden else own.written)][:_EXAMPLES]
    if own.screens:
        said, count = "reading", own.taken
        codes = ", ".join(f"{code:g}" for code in sorted(own.codes)[:5])
        why += [f"{len(own.screens):,} series"] * (len(own.screens) > 1 and bool(count))
        why += [f"{own.missing:,} missing or marked bad"] * bool(own.missing)
        why += [f"{faults:,} fault codes ({codes})"] * bool(faults)
        if faults and not own.taken:
            said, count, why = "dead sensor", faults, [f"nothing but fault codes ({codes})"]
        elif any(screen.circle for screen in own.screens.values()):
            said, why[0] = "angle", "within one turn, and named as a direction or wrapping"
    values = ", ".join(text[:_LONGEST_VALUE] for text in examples)
    while len(values) > _LONGEST_VALUE and ", " in values:
        values = values.rpartition(", ")[0]
    return said, f"{count:,}", values, "; ".join(filter(None, why))


def _quoted(text: str) -> str:
    """As a TOML string, whose escapes are JSON's."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")

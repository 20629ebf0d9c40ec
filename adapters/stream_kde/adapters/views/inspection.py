"""What `stream-kde inspect` prints: each field's role, as a table or as settings."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import unquote

import numpy as np

from stream_kde.adapters.decoding.roles.angles import Circle
from stream_kde.adapters.decoding.roles.sampled import Role
from stream_kde.adapters.decoding.survey import Entry, Survey
from stream_kde.adapters.files.recording import Recording
from stream_kde.adapters.names import MAIN_FIELD, fields_of, topic_of
from stream_kde.adapters.pipeline.value_screen import OutgrownError, Screen
from stream_kde.adapters.views.sentences import printable

_LONGEST_VALUE = 25
_POSITION = re.compile(r"(?<![^.])\d+\.")
_UNLESS_SAID = {Role.READING: "numbers", Role.TEXT: "it holds no number"}


@dataclass
class _Readings:
    """What became of one field's values, over all the series that it makes."""

    series: set[str] = field(default_factory=set)
    circles: dict[str, Circle] = field(default_factory=dict)
    codes: set[float] = field(default_factory=set)
    taken: int = 0
    missing: int = 0
    faults: int = 0
    examples: list[str] = field(default_factory=list)


class Inspection:
    """Reads a recording to its end."""

    def __init__(self, recording: Recording) -> None:
        recording.summary.survey = survey = Survey()
        self._readings: dict[tuple[str, str], _Readings] = defaultdict(_Readings)
        screens: dict[str, Screen] = {}
        for series, values, _ in (column for batch in recording.batches() for column in batch):
            topic, name = unquote(topic_of(series)), unquote(fields_of(series)) or MAIN_FIELD
            # The survey leaves out the positions of items, as in `probes.0.x`.
            key = topic, name if name in survey.sources.get(topic, ()) else _POSITION.sub("", name)
            own, settings = self._readings[key], recording.settings.for_series(series)
            if series not in screens:
                screens[series] = Screen(series, settings, [])
                if circle := screens[series].foresee(values):
                    own.circles[series] = circle
            try:
                missing, codes = screens[series].gaps(values)
            except OutgrownError:
                del own.circles[series]
                screens[series] = Screen(series, settings, [])
                missing, codes = screens[series].gaps(values)
            own.series.add(series)
            own.codes.update(np.unique(values[codes]).tolist())
            own.missing, own.faults = own.missing + missing.sum(), own.faults + codes.sum()
            own.taken += len(values) - missing.sum() - codes.sum()
            first = values[~missing][:100].ravel().tolist()
            own.examples = own.examples or [f"{x:.10g}" for x in dict.fromkeys(first)][:3]
        self._sources = survey.sources

    def table(self) -> Iterator[str]:
        for source, fields in self._sources.items():
            rows = [("field", "role", "count", "values", "evidence")]
            rows += [self._row(source, name, own) for name, own in fields.items()]
            rows = [(printable(a), b, c, printable(d), printable(e)) for a, b, c, d, e in rows]
            widths = [max(len(row[place]) for row in rows) for place in range(4)]
            yield printable(source)
            for name, role, count, values, why in rows:
                cells = name.ljust(widths[0]), role.ljust(widths[1]), count.rjust(widths[2])
                yield "  " + "  ".join((*cells, values.ljust(widths[3]), why)).rstrip()
            yield ""

    def toml(self) -> Iterator[str]:
        for source, fields in self._sources.items():
            yield f"[topic.{_quoted(source)}.roles]"
            circles: dict[str, Circle] = {}
            for name, own in fields.items():
                verdict = own.verdict()
                line = f'{_quoted(name)} = "{verdict.role}"'
                # As a setting, it would rename a first device, or lose a flag's own bad values.
                if (
                    verdict.bad
                    or verdict.with_unit
                    or (verdict.role is Role.IDENTITY and verdict.first)
                ):
                    line = f"# {line}"
                yield f"{line}  # {printable(self._row(source, name, own)[-1])}"
                circles |= self._readings[source, name].circles
            for series, circle in circles.items():
                yield f"\n[topic.{_quoted(series)}]\ncircular = {list(circle)}"
            yield ""

    def _row(self, source: str, name: str, own: Entry) -> tuple[str, str, str, str, str]:
        verdict, readings = own.verdict(), self._readings[source, name]
        said, count, examples = str(verdict.role), own.count, list(own.examples)[:3]
        why = [verdict.why or _UNLESS_SAID.get(verdict.role, "")]
        if verdict.role is Role.QUALITY and any(verdict.of):
            why.append(f"for {', '.join(map(unquote, verdict.of))}")
        # A reading's own examples may be of rows that a label makes private.
        if verdict.role in (Role.READING, Role.PRIVATE, Role.IGNORED):
            examples = []
        if readings.series:
            said, count, examples = "reading", readings.taken, readings.examples
            codes = ", ".join(f"{code:g}" for code in sorted(readings.codes)[:5])
            why += [f"{len(readings.series):,} series"] * (len(readings.series) > 1 and bool(count))
            why += [f"{readings.missing:,} missing or marked bad"] * bool(readings.missing)
            why += [f"{readings.faults:,} fault codes ({codes})"] * bool(readings.faults)
            if readings.faults and not readings.taken:
                said, why = "dead sensor", [f"nothing but fault codes ({codes})"]
                count = readings.faults
            elif readings.circles:
                said, why[0] = "angle", "within one turn, and named as a direction or wrapping"
        values = ", ".join(text[:_LONGEST_VALUE] for text in examples)
        while len(values) > _LONGEST_VALUE and ", " in values:
            values = values.rpartition(", ")[0]
        return name, said, f"{count:,}", values, "; ".join(filter(None, why))


def _quoted(text: str) -> str:
    """As a TOML string, whose escapes are JSON's."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")

"""The two sides of a comparison: which series, over what time, and how they pair up."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from msgspec.structs import replace

from stream_kde.adapters.audit.tracks import tracking
from stream_kde.adapters.errors import UserError
from stream_kde.adapters.files.recording import Recording
from stream_kde.adapters.files.replay import feed_into
from stream_kde.adapters.history.excerpt import Excerpt
from stream_kde.adapters.history.saved import spans_within
from stream_kde.adapters.history.time_ranges import Range
from stream_kde.adapters.names import selects
from stream_kde.adapters.pipeline.compared import Compared
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.pipeline.report import Report, marginal_of
from stream_kde.changes.comparison import among_many, compare
from stream_kde.estimate import Estimate
from stream_kde.history.spans import distribution_of

if TYPE_CHECKING:
    from stream_kde.density import Distribution

_WILDCARD = re.compile(r"(?:^|/)[+#](?:/.*)?$")


class Side(NamedTuple):
    """`name` is a series, a topic, a filter or a column, and `only` narrows them by name."""

    name: str = "#"
    range: Range = Range()
    only: Sequence[str] = ()

    def key(self, series: str) -> str | None:
        """What pairs a series with one on the other side, or None if it is not on this side.

        That is its name without the side's: `/.flow` for `pump1/.flow` on the side `pump1`.
        """
        if self.only and not any(_is_named(series, name) for name in self.only):
            return None
        if not _is_named(series, self.name):
            return None
        return unquote(series).removeprefix(_WILDCARD.sub("", unquote(self.name)))


class Record(NamedTuple):
    name: str
    distribution: "Distribution"
    readings: int


Records = dict[str, Record]  # by key


def from_recording(recording: Recording, sides: Sequence[Side]) -> list[Records]:
    """The file is read once, for all the sides."""
    pipeline, found = Pipeline(recording.settings), [Records() for _ in sides]
    ranged = [side for side in sides if side.range != Range()]
    with tracking(pipeline, lambda name: any(s.key(name) is not None for s in ranged)) as tracks:
        feed_into(pipeline, recording)
        pipeline.tally.troubles.raise_if_failed()
        for name in pipeline.series:
            wanted = [
                (side, into)
                for side, into in zip(sides, found, strict=True)
                if side.key(name) is not None
            ]
            if not wanted:
                continue
            estimator = pipeline.estimator(name)
            excerpts = {
                side.range: Excerpt(*side.range, estimator.settings)
                for side, _ in wanted
                if side in ranged
            }
            for held in tracks[name].signal() if excerpts else ():
                for excerpt in excerpts.values():
                    excerpt.add(held)
            for side, records in wanted:
                records.update(_whole(name, excerpts.get(side.range, estimator).estimate(), side))
    return found


def from_state(folder: Path, reports: Iterable[Report], sides: Sequence[Side]) -> list[Records]:
    found: list[Records] = [{} for _ in sides]
    for report in reports:
        for side, records in zip(sides, found, strict=True):
            key = side.key(report.series)
            if side.range == Range():
                records.update(_whole(report.series, report.estimate, side))
            elif key is not None and (spans := spans_within(folder, report, side.range)):
                distribution = distribution_of(spans, report.estimate.marginal(0))
                readings = sum(span.readings for span in spans)
                records[key] = Record(report.series, distribution, readings)
    return found


def paired(first: Records, second: Records) -> tuple[list[Compared], list[str]]:
    """The comparisons, largest gap first, and the names that are on one side only."""
    if len(first) == len(second) == 1:
        second = dict(zip(first, second.values(), strict=True))
    rows = [_compared(record, second[key]) for key, record in first.items() if key in second]
    alone = [(first | second)[key].name for key in sorted(first.keys() ^ second.keys())]
    if not rows:
        names = (
            ", ".join(each.name for each in list(side.values())[:5]) for side in (first, second)
        )
        raise UserError("no series has the same name on both sides: {} against {}".format(*names))
    judged = among_many([row.comparison for row in rows])
    rows = [replace(row, comparison=each) for row, each in zip(rows, judged, strict=True)]
    return sorted(rows, key=lambda row: -row.comparison.gap), alone


def _is_named(series: str, name: str) -> bool:
    return selects([name], series) or unquote(series).endswith(f"/.{name}")


def _whole(series: str, estimate: Estimate, side: Side) -> Iterator[tuple[str, Record]]:
    key = side.key(series)
    if key is None or estimate.settings.at or estimate.start is None:
        return
    for axis in range(estimate.dimensions):
        suffix = f" (axis {axis + 1})" * (estimate.dimensions > 1)
        yield key + suffix, Record(series + suffix, estimate.marginal(axis), estimate.readings)


def _compared(a: Record, b: Record) -> Compared:
    try:
        found = compare(a.distribution, b.distribution, readings=min(a.readings, b.readings))
    except ValueError as error:
        raise UserError(f"{a.name} and {b.name}: {error}") from None
    name = a.name if a.name == b.name else f"{a.name} against {b.name}"
    return Compared(name, found, marginal_of(a.distribution), marginal_of(b.distribution))

"""The two sides of a comparison: which series, over what time, and how they pair up."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote

import numpy as np
from msgspec.structs import asdict, replace

from stream_kde.adapters.audit.tracks import tracking
from stream_kde.adapters.errors import UserError
from stream_kde.adapters.files.recording import Recording
from stream_kde.adapters.files.replay import feed_into
from stream_kde.adapters.history.archive import spans_within
from stream_kde.adapters.history.time_ranges import Range
from stream_kde.adapters.names import selects
from stream_kde.adapters.pipeline.compared import Compared
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.pipeline.report import marginal_of
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.storage.folder import find_state
from stream_kde.adapters.storage.recovery import saved_reports
from stream_kde.adapters.storage.store import StoreError
from stream_kde.changes.comparison import among_many, compare
from stream_kde.clock.held import Held
from stream_kde.density import Distribution
from stream_kde.estimate import Estimate
from stream_kde.estimator import StreamKDE
from stream_kde.history.spans import distribution_of

_WILDCARD = re.compile(r"(?:^|/)[+#](?:/.*)?$")
_FOREVER = 1e30  # seconds


Record = tuple[str, Distribution]  # a series, by name


@dataclass
class Side:
    """A or B of `compare`. `name` is a series, topic, filter or column; `only` is `--series`."""

    title: str
    name: str
    range: Range
    only: Sequence[str]
    records: dict[str, Record] = field(default_factory=dict)

    def includes(self, series: str) -> bool:
        return _is_named(series, [self.name]) and _is_named(series, self.only or ["#"])

    def add(self, series: str, distribution: Distribution) -> None:
        """Key a series by its name less the side's, so `pump1/.flow` pairs with `pump2/.flow`."""
        prefix = _WILDCARD.sub("", unquote(self.name))
        self.records[unquote(series).removeprefix(prefix)] = series, distribution

    def add_fields(self, series: str, estimate: Estimate) -> None:
        if estimate.start is not None and not estimate.settings.at:
            for axis in range(estimate.dimensions):
                suffix = f" (axis {axis + 1})" * (estimate.dimensions > 1)
                self.add(series + suffix, estimate.marginal(axis))


def read_recording(recording: Recording, sides: Sequence[Side]) -> None:
    """Fill each side with its series' distributions, reading the file only once."""
    pipeline, ranged = Pipeline(recording.settings), [s for s in sides if s.range != Range()]
    with tracking(pipeline, lambda name: any(side.includes(name) for side in ranged)) as tracks:
        feed_into(pipeline, recording)
        pipeline.tally.troubles.raise_if_failed()
        for series in pipeline.series:
            for side in (side for side in sides if side.includes(series)):
                estimator = pipeline.estimator(series)
                if side.range != Range():
                    estimator = _excerpt(tracks[series].signal(), side.range, estimator)
                side.add_fields(series, estimator.estimate())


def read_state(settings: Settings, sides: Sequence[Side]) -> None:
    try:
        folder = find_state(settings)
    except StoreError as error:
        raise UserError(f"neither A nor B is a file, and {error}") from None
    patterns = sides[0].only or [side.name for side in sides]
    for report in saved_reports(folder, patterns, estimates=True):
        for side in (side for side in sides if side.includes(report.series)):
            if side.range == Range():
                side.add_fields(report.series, report.estimate)
            elif spans := spans_within(folder, report, side.range):
                side.add(report.series, distribution_of(spans, report.estimate.marginal(0)))


def paired(a: Side, b: Side) -> tuple[list[Compared], list[str]]:
    """The comparisons, largest gap first, and the names that are on one side only."""
    first, second = a.records, b.records
    if not (first and second):
        raise UserError(f"there are no readings for {(b if first else a).title!r}")
    if len(first) == len(second) == 1:
        second = dict(zip(first, second.values(), strict=True))
    rows = [_compared(*record, *second[key]) for key, record in first.items() if key in second]
    alone = [(first | second)[key][0] for key in sorted(first.keys() ^ second.keys())]
    if not rows:
        names = (", ".join([name for name, _ in side.values()][:5]) for side in (first, second))
        raise UserError("no series has the same name on both sides: {} against {}".format(*names))
    judged = among_many([row.comparison for row in rows])
    rows = [replace(row, comparison=each) for row, each in zip(rows, judged, strict=True)]
    return sorted(rows, key=lambda row: -row.comparison.gap), alone


def _is_named(series: str, names: Sequence[str]) -> bool:
    return selects(names, series) or any(unquote(series).endswith(f"/.{name}") for name in names)


def _excerpt(batches: Iterable[Held], wanted: Range, whole: StreamKDE) -> StreamKDE:
    """An estimator of the time that a series spent within a range of its own stamps.

    Outages were judged on the whole series, and a value that held into the range counts there.
    """
    settings, clock = replace(whole.settings, counter=False, window=None, max_hold=_FOREVER), 0.0
    excerpt = StreamKDE(**asdict(settings))
    for held in batches:
        holds = np.minimum(np.diff(held.clocks), wanted.end - held.stamps)
        holds -= np.maximum(wanted.start - held.stamps, 0)
        if (within := holds > 0).any():
            clocks = np.append(clock, holds[within]).cumsum()
            excerpt.update_many(held.values[within], clocks[:-1])
            clock = float(clocks[-1])
    excerpt.mark_gap(clock)
    return excerpt


def _compared(name: str, a: Distribution, other_name: str, b: Distribution) -> Compared:
    title = name if name == other_name else f"{name} against {other_name}"
    try:
        return Compared(title, compare(a, b), marginal_of(a), marginal_of(b))
    except ValueError as error:
        raise UserError(f"{title}: {error}") from None

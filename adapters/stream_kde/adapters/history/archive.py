"""A series' history: the spans in a state folder, and those still in its estimator."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import msgspec

from stream_kde.adapters.history.time_ranges import Range
from stream_kde.adapters.pipeline.report import Marginal, Report, Spec, marginal_of, spec_of
from stream_kde.adapters.storage.store import Store
from stream_kde.history.spans import Span, aged, distribution_of


class Summary(Marginal, frozen=True, kw_only=True):
    """The distribution of a series over the part of a range in which it was observed."""

    series: str
    start: float
    end: float
    observed: float
    readings: int
    spec: Spec | None


def whole_history(folder: Path | None, report: Report) -> list[Span]:
    """All of a series' spans, oldest first."""
    filed = []
    if folder:
        with closing(Store(folder)) as store:
            filed = store.spans(report.series)
    # A running service may have filed some of the estimate's spans since it was made.
    newest = max((span.clock for span in filed), default=-math.inf)
    return aged([*filed, *(span for span in report.estimate.history if span.clock > newest)])


def spans_within(folder: Path, report: Report, wanted: Range) -> list[Span]:
    """The spans within a range. Those at its ends are cut to the nearest eighth of a span."""
    return [part for span in whole_history(folder, report) if (part := span.between(*wanted))]


def summaries(folder: Path, reports: Iterable[Report], wanted: Range) -> Iterator[Summary]:
    for report in reports:
        if spans := spans_within(folder, report, wanted):
            distribution = distribution_of(spans, report.estimate.marginal(0))
            yield Summary(
                **msgspec.structs.asdict(marginal_of(distribution)),
                series=report.series,
                start=min(span.start for span in spans),
                end=max(span.end for span in spans),
                observed=sum(span.observed for span in spans),
                readings=sum(span.readings for span in spans),
                spec=report.spec and spec_of(distribution, report.spec.low, report.spec.high),
            )

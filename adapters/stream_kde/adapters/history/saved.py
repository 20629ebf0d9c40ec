"""Ranges of the history in a state folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from stream_kde.adapters.history.archive import whole_history
from stream_kde.adapters.history.time_ranges import Range
from stream_kde.adapters.pipeline.report import Marginal, Report, Spec, marginal_of, spec_of
from stream_kde.history.spans import Span, distribution_of


class Summary(Marginal, frozen=True, kw_only=True):
    """The distribution of a series over the part of a range in which it was observed."""

    series: str
    start: float
    end: float
    observed: float
    readings: int
    spec: Spec | None


def spans_within(folder: Path, report: Report, wanted: Range) -> list[Span]:
    """The spans within a range. Those at its ends are cut to the nearest eighth of a span."""
    spans = whole_history(folder, report.series, report.estimate)
    return [part for span in spans if (part := span.between(*wanted))]


def summaries(folder: Path, reports: Iterator[Report], wanted: Range) -> Iterator[Summary]:
    for report in reports:
        if spans := spans_within(folder, report, wanted):
            yield _summary(report, spans)


def _summary(report: Report, spans: Sequence[Span]) -> Summary:
    distribution = distribution_of(spans, report.estimate.marginal(0))
    return Summary(
        **msgspec.structs.asdict(marginal_of(distribution)),
        series=report.series,
        start=min(span.start for span in spans),
        end=max(span.end for span in spans),
        observed=sum(span.observed for span in spans),
        readings=sum(span.readings for span in spans),
        spec=report.spec and spec_of(distribution, report.spec.low, report.spec.high),
    )

"""Which reports go to the broker when `every` is not set: those whose answer has changed.

An answer that keeps changing, as a counter's does, is rationed by a token bucket. Each report costs
one credit. A series earns credit from its sensor's traffic and from time: quickly while the series
is young, and later one a day. A change in its open incidents is always published.
"""

import math
from collections.abc import KeysView

import msgspec

from stream_kde.adapters.pipeline.report import Report

_DAY = 86_400.0
_MOST_CREDIT = 3.0  # reports
_READINGS_A_REPORT = 10_000  # about 30 times the bytes of a report
_SHARE_OF_AGE = 0.1
_INTERVAL_RATIO, _SHARE_OF_SPREAD = 1.25, 0.05
_LOOK_EVERY = 10.0
# While a record grows by this share, no probability in it can move by more than that.
_NOTABLE_GROWTH, _LONGEST_REST = 0.02, 600.0


def unchanged_for(report: Report) -> float:
    """Seconds for which new readings can hardly change a series' answer."""
    remembered = min(report.observed, report.estimate.settings.window or math.inf)
    return min(_NOTABLE_GROWTH * remembered, _LONGEST_REST)


class _Answer(msgspec.Struct, gc=False):
    """The parts of a report by which a change is judged."""

    alarm: object
    verdict: object
    interval: float
    quantiles: list[float]  # the 5th, 50th and 95th percentiles of each axis in turn
    readings: int

    @classmethod
    def of(cls, report: Report) -> "_Answer":
        advice = report.advice
        return cls(
            (report.silence is None, {(type(each), each.time) for each in report.incidents}),
            (report.status, advice.kind, advice.settled, report.unit),
            advice.interval or 0.0,
            [
                axis[share] or 0.0
                for axis in [each.quantiles for each in report.marginals] or [report.quantiles]
                for share in ("0.05", "0.5", "0.95")
            ],
            report.readings,
        )

    def differs(self, old: "_Answer") -> bool:
        shorter, longer = sorted((self.interval, old.interval))
        return (
            (self.verdict, len(self.quantiles)) != (old.verdict, len(old.quantiles))
            or longer > _INTERVAL_RATIO * shorter
            or self.readings >= 2 * old.readings
            or any(self._moved(old, place) for place in range(len(self.quantiles)))
        )

    def _moved(self, old: "_Answer", place: int) -> bool:
        low, _, high = old.quantiles[place - place % 3 :][:3]
        return abs(self.quantiles[place] - old.quantiles[place]) > _SHARE_OF_SPREAD * (high - low)


class _Sent(msgspec.Struct, gc=False):
    answer: _Answer
    time: float
    credit: float
    born: float  # when the series began, on the wall clock


class Publication:
    def __init__(self, *, everything: bool) -> None:
        self.everything = everything
        self._sent: dict[str, _Sent] = {}
        self._due: dict[str, float] = {}
        self._looked = -math.inf

    @property
    def held(self) -> KeysView[str]:
        """The series whose last report was not published."""
        return self._due.keys()

    def admits(self, report: Report, now: float) -> bool:
        if not self.everything:
            answer, last = _Answer.of(report), self._sent.get(report.series)
            credit, born = _MOST_CREDIT, now - report.observed
            if last:
                born = min(born, last.born)
                pace = min(max(_SHARE_OF_AGE * (last.time - born), _LOOK_EVERY), _DAY)
                credit = last.credit + (answer.readings - last.answer.readings) / _READINGS_A_REPORT
                wait = (1 - credit) * pace if answer.differs(last.answer) else _DAY
                if now < last.time + wait and answer.alarm == last.answer.alarm:
                    self._due[report.series] = last.time + wait
                    return False
                credit = min(credit + (now - last.time) / pace, _MOST_CREDIT)
            self._sent[report.series] = _Sent(answer, now, max(credit - 1, 0), born)
        self._due.pop(report.series, None)
        return True

    def overdue(self, now: float) -> set[str]:
        """Series to report on again, although they have no more news."""
        if abs(now - self._looked) < _LOOK_EVERY:
            return set()
        self._looked = now
        return {series for series, due in self._due.items() if due <= now}

    def begin_again(self) -> None:
        """Admit each series' next report, for a broker that may have lost what it retained."""
        self._sent.clear()

    def forget(self, series: str) -> None:
        self._sent.pop(series, None)
        self._due.pop(series, None)

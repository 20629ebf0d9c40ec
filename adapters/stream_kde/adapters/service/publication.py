"""Which reports go to the broker when `every` is not set: those whose answer has changed.

An answer that keeps changing, as a counter's does, is rationed by a token bucket. Each report costs
one credit. A series earns credit from its sensor's traffic and from time: quickly while the series
is young, and later one a day. A change in its open incidents is always published.
"""

import math

import msgspec

from stream_kde.adapters.pipeline.report import Snapshot

_DAY = 86_400.0
_MOST_CREDIT = 3.0  # reports
_READINGS_A_CREDIT = 10_000  # whose messages are about 30 times the size of a report
_SHARE_OF_AGE, _LEAST_PACE = 0.1, 10.0
_INTERVAL_RATIO, _SHARE_OF_SPREAD = 1.25, 0.05
# If a series' observed time grows by 2%, no probability in its estimate can move by more than 0.02.
_NOTABLE_GROWTH, _LONGEST_REST = 0.02, 600.0


class Answer(msgspec.Struct, gc=False):
    """The figures by which a change is judged. They take half as long to compute as a report."""

    alarm: object
    verdict: object
    interval: float
    quantiles: list[list[float]]  # the 5th, 50th and 95th percentiles of each axis
    readings: int
    observed: float

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Answer":
        estimate, advice = snapshot.estimate, snapshot.estimate.advice
        axes = range(0 if estimate.settings.at else estimate.dimensions)
        return cls(
            (snapshot.silence is None, {(type(each), each.time) for each in snapshot.incidents}),
            (estimate.status, advice.kind, advice.settled, snapshot.unit, len(axes)),
            advice.interval or 0.0,
            [estimate.marginal(axis).quantile([0.05, 0.5, 0.95]).tolist() for axis in axes],
            estimate.readings,
            estimate.observed,
        )

    def differs(self, old: "Answer") -> bool:
        shorter, longer = sorted((self.interval, old.interval))
        return (
            self.verdict != old.verdict
            or longer > _INTERVAL_RATIO * shorter
            or self.readings >= 2 * old.readings
            or any(
                abs(now - then) > _SHARE_OF_SPREAD * (before[-1] - before[0])
                for axis, before in zip(self.quantiles, old.quantiles, strict=True)
                for now, then in zip(axis, before, strict=True)
            )
        )


def unchanged_for(snapshot: Snapshot) -> float:
    """Seconds until new readings could noticeably change a series' answer."""
    remembered = min(snapshot.estimate.observed, snapshot.estimate.settings.window or math.inf)
    return min(_NOTABLE_GROWTH * remembered, _LONGEST_REST)


class Published(msgspec.Struct, frozen=True, gc=False):
    """A series' last published answer, and the credit that it had left."""

    answer: Answer
    time: float
    credit: float
    born: float  # when the series began, on the wall clock

    @classmethod
    def after(cls, last: "Published | None", answer: Answer, now: float) -> "Published":
        if last is None:
            return cls(answer, now, _MOST_CREDIT - 1, now - answer.observed)
        credit = min(last._credit_with(answer) + (now - last.time) / last._pace, _MOST_CREDIT)
        return cls(answer, now, max(credit - 1, 0), min(now - answer.observed, last.born))

    def due(self, answer: Answer) -> float:
        """The time from which this newer answer is worth publishing."""
        if answer.alarm != self.answer.alarm:
            return -math.inf
        if answer.differs(self.answer):
            return self.time + (1 - self._credit_with(answer)) * self._pace
        return self.time + _DAY

    @property
    def _pace(self) -> float:
        """The seconds that earn one credit."""
        return min(max(_SHARE_OF_AGE * (self.time - self.born), _LEAST_PACE), _DAY)

    def _credit_with(self, answer: Answer) -> float:
        return self.credit + (answer.readings - self.answer.readings) / _READINGS_A_CREDIT

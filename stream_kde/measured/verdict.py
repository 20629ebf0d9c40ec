"""The status: how far the answers can be trusted yet, from how the blocks differ."""

from typing import NamedTuple

from stream_kde.status import Status
from stream_kde.sums.dependence import Dependence

_ENOUGH_READINGS, _DRIFT_READINGS = 64, 100  # to give any verdict, and to call a signal drifting
# However slow a signal is, its 32 blocks seem worth 32 to 50 independent readings. So a settled
# record must be worth clearly more.
_ENOUGH_INDEPENDENT = 100
# Earlier and later blocks that differ by 4.2 standard errors make the status "drifting". A
# difference of 3.5 keeps it at "learning".
_SHIFT, _SHIFT_TO_SETTLE = 4.2, 3.5
# Neighbouring blocks that are this much correlated are too short to measure S.
_MEMORY, _MEMORY_ONCE_SETTLED = 0.25, 0.5
_MANY_READINGS = 2000


class Verdict(NamedTuple):
    status: Status
    reason: str


CONSTANT = Verdict(Status.CONSTANT, "Every reading has the same value.")
TOO_EARLY = Verdict(Status.LEARNING, "Too little has been seen so far to judge.")
SPED_UP = Verdict(
    Status.LEARNING,
    "Most of the record was sampled far more slowly than now, so δ* "
    "is an upper bound until the faster readings fill more of it.",
)
DRIFTING = Verdict(
    Status.DRIFTING,
    "Later values differ from earlier ones, so the density shows where the signal has "
    "been so far and δ* may keep growing.",
)
SHORT = Verdict(
    Status.LEARNING,
    "The record is short beside the signal's slowest changes, so δ* is provisional.",
)
UNDERSAMPLED = Verdict(
    Status.UNDERSAMPLED,
    "Each reading already adds about as much to the density as an independent one would; "
    "faster ones might tell more.",
)
READY = Verdict(Status.READY, "The record spans enough of the signal's changes to settle δ*.")


def with_cycle(found: Verdict, period: float) -> Verdict:
    cycle = f"The signal has a cycle with a period of about {float(f'{period:.2g}'):.12g} s"
    if found.status == Status.UNDERSAMPLED:
        return found._replace(reason=f"{cycle}, and only a few readings fall in each.")
    return found._replace(reason=f"{cycle}; δ* is out of step with it. {found.reason}")


def judge(found: Dependence, readings: float, undersampled: bool, was_settled: bool) -> Verdict:
    """The status of a signal that varies. One that `was_settled` stays so on less evidence."""
    if readings < _ENOUGH_READINGS:
        return Verdict(Status.LEARNING, f"Only {readings:.0f} readings so far: too few to judge.")
    if found.shift > _SHIFT and readings >= _DRIFT_READINGS:
        return DRIFTING
    needed = min(_ENOUGH_INDEPENDENT, readings / 2)
    if was_settled:
        short = found.independent < 0.7 * needed or found.memory > _MEMORY_ONCE_SETTLED
    else:
        # In blocks of few readings noise hides much of the correlation, so less is allowed.
        most = _MEMORY * (0.4 if readings < _MANY_READINGS and not undersampled else 1)
        short = found.independent < needed or found.memory > most or found.shift > _SHIFT_TO_SETTLE
    return SHORT if short else UNDERSAMPLED if undersampled else READY

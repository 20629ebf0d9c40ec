"""A review: the lanes and the pilot move to where the calibration now wants them.

Reviews fall between batches, so that chunking cannot move them. There is one each time the record
has grown fourfold, and under a window one for each window, or for two once δ* is settled.
"""

import math

import numpy as np

from stream_kde import kernels
from stream_kde.clock.holds import BATCH
from stream_kde.measured.calibration import Calibration, Review
from stream_kde.measured.cycles import Correlator
from stream_kde.measured.ladder import cadence_of, fastest_rung, rung_above
from stream_kde.measured.trace import Trace
from stream_kde.settings import Settings
from stream_kde.sums.bank import Bank
from stream_kde.sums.pilot import Pilot

_LANES = 7
# Lanes run this many rungs from the time unit: five to measure the knee, two for the slow pairs.
_FROM_THE_TIME_UNIT = (0, 1, -1, 2, -2, 4, 7)
# The pilot is replaced once the chosen kernel's reach differs from its own by this factor.
_PILOT_SLACK = 1.2
_SAMPLED_IN_A_WINDOW, _LONGEST_STRIDE = 16, 64  # batches, for γ̂
_GROWTH = 4  # of the record, from one review to the next


def carry_out(bank: Bank, review: Review, settings: Settings) -> None:
    """Move the lanes and the pilot, note the present choices, and set the next review."""
    calibration = Calibration(bank, review, settings)
    rungs = _wanted_rungs(calibration, settings.inflation) if calibration.measurable else []
    if calibration.measurable:
        review.rung, review.settled = calibration.time_unit, calibration.settled
        review.cyclic = calibration.cycle is not None
        if bank.pilot and not _alike(pilot := calibration.pilot, bank.pilot):
            bank.set_pilot(pilot, calibration.blocks)
    bank.set_lanes([cadence_of(rung) for rung in rungs])
    if review.trace and not settings.window:
        _backdate_new_lanes(bank, review.trace)
    window, batch = settings.window or math.inf, BATCH * calibration.spacing or 1.0
    # A window shorter than a few batches would otherwise be reviewed after each.
    longest = max(2 * window if calibration.settled else window, 8 * batch)
    stride = min(window / batch / _SAMPLED_IN_A_WINDOW, _LONGEST_STRIDE)
    review.stride = max(int(min(stride, review.batches)), 1)
    review.due = min(_GROWTH * bank.clock, bank.clock + longest)
    # The clock alone would wait too long for a sensor that has sped up.
    review.batches_due = (_GROWTH + 1) * review.batches
    if not review.correlator.suits(spacing := calibration.blocks.spacings[-2:].max()):
        review.correlator = Correlator.new(len(review.increments), spacing, bank.clock)


def _wanted_rungs(calibration: Calibration, limit: float) -> list[int]:
    """δ*'s own rung, and those around the time unit. Clearly independent readings need none."""
    spacing, unit = calibration.evidence.spacing, calibration.time_unit
    if unit is None and calibration.correlation_time < (1 + limit) / 2 * spacing:
        return []
    fastest, selected = fastest_rung(spacing), calibration.knee.rung
    wanted = [] if selected is None else [selected]
    wanted += [max((fastest if unit is None else unit) + n, fastest) for n in _FROM_THE_TIME_UNIT]
    return sorted(list(dict.fromkeys(wanted))[:_LANES])


def _backdate_new_lanes(bank: Bank, trace: Trace) -> None:
    """Give each empty lane the readings that it has missed, if the trace still has them."""
    for lane in np.flatnonzero(bank.counts == 0).tolist():
        if trace.has(rung := rung_above(bank.lanes["cadence"][lane])):
            bank.backdate_lane(lane, *trace.taken_at(rung))


def _alike(first: Pilot, second: Pilot) -> bool:
    reaches = [each.bandwidths / kernels.squared_norm(each.order) for each in (first, second)]
    return bool(np.abs(np.log(reaches[0] / reaches[1])).max() < math.log(_PILOT_SLACK))

"""A review: the lanes and the pilot move to where the calibration now wants them.

Reviews fall between batches, so that chunking cannot move them. There is one each time the record
has grown fourfold, and under a window one for each window, or for two once δ* is settled.
"""

import math

import numpy as np

from stream_kde.clock.holds import BATCH
from stream_kde.measured.calibration import Calibration, Review
from stream_kde.measured.cycles import Correlator
from stream_kde.measured.ladder import cadence_of, fastest_rung
from stream_kde.measured.selection import Knee
from stream_kde.measured.trace import Trace
from stream_kde.settings import Settings
from stream_kde.sums.bank import Bank
from stream_kde.sums.dependence import measure

# A *brief* record starts no lanes. It has at most 32 batches, and is worth under 45 independent
# readings. That is near the least that can be measured, since 32 blocks always seem worth 32.
_BRIEF_BATCHES, _BRIEF_READINGS = 32, 45
_LANES = 7
# The lanes' cadences, in steps of 2^¼ from where the smooth inflation curve meets the limit. Five
# measure the inflation around δ*, and two serve the pairs (r, γ) that have slower cadences.
_FROM_THE_TIME_UNIT = (0, 1, -1, 2, -2, 4, 7)
# A new lane's first tick is delayed by this share of the interval between its ticks. The share is
# irrational, so no tick falls exactly on a reading's time, where rounding would pick the reading.
_OFF_BEAT = math.sqrt(0.2)
# The pilot is replaced once the chosen kernel's width differs from its own by about this share.
_PILOT_SLACK = 0.18
# γ̂ is measured on a sample of the batches: about 16 in each window, and at least one in 64.
_SAMPLED_IN_A_WINDOW, _LONGEST_STRIDE = 16, 64
_GROWTH = 4  # of the record, from one review to the next


def carry_out(bank: Bank, review: Review, settings: Settings) -> None:
    """Move the lanes and the pilot, note the present choices, and set the next review."""
    calibration = Calibration(bank, review, settings)
    if calibration.measurable and not _is_brief(calibration, review):
        knee, pilot = calibration.knee, calibration.pilot
        review.rung, review.settled = knee.time_unit, calibration.settled
        review.cyclic = calibration.cycle is not None
        if bank.pilot is None or abs(np.log(pilot[0] / bank.pilot[0])).max() > _PILOT_SLACK:
            bank.set_pilot(pilot, calibration.evidence.blocks, calibration.pilot_variances)
        _run_lanes(bank, _wanted_rungs(knee), review.trace)
    else:
        review.settled = False
    window, batch = settings.window or math.inf, BATCH * calibration.spacing or 1.0
    # A window shorter than a few batches would otherwise be reviewed after each.
    longest = max(2 * window if review.settled else window, 8 * batch)
    stride = min(window / batch / _SAMPLED_IN_A_WINDOW, _LONGEST_STRIDE)
    review.stride = max(int(min(stride, review.batches)), 1)
    review.due = min(_GROWTH * bank.clock, bank.clock + longest)
    # The clock alone would wait too long for a sensor that has sped up.
    review.batches_due = (_GROWTH + 1) * review.batches
    recent = calibration.blocks.spacings[-2:].max()
    if not review.correlator.suits(recent, calibration.spacing):
        review.correlator = Correlator.new(len(review.increments), recent, bank.clock)


def _is_brief(calibration: Calibration, review: Review) -> bool:
    """Whether lanes can wait: the record has so few readings δ* apart that `Trace` keeps all."""
    if review.batches > _BRIEF_BATCHES:
        return False
    sums, seconds, _ = calibration.blocks
    found = measure(calibration.bank.basis.signals(sums, seconds), seconds)
    return found.independent < _BRIEF_READINGS


def _wanted_rungs(knee: Knee) -> list[int]:
    """The rungs to run lanes at: δ* and those around it, or none for independent readings."""
    fastest, unit = fastest_rung(knee.spacing), knee.time_unit
    if unit is None and knee.time < (1 + knee.limit) / 2 * knee.spacing:
        return []
    wanted = [] if knee.rung is None else [knee.rung]
    wanted += [max((fastest if unit is None else unit) + n, fastest) for n in _FROM_THE_TIME_UNIT]
    return sorted(list(dict.fromkeys(wanted))[:_LANES])


def _run_lanes(bank: Bank, rungs: list[int], trace: Trace | None) -> None:
    """Run lanes at just these rungs. A new one gets its missed readings, if the trace has them."""
    cadences = np.array([cadence_of(rung) for rung in rungs])
    bank.lanes = lanes = bank.lanes.at(cadences, bank.clock + _OFF_BEAT * cadences)
    for lane, rung, sums in zip(lanes.table, rungs, lanes.sums, strict=True):
        if trace and rung >= trace.fastest and not lane["next"]:
            lane["origin"], readings = trace.taken_at(rung)
            lane["next"], sums[0] = len(readings), bank.basis.sums_of(readings)

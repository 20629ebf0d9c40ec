"""The relay beside the advice, a fixed interval, a deadband and a swinging door; and its speed.

    python benchmarks/relay.py [FILE...]

Each recording is halved. The first half gives the advice and its period, and the second is thinned.
The other rules are tuned in hindsight, on that second half. A swinging door's points are joined by
lines, as a historian does; all others are held. Without files, it only times the relay.
"""

import sys
import time
from collections import defaultdict
from pathlib import Path

import numba
import numpy as np

from stream_kde import StreamKDE
from stream_kde.relay import Gate, thin
from stream_kde.simulators import ornstein_uhlenbeck

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.halves import series_in
from support.promises import worst_errors

PROMISED = np.array([0.05, 0.02, 0.05, 0.25]) + 1e-7
WIDTHS = np.r_[0, 2 ** np.arange(-9, 2.1, 0.25)]  # of a band, in each field's deviations
STRIDES = np.unique((2 ** np.arange(0, 9, 0.25)).round())  # of an interval, in usual spacings


@numba.njit
def deadband(rows, widths):
    sent, held = np.zeros(len(rows), np.bool_), 0
    for row in range(len(rows)):
        if row == 0 or (np.abs(rows[row] - rows[held]) > widths).any():
            sent[row], held = True, row
    return sent


@numba.njit
def swinging_door(rows, times, widths):
    sent, pivot = np.zeros(len(rows), np.bool_), 0
    least, most = np.full(widths.size, -np.inf), np.full(widths.size, np.inf)
    for row in range(1, len(rows)):
        for _ in range(2):
            rise, run = rows[row] - rows[pivot], max(times[row] - times[pivot], 1e-9)
            least = np.maximum(least, (rise - widths) / run)
            most = np.minimum(most, (rise + widths) / run)
            if (least <= most).all():
                break
            pivot, sent[row - 1], least[:], most[:] = row - 1, True, -np.inf, np.inf
    sent[0] = sent[-1] = True
    return sent


def every(interval, times):
    return np.diff(times // interval, prepend=-1) > 0


def outcome(rows, times, sent, period, *, joined=False):
    """The saving, and then each promise's worst error in any field and whole period."""
    edges = period * np.arange(times[-1] // period + 1)
    errors = [
        worst_errors(x, times, np.interp(times, times[sent], x[sent]), times, edges)
        if joined
        else worst_errors(x, times, x[sent], times[sent], edges)
        for x in rows.T
    ]
    return np.r_[sent.size / sent.sum(), np.max(errors, axis=0)]


def contest(rows, times):
    """For each rule, the outcome at each of its settings. None if there is no advice."""
    half, advised = len(rows) // 2, []
    for values in rows.T:
        kde = StreamKDE()
        kde.update_many(values[:half], times[:half])
        advised.append(kde.estimate().advice)
    # Outages are cut out, since no rule sends anything in one.
    steps = np.diff(times[half:])
    steps[steps > 8 * np.quantile(steps, 0.99)] = usual = np.median(steps[steps > 0])
    rows, times = np.ascontiguousarray(rows[half:]), np.r_[0, steps.cumsum()]
    if not all(each.interval for each in advised):
        return None
    if (period := max(each.period for each in advised)) > times[-1]:
        return None
    widths = WIDTHS[:, None] * rows.std(axis=0)
    masks = {
        "relay": [thin(rows, times, period=period)],
        "the advice": [every(min(each.interval for each in advised), times)],
        "interval": [np.ones(times.size, bool), *(every(k * usual, times) for k in STRIDES)],
        "deadband": [deadband(rows, each) for each in widths],
        "swinging door": [swinging_door(rows, times, each) for each in widths],
    }
    return {
        rule: np.array([outcome(rows, times, m, period, joined="door" in rule) for m in tried])
        for rule, tried in masks.items()
    }


def summarise(title, contests):
    contests = list(filter(None, contests))
    print(f"\n{len(contests)} {title}. Savings are geometric means, and errors are medians.")
    print(f"{'':14}saving that keeps   at the relay's count of messages, or as advised")
    print(f"{'':14}all four    cdf     saving  all kept  cdf    total  peaks  lag")
    for rule in contests[0]:
        best, matched = [], []
        for each in contests:
            savings, kept = each[rule][:, 0], each[rule][:, 1:] <= PROMISED
            best.append([savings[k].max(initial=1) for k in (kept.all(axis=1), kept[:, 0])])
            matched.append(each[rule][np.abs(np.log(savings / each["relay"][0, 0])).argmin()])
        best, matched = np.exp(np.log(best).mean(axis=0)), np.array(matched)
        tuned = "     -      -" if rule == "the advice" else f"{best[0]:5.1f}×  {best[1]:4.1f}×"
        print(
            f"{rule:14}{tuned}     {np.exp(np.log(matched[:, 0]).mean()):5.1f}×"
            f"  {(matched[:, 1:] <= PROMISED).all(axis=1).mean():7.0%} ",
            *(f"{error:6.3f}" for error in np.median(matched[:, 1:], axis=0)),
        )


def recordings(paths):
    """Each device's fields, which are those of a file that share their times."""
    for path in paths:
        devices = defaultdict(list)
        for _, values, times in series_in(path):
            if values.size >= 1000 and all(map(np.ptp, np.array_split(values, 2))):
                devices[times.tobytes()].append(values)
        for times, fields in devices.items():
            yield np.column_stack(fields), np.frombuffer(times)


def speed():
    size = 2_000_000
    smooth = 20 + ornstein_uhlenbeck(size, 0.002, seed=1)
    signals = {"smooth": smooth, "quantised": smooth.round(1), "noise": smooth[::-1] * 1e6 % 1}
    print("\nns a reading in `thin`, by the time between readings, with a period of a day")
    thin(smooth[:9], smooth[:9])
    for name, values in signals.items():
        costs = []
        for spacing in 1, 10, 60, 300:
            times, began = spacing * np.arange(float(size)), time.process_time()
            thin(values, times)
            costs.append(f"{spacing} s: {(time.process_time() - began) / size * 1e9:3.0f}")
        print(f"{name:10}", *costs, sep="   ")
    gate, readings = Gate(), smooth[:200_000].tolist()
    gate.offer(20.0, 0.0)
    began = time.process_time()
    for row, value in enumerate(readings):
        gate.offer(value, 10.0 * row)
    print(f"`Gate.offer`: {(time.process_time() - began) / len(readings) * 1e6:.1f} µs")


if __name__ == "__main__":
    if devices := list(recordings(map(Path, sys.argv[1:]))):
        fields = [(column[:, None], times) for rows, times in devices for column in rows.T]
        summarise("single fields", (contest(*each) for each in fields))
        summarise("whole devices", (contest(*each) for each in devices if each[0].shape[1] > 1))
    speed()

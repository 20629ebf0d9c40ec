"""Advice and audits, checked by thinning the readings with code of its own."""

from collections import defaultdict
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np

from stream_kde import StreamKDE
from stream_kde.adapters.files.recording import read_batches

ERROR, STARTS, MOST_PERIODS = 0.05, 4, 40


class Tried(NamedTuple):
    settled: bool
    saving: float
    held: float | None  # None if there was nothing to try


def periods_of(values, times, period):
    """Each period's readings that are not mostly outage, as ranks, with their times and cdf."""
    steps = np.diff(times)
    holds = np.minimum(steps, 4 * np.quantile(steps, 0.99))
    for start in np.arange(times[0], times[-1] - period, period):
        first, last = times.searchsorted(start, "right") - 1, times.searchsorted(start + period)
        begins = times[first:last].clip(start)
        ends = np.minimum(times[first:last] + holds[first:last], start + period).clip(begins)
        if (ends - begins).sum() > period / 2:
            ranks = np.unique(values[first:last], return_inverse=True)[1]
            cdf = np.bincount(ranks, ends - begins).cumsum()
            yield ranks, begins - start, ends - start, cdf / cdf[-1]


def held_shares(periods, period, interval):
    """For each period, the share of starting moments from which thinning keeps the error."""
    shares = np.zeros(len(periods))
    for index, (ranks, begins, ends, cdf) in enumerate(periods):
        for start in (np.arange(STARTS) + 0.5) / STARTS:
            moments = np.arange(start * interval, period, interval)
            rows = begins.searchsorted(moments, "right") - 1
            thinned = np.bincount(ranks[rows[moments <= ends[rows]]], minlength=cdf.size).cumsum()
            shares[index] += np.abs(thinned / max(thinned[-1], 1) - cdf).max() <= ERROR
    return shares / STARTS


def trial(values, times, learnt):
    """The advice from so many readings, on the later ones. Periods are cut by the wall clock."""
    kde = StreamKDE()
    kde.update_many(values[:learnt], times[:learnt])
    advice = kde.estimate().advice
    later = periods_of(values[learnt:], times[learnt:], advice.period)
    if (advice.saving or 1) == 1 or not (periods := list(islice(later, MOST_PERIODS))):
        return Tried(advice.settled, advice.saving or 1, None)
    held = held_shares(periods, advice.period, advice.interval).mean()
    return Tried(advice.settled, advice.saving, held)


def series_in(path):
    """Each series' name, and its values and times, without gaps or steps back."""
    parts = defaultdict(list)
    for batch in read_batches(path):
        for name, values, times in batch:
            parts[name].append([values, times])
    for name, columns in parts.items():
        values, times = np.hstack(columns)
        kept = np.isfinite(values) & (times >= np.maximum.accumulate(times))
        if kept.any():
            yield name, values[kept], times[kept]


def stretches(times, ends):
    """The first row of each run of readings between outages, and the row after its last."""
    cuts = np.flatnonzero(ends[:-1] < times[1:]) + 1
    return zip([0, *cuts], [*cuts, times.size], strict=True)


def naive_timer(times, ends, interval):
    """The rows that a timer sends, and when. Reading i holds from times[i] to ends[i]."""
    slack = 1e-9 + 4 * np.spacing(times[-1])
    runs = [(times[first], ends[stop - 1] - slack) for first, stop in stretches(times, ends)]
    moments = np.concatenate([start + np.arange(0, end - start, interval) for start, end in runs])
    rows = times.searchsorted(moments + slack) - 1
    return rows, np.where(moments - times[rows] < slack, times[rows], moments)


def naive_deadband(times, values, ends, tolerance, heartbeat):
    rows, xs, ts = [], values.tolist(), times.tolist()
    for first, stop in stretches(times, ends):
        rows.append(last := first)
        for row in range(first, stop):
            if abs(xs[row] - xs[last]) > tolerance * (1 + 1e-9) or ts[row] - ts[last] >= heartbeat:
                rows.append(last := row)
    return np.array(rows), times[rows]


def naive_losses(times, values, ends, rows, moments, period, spec=None):
    """What holding the sent rows loses, from pieces of time in which nothing changes."""
    starts = np.unique(np.append(times, ends) // period) * period
    cuts = np.unique(np.concatenate((times, ends, moments, starts[1:])))
    own = times.searchsorted(cuts[:-1], "right") - 1
    observed = cuts[:-1] < ends[own]
    x, y = values[own], values[rows][moments.searchsorted(cuts[:-1], "right") - 1]
    x, y, seconds, begins = (each[observed] for each in (x, y, np.diff(cuts), cuts[:-1]))
    found, before = [], 0
    for start in starts:
        within = slice(*begins.searchsorted([start, start + period]))
        a, b, weights = x[within], y[within], seconds[within]
        if a.size:
            ranks = np.unique(np.r_[a, b], return_inverse=True)[1]
            gap = np.abs(np.bincount(ranks, np.r_[weights, -weights]).cumsum()).max() / period
            total = abs((a - b) @ weights) / max(np.abs(a) @ weights, 1e-300)
            peak = abs(a.max() - b.max()) / max(np.ptp(a), before, 1e-300)
            found.append((weights.sum(), total, peak, gap))
        before = np.ptp(a) if a.size else 0
    found = np.array(found)
    _, totals, peaks, gaps = found[found[:, 0] > found[:, 0].max() / 2].T
    losses = {"total_error": totals.max(), "peak_error": peaks.max(), "periods": gaps.size}
    losses |= {"periods_held": np.sum(gaps <= ERROR + 1e-6), "worst": np.abs(x - y).max()}
    losses["typical"] = np.abs(x - y) @ seconds / seconds.sum()
    if spec:
        sent = np.isin(np.arange(values.size), np.arange(values.size)[rows])
        sides = zip((values > spec[1]) * 1 - (values < spec[0]), sent, strict=True)
        runs = [list(run) for side, run in groupby(sides, lambda pair: pair[0]) if side]
        missed = sum(not any(was_sent for _, was_sent in run) for run in runs)
        losses |= {"crossings": len(runs), "crossings_missed": missed}
    return losses

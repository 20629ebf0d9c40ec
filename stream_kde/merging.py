"""Joins the states of two separate stretches of time."""

import numpy as np
from msgspec.structs import replace

from stream_kde.estimator_state import State
from stream_kde.history.recorder import Recorder
from stream_kde.sums.bank import Bank
from stream_kde.sums.batch_means import BatchMeans
from stream_kde.sums.blocks import BLOCKS, shortest_pair


def merge(first: State, second: State) -> State:
    """The later stretch's state, with the earlier one's sums put before its own.

    Both arguments are changed. The later one's observed clock is delayed by the earlier's length.
    """
    if first.settings != second.settings:
        raise ValueError("only estimators with the same settings merge")
    if first.settings.at is not None:
        raise ValueError("estimates at given points do not merge: each chose its own bandwidths")
    earlier, later = sorted(
        (first, second), key=lambda state: (state.timeline.oldest or 0, state.timeline.newest or 0)
    )
    before, after = earlier.timeline, later.timeline
    if before.newest is None or after.oldest is None:
        whole, empty = (earlier, after) if before.readings else (later, before)
        whole.timeline.count_too(empty)
        whole.recorder = whole.recorder or earlier.recorder or later.recorder
        return whole
    if before.dimensions != after.dimensions:
        raise ValueError("only estimators with the same number of axes merge")
    if after.oldest < before.newest:
        raise ValueError("these estimators overlap in time, so readings would count twice")

    # Even if the earlier stretch kept no history, the sum goes on keeping the later one's.
    if later.recorder and not earlier.recorder:
        earlier.recorder = Recorder(later.recorder.archived)
    if later.sums is None:
        earlier.timeline = before.followed_by(after)
        return earlier
    if last := earlier.finish():
        earlier.follow(last)
    if history := earlier.sums:
        fields, delay = later.sums.fields, history.bank.clock
        if earlier.recorder:
            earlier.recorder.extend(later.recorder.spans if later.recorder else (), delay)
            later.recorder = earlier.recorder
        later.thinning.prepend(earlier.thinning, delay, later.sums.bank.clock)
        if later.differencer:
            later.differencer.clocks += delay
        ours, theirs = fields.ridge, history.fields.ridge
        if ours.bank or theirs.bank:
            shear = (ours if ours.bank else theirs).shear
            _prepend(ours.turn_to(shear, later.sums.bank), theirs.turn_to(shear, history.bank))
        _prepend(later.sums.bank, history.bank)
        for banks in zip(fields.banks, history.fields.banks, strict=True):
            _prepend(*banks)
        for field, moments in enumerate(history.fields.moments):
            fields.moments[field] = fields.moments[field].behind(moments, delay)
        after.rhythm = after.rhythm.copy()
        after.rhythm["clock"] += delay
        later.sums.review.correlator.levels["due"] += delay
        if trace := later.sums.review.trace:
            later.sums.review.trace = replace(trace, origin=trace.origin + delay)
        later.sums.review.increments += history.review.increments
        later.sums.review.due = 0.0
    after.count_too(before)
    return later


def _prepend(bank: Bank, history: Bank) -> None:
    """Move both banks to shared knots, and put the blocks of `history` first."""
    lattice = bank.lattice.merged(bank.totals(), history.lattice, history.totals())
    for each in bank, history:
        each.move_to(lattice, each.table())
    earlier = history.by_block()
    if bank.pilot is not None:
        history.set_pilot(bank.pilot, earlier, history.pilot_variances(earlier))
        for field in "squares", "count":
            bank.batch_means.levels[field] += history.batch_means.levels[field]
        bank.batch_means = BatchMeans.new(bank.batch_means.before.size, bank.batch_means.levels)
    bank.blocks["clock"] += history.clock
    bank.lanes.table["origin"] += history.clock
    bank.progress["clock"] += history.clock
    bank.progress["due"] += history.clock * (bank.progress["due"] > 0)

    table = np.vstack((earlier.sums, bank.table()))
    blocks = np.concatenate((history.blocks[: len(earlier.sums)], bank.blocks))
    while len(table) > BLOCKS + 1:
        first = shortest_pair(blocks, len(table) - 1)
        table[first] += table[first + 1]
        blocks["readings"][first] += blocks["readings"][first + 1]
        table, blocks = np.delete(table, first + 1, axis=0), np.delete(blocks, first + 1)
    bank.blocks, bank.progress["closed"] = blocks[: BLOCKS + 1].copy(), len(table) - 1
    bank.set_table(table)

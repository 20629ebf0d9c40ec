"""Carries a state over to other settings, wherever its sums still apply."""

import math

import numpy as np

from stream_kde.estimator_state import State
from stream_kde.settings import Settings
from stream_kde.state import StateError

# These settings do not change what the sums so far mean.
_CARRIED = "n", "inflation", "max_hold", "period", "error", "window"


def carry_over(state: State, settings: Settings) -> State:
    """Change the state in place, or raise a `StateError` that names the setting in the way."""
    old, timeline, window = state.settings, state.timeline, settings.window or math.inf
    changed = [key for key in old.__struct_fields__ if getattr(old, key) != getattr(settings, key)]
    # A window shorter than the record is refused: the sums are in blocks too long to trim to it.
    span = (timeline.newest or 0.0) - (timeline.oldest or 0.0)
    too_short = state.sums and window < min(span, old.window or math.inf)
    for key in changed:
        if key == "circular" and settings.circular is None:
            if state.sums:  # A circle's values are summed as numbers within one turn.
                state.sums.bank.lattice.limits = np.array(settings.limits)
        elif key not in _CARRIED or (key == "window" and too_short):
            raise StateError(
                f"{key} was {getattr(old, key)!r} and is now {getattr(settings, key)!r}"
            )
    state.settings, timeline.max_hold = settings, settings.max_hold or 0.0
    timeline.order.window = window
    if (sums := state.sums) and "window" in changed:
        sums.review.due = min(sums.review.due, sums.bank.clock + window)
        for bank in filter(None, (sums.bank, sums.fields.ridge.bank, *sums.fields.banks)):
            bank.set_window(window)
    if {"period", "error"}.intersection(changed):
        state.thinning.forget_periods()
    return state

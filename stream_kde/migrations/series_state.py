"""Brings a pipeline's saved series, and the registry that lists them, up to date.

A series' *pulse* is what is known of its arrivals, and its *habit* their usual longest spacing.
"""

import math
from typing import Any

from stream_kde.history.calendar import DAY, HOUR, WEEK
from stream_kde.migrations.decoder_state import migrate_decoder
from stream_kde.state import decode, encode

_HABITS_IN_PATIENCE = 4  # in version 2, a silence of so many habits made a series overdue
_ARRIVALS = 1000  # more than any `Pulse` needs to trust its habit


def migrate_series(saved: dict[str, Any], version: int) -> dict[str, Any]:
    saved = _from_version_1(saved) if version == 1 else _from_version_2(saved)
    # An angle whose values were all within ±2π was estimated both in radians and in degrees. Keep
    # the estimator in degrees if the values were all multiples of 0.5, which radians never are.
    in_degrees = saved.pop("in_degrees", None)
    if in_degrees and all(grain for _, _, grain in saved["ranges"]):
        saved["estimator"] = in_degrees
    return saved


def migrate_registry(saved: dict[str, Any], version: int) -> dict[str, Any]:
    """Derive each series' pulse from what version 2 saved: the wait until it was overdue."""
    pulses = {
        name: _pulse(heard, wait / _HABITS_IN_PATIENCE)
        for name, (heard, wait) in saved.pop("waits", {}).items()
        if 0 < wait < math.inf and math.isfinite(heard)
    }
    return migrate_decoder(saved, version) | {"silences": {"pulses": pulses}}


def _from_version_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Version 1 put readings in order for the series as a whole. Now each estimator does that."""
    # These load numba, which a series that needs no migration may never do.
    from stream_kde.migrations.clock_state import take_policy
    from stream_kde.migrations.estimators import migrate_measured, migrate_paper

    policy = saved.pop("timeline")
    saved["arrival"] = {key: policy[key] for key in ("stamp", "received", "timed", "skew", "stuck")}
    for key, migrate in ("estimator", migrate_measured), ("paper", migrate_paper):
        if saved[key] is not None:
            estimator = decode(saved[key], dict[str, Any], migrate)
            spacing = take_policy(estimator["timeline"], policy)
            saved[key] = encode(estimator)
            if key == "estimator" and math.isfinite(policy["received"]):
                # Version 1 kept no pulse. Allow an hour, in case the sensor sends batches.
                saved["pulse"] = _pulse(policy["received"], max(spacing or DAY, HOUR))
    return saved


def _from_version_2(saved: dict[str, Any]) -> dict[str, Any]:
    monitor = saved.pop("monitor")
    heard, arrivals, habit, silent, _, weeks = monitor["pulse"]
    return saved | {"alerts": monitor["alerts"], "pulse": [heard, arrivals, habit, silent, weeks]}


def _pulse(heard: float, habit: float) -> list[Any]:
    """A `Pulse` that has this habit."""
    return [heard, _ARRIVALS, habit, False, [[heard // WEEK, habit, habit]]]

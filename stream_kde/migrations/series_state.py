"""Brings a series' state of version 1 up to date."""

import math
from typing import Any

import stream_kde
from stream_kde.changes.silence import Pulse
from stream_kde.clock.arrival import Arrival
from stream_kde.clock.rows import OFFLINE, UNHEARD


def migrate_series(saved: dict[str, Any], version: int) -> dict[str, Any]:
    return _from_version_1(saved) if version == 1 else saved


def _from_version_1(saved: dict[str, Any]) -> dict[str, Any]:
    from stream_kde.migrations.clock_state import take_offset
    from stream_kde.paper import PaperKDE

    policy = saved.pop("timeline")
    saved["arrival"] = Arrival(
        *(policy[key] for key in ("stamp", "received", "timed", "skew", "stuck"))
    )
    for key, kind in ("estimator", stream_kde.StreamKDE), ("paper", PaperKDE):
        if saved[key] is not None:
            estimator = kind.from_bytes(saved[key])
            take_offset(estimator._timeline, policy["offset"], policy["steps_back"])
            estimator._timeline.untimed = not (policy["timed"] or policy["stuck"])
            if policy["cut"] is not None:
                estimator._mark(OFFLINE if policy["cut_certain"] else UNHEARD, policy["cut"])
            saved[key] = estimator.to_bytes()
            if key == "estimator" and math.isfinite(policy["received"]):
                pulse = Pulse.guessed(policy["received"], estimator._timeline.spacing)
                saved["monitor"] = {"pulse": pulse}
    return saved

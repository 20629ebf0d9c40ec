"""Brings a series' state of version 1 up to date."""

import math
from typing import Any

from stream_kde.changes.silence import Pulse
from stream_kde.clock.arrival import Arrival
from stream_kde.state import decode, encode


def migrate_series(saved: dict[str, Any], version: int) -> dict[str, Any]:
    saved = _from_version_1(saved) if version == 1 else saved
    # A direction within ±2π was estimated in degrees as well. Radians are never in halves.
    in_degrees = saved.pop("in_degrees", None)
    if in_degrees and all(grain for _, _, grain in saved["ranges"]):
        saved["estimator"] = in_degrees
    return saved


def _from_version_1(saved: dict[str, Any]) -> dict[str, Any]:
    from stream_kde.migrations.clock_state import take_policy
    from stream_kde.migrations.estimators import migrate_measured, migrate_paper

    policy = saved.pop("timeline")
    saved["arrival"] = Arrival(
        *(policy[key] for key in ("stamp", "received", "timed", "skew", "stuck"))
    )
    for key, migrate in ("estimator", migrate_measured), ("paper", migrate_paper):
        if saved[key] is not None:
            estimator = decode(saved[key], dict[str, Any], migrate)
            spacing = take_policy(estimator["timeline"], policy)
            saved[key] = encode(estimator)
            if key == "estimator" and math.isfinite(policy["received"]):
                pulse = Pulse.guessed(policy["received"], spacing)
                saved["monitor"] = {"pulse": pulse}
    return saved

"""The timeline of older states. Version 1 had no `Order`, and version 2 judged rests otherwise."""

import math
from typing import Any

import numpy as np

from stream_kde.clock.holds import RHYTHM
from stream_kde.clock.outages import HABITS, SILENCE
from stream_kde.clock.rows import MISSING, UNHEARD
from stream_kde.clock.signs import ON_CHANGE, SAME_PLACE, SWITCHED_OFF
from stream_kde.state import array_of

Plain = dict[str, Any]


def migrate_timeline(saved: Plain, version: int) -> Plain:
    if version == 1:
        saved = _from_version_1(saved)
    else:
        saved["values"], saved["rhythm"] = array_of(saved["values"]), _fields(saved["rhythm"])
    return _from_version_2(saved)


def take_policy(timeline: Plain, policy: Plain) -> float | None:
    """Move into a migrated timeline what version 1 kept with the series. Returns the spacing."""
    order, offset = timeline["order"], policy["offset"]
    values, times = array_of(timeline["values"]), array_of(timeline["times"]) - offset
    order |= {"offset": offset, "steps": policy["steps_back"]}
    order |= {"floor": order["floor"] - offset, "last": order["last"] - offset}
    order["landmarks"] = array_of(order["landmarks"])
    order["landmarks"][:, 1:2] -= offset
    timeline["latest"] -= offset
    if policy["cut"] is not None and values.shape[1]:
        mark = np.full(values.shape[1], MISSING if policy["cut_certain"] else UNHEARD)
        values = np.vstack((values, mark))
        times = np.append(times, max(policy["cut"], timeline["latest"]))
    timeline |= {"values": values, "times": times}
    timeline["untimed"] = not (policy["timed"] or policy["stuck"])
    return float(_fields(timeline["rhythm"])["spacing"]) or None


def _fields(packed: Any) -> Plain:
    record = array_of(packed)[0]
    return {name: record[name] for name in record.dtype.names}


def _from_version_1(saved: Plain) -> Plain:
    """Its readings that waited for a batch now wait for their place too."""
    rhythm = _fields(saved["rhythm"]) | _fields(saved["habits"])
    votes = int(rhythm["rest_votes"]) * (rhythm["rest_votes"] >= 3)
    rhythm |= dict.fromkeys(("longest", "second", "third"), rhythm["rest_silence"])
    rhythm |= {"rests": votes, "silences": votes, "evidence": 2 * votes + 1, "deadband": 0}
    rhythm |= {
        "places": np.full(votes, rhythm["rest_value"]),
        "octaves": array_of(saved["octaves"]),
    }

    values, times = array_of(saved["values"]), array_of(saved["times"])
    gaps = np.isnan(values).any(axis=1)
    values[gaps] = MISSING
    nan, infinite, late, out_of_bounds = array_of(saved["skipped"]).tolist()
    weighed = saved["readings"] - int(np.sum(~gaps))
    newest = saved["newest"] if saved["readings"] else -math.inf
    # Of the readings that were weighed, only the time at which they began is known.
    landmarks = np.zeros((min(weighed, 1), 2 + values.shape[1]))
    landmarks[:, 1] = math.nextafter(saved["oldest"] or 0.0, -math.inf)
    order = {
        "landmarks": landmarks,
        "before_step": np.empty(0, complex),
        "backlog": {"holes": np.empty((0, 3)), "values": np.empty((0, 0)), "times": np.empty(0)},
        "waiting": times.size,
        "last": newest,
        "floor": times[0] if weighed else -math.inf,
        "placed": weighed,
        "late": late,
    }
    return {key: saved[key] for key in ("max_hold", "low", "high")} | {
        "values": values,
        "times": times,
        "marks": np.empty((0, 3)),
        "order": order,
        "rhythm": rhythm,
        "faults": np.array([nan, infinite, out_of_bounds]),
        "marked": True,
        "latest": newest,
        "readings": weighed,
        "oldest": saved["oldest"] if weighed else None,
    }


def _from_version_2(saved: Plain) -> Plain:
    """A sensor that was known to rest is still known to, at the same values and for as long."""
    old, axes = saved["rhythm"], saved["values"].shape[1]
    rhythm, habits = np.zeros(1, RHYTHM), np.zeros(axes, HABITS)
    for name in old.keys() & set(RHYTHM.names or ()):
        rhythm[name] = old[name]
    rhythm["clocked_limit"] = rhythm["limit"]
    # Only the first axis was judged.
    places = old["places"][: int(old["silences"]) if old["rests"] else 0]
    silences = np.zeros((max(places.size, min(int(old["rests"]), 3)), axes), SILENCE)
    if silences.size:
        rests, evidence = silences[:, 0], habits["evidence"][0]
        rests["counted"], rests["ratios"], rests["level"] = True, 1, np.resize(places, rests.size)
        rests["start"], rests["length"] = saved["latest"], old["third"] or old["longest"]
        evidence[[SWITCHED_OFF, SAME_PLACE]] = max(old["evidence"], 0)
        evidence[ON_CHANGE] = min(old["rests"], 12) * (old["deadband"] > 0)
        rhythm["longest_rest"] = 5 * old["third"]
    habits["on_change"][:1] = old["deadband"] > 0
    return saved | {"rhythm": rhythm, "habits": habits, "silences": silences}

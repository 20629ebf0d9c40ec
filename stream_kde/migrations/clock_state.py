"""The timeline of older states. Version 1 had no `Order`, and version 2 judged rests otherwise."""

import math
from typing import Any

import numpy as np

from stream_kde.clock.holds import RHYTHM
from stream_kde.clock.outages import COUNTED, LENGTH, LEVELS, START
from stream_kde.clock.packing import unpacked
from stream_kde.clock.rows import MISSING, UNHEARD
from stream_kde.clock.signs import ON_CHANGE, SAME_PLACE, SIGNS, SWITCHED_OFF
from stream_kde.state import array_of

Plain = dict[str, Any]


def migrate_timeline(saved: Plain, version: int) -> Plain:
    saved["values"], saved["rhythm"] = array_of(saved["values"]), _fields(saved["rhythm"])
    saved |= _from_version_1(saved) if version == 1 else _from_version_2(saved)
    old, rhythm = saved["rhythm"], np.zeros(1, RHYTHM)
    for name in old.keys() & set(RHYTHM.names or ()):
        rhythm[name] = old[name]
    judge = _judge(old, saved["values"].shape[1], saved["latest"])
    return saved | {"rhythm": rhythm, "judge": judge}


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
    """Version 1 sorted nothing, so its unweighed readings become the waiting rows of `Order`."""
    rhythm = saved["rhythm"] | _fields(saved["habits"]) | {"octaves": array_of(saved["octaves"])}
    votes = int(rhythm["rest_votes"]) * (rhythm["rest_votes"] >= 3)
    rhythm |= {"rests": votes, "silences": votes, "evidence": 2 * votes + 1, "deadband": 0}
    rhythm |= {"third": rhythm["rest_silence"], "places": np.full(votes, rhythm["rest_value"])}

    values, times = saved["values"], array_of(saved["times"])
    values[gaps := np.isnan(values).any(axis=1)] = MISSING
    nan, infinite, late, out_of_bounds = array_of(saved["skipped"]).tolist()
    weighed = saved["readings"] - int(np.sum(~gaps))
    newest = saved["newest"] if saved["readings"] else -math.inf
    # Of the readings that were weighed, only the time at which they began is known.
    landmarks = np.zeros((min(weighed, 1), 2 + values.shape[1]))
    landmarks[:, 1] = math.nextafter(saved["oldest"] or 0.0, -math.inf)
    known = {"landmarks": landmarks, "holes": np.empty((0, 2)), "before_step": np.empty(0, complex)}
    order = known | {"waiting": times.size, "last": newest, "placed": weighed, "late": late}
    return {
        "marks": np.empty((0, 3)),
        "offsets": np.zeros((1, 2)),
        "order": order | {"floor": times[0] if weighed else -math.inf},
        "rhythm": rhythm,
        "faults": np.array([nan, infinite, out_of_bounds]),
        "latest": newest,
        "readings": weighed,
        "oldest": saved["oldest"] if weighed else None,
        "newest": None,
    }


def _from_version_2(saved: Plain) -> Plain:
    """Version 2's separate backlog becomes new arrivals, and its marks of kind 0 offsets."""
    order, axes, marks = saved["order"], saved["values"].shape[1], array_of(saved["marks"])
    holes, values, times = (array_of(order["backlog"][key]) for key in ("holes", "values", "times"))
    order["holes"] = holes[holes[:, 1] <= order["floor"], :2]
    row, is_offset = saved["placed"] + order["waiting"], marks[:, 1] == 0
    return {
        "values": np.insert(saved["values"], row, values.reshape(times.size, axes), axis=0),
        "times": np.insert(unpacked(array_of(saved["times"])), row, times),
        "marks": marks[~is_offset],
        "offsets": np.vstack(((0, 0), marks[is_offset, ::2] + np.array([1, 0]))),
    }


def _judge(old: Plain, axes: int, now: float) -> Plain:
    """Make up a `Judge` whose remembered rests, on axis 0, have the saved values and length."""
    places = old["places"][: int(old["silences"]) if old["rests"] else 0]
    count = max(places.size, min(int(old["rests"]), 3))
    silences, ratios = np.zeros((count, LEVELS + axes)), np.ones((count, axes, SIGNS))
    evidence = np.zeros((axes, SIGNS))
    if count:
        silences[:, [START, LENGTH, COUNTED]] = now, old["third"] or old["longest"], True
        silences[:, LEVELS] = np.resize(places, count)
        evidence[0, [SWITCHED_OFF, SAME_PLACE]] = max(old["evidence"], 0)
        evidence[0, ON_CHANGE] = min(old["rests"], 12) * (old["deadband"] > 0)
    longest = 5 * old["third"] if count else 0.0
    return {"evidence": evidence, "silences": silences, "ratios": ratios, "longest_rest": longest}

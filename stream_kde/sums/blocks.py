"""Keeping, merging and forgetting blocks: stretches of observed time with full-rate sums."""

import math

import numpy as np

from stream_kde.arrays import Floats, Record
from stream_kde.jit import compiled
from stream_kde.sums import parts
from stream_kde.sums.parts import Closed

BLOCKS = parts.SLOTS
# Entry k describes the k-th oldest block. The one after the closed blocks is open.
BLOCK = np.dtype(
    [
        ("slot", "i8"),  # its row among the closed blocks' parts
        ("clock", "f8"),  # when it began, on the observed clock
        ("time", "f8"),  # and on the readings' own
        ("readings", "f8"),
    ]
)
PROGRESS = np.dtype(
    [
        ("closed", "i8"),
        ("clock", "f8"),
        ("due", "f8"),  # the clock at which the open block closes; 0 before it has begun
        ("window", "f8"),
        ("lag", "f8"),  # its time less its clock, for the last block that was forgotten
    ]
)


@compiled
def keep(open_block: Floats, closed: Closed, blocks: Record, state: Record) -> None:
    """Make the open block the newest closed one."""
    if state["closed"] == BLOCKS:
        kept, freed = merge_shortest(blocks, state)
        parts.merge(closed, kept, freed)
    used = slot = 0
    for k in range(state["closed"]):
        used |= 1 << blocks[k]["slot"]
    while used >> slot & 1:
        slot += 1
    blocks[state["closed"]]["slot"] = slot
    parts.store(closed, slot, open_block)
    state["closed"] += 1
    blocks[state["closed"]]["clock"], blocks[state["closed"]]["readings"] = state["clock"], 0


@compiled
def merge_shortest(blocks: Record, state: Record) -> tuple[int, int]:
    """Make one block of the two neighbours that are shortest together. Returns their slots."""
    best, least = 0, math.inf
    for k in range(state["closed"] - 1):
        seconds = blocks[k + 2]["clock"] - blocks[k]["clock"]
        # The margin picks the oldest of equal pairs, whichever way their lengths were rounded.
        if seconds < least * (1 - 1e-4):
            best, least = k, seconds
    kept, freed = blocks[best]["slot"], blocks[best + 1]["slot"]
    blocks[best]["readings"] += blocks[best + 1]["readings"]
    _remove(blocks, best + 1, state)
    return kept, freed


@compiled
def forget(time: float, clock: float, closed: Closed, blocks: Record, state: Record) -> float:
    """Drop the blocks that began before this time, or before this moment of the observed clock.

    Returns the moment of the observed clock before which the lanes must forget too.
    """
    slack = 1e-3 * state["window"]
    newest = 1 if state["due"] == 0 else 0
    while state["closed"] > newest and (
        blocks[0]["time"] < time - slack or blocks[0]["clock"] < clock - slack
    ):
        state["lag"] = blocks[0]["time"] - blocks[0]["clock"]
        parts.drop(closed, blocks[0]["slot"])
        _remove(blocks, 0, state)
    return float(min(max(time - state["lag"], clock) - slack, blocks[0]["clock"]))


@compiled
def _remove(blocks: Record, index: int, state: Record) -> None:
    for k in range(index, state["closed"]):
        blocks[k] = blocks[k + 1]
    state["closed"] -= 1

"""Which blocks the selection rests on, and the kernel that they choose."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stream_kde.measured.kernel_choice import KernelChoice
from stream_kde.sums.bank import Blocks
from stream_kde.sums.points import quantiles

_LEAST_BLOCKS = 8


class Evidence(NamedTuple):
    blocks: Blocks
    choice: KernelChoice
    spacing: float
    complete: bool  # whether no block was left out
    outpaced: bool  # whether slowly sampled blocks had to be kept, because too few are fast yet


def gather(blocks: Blocks, closed: Blocks, choose: Callable[[Blocks], KernelChoice]) -> Evidence:
    """Pick the blocks to select δ* from: all closed ones, unless the sensor has sped up greatly.

    If a sensor went from a reading a minute to one a second, its early values each held for a
    minute. The signal would seem that slow too, so those blocks are left out.
    """
    choice, recent = choose(closed), blocks.only(slice(-2, None))
    # The present spacing. A block's count may be one too high, since a reading can span two.
    present = (recent.seconds / np.maximum(recent.readings - 1, 1e-9)).min()
    slow = closed.seconds > closed.readings * max(4 * present, choice.correlation_time / 4)
    outpaced = bool(closed.seconds @ slow > closed.seconds.sum() / 4)
    if outpaced and np.count_nonzero(~slow) >= _LEAST_BLOCKS:
        fast = closed.only(~slow)
        return Evidence(fast, choose(fast), _usual_spacing(fast), False, False)
    return Evidence(closed, choice, _usual_spacing(blocks), True, outpaced)


def _usual_spacing(blocks: Blocks) -> float:
    """The mean spacing, or the median over time if a brief burst pulls the mean down."""
    order = blocks.spacings.argsort()
    median = float(quantiles(blocks.spacings[order], blocks.seconds[order], [0.5])[0])
    return median if median > 1.5 * blocks.spacing else blocks.spacing

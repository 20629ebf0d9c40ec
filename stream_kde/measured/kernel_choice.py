"""The order r* and the bandwidths: the kernels that would have the least error on this stream.

The *risk* of a kernel for n independent readings is bias² + C₀/n, where C₀ is the integrated
variance of one reading's kernel term. The spread between blocks gives S, the same variance for a
long mean of the real, dependent readings, times its seconds. So S/C₀, the *correlation time*, is
how long the signal takes to tell as much as one independent reading.
"""

from typing import NamedTuple

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.settings import Settings
from stream_kde.sums.bank import Blocks

# An odd order shares the kernel of the even one above it.
ORDERS = (2, 4, 6)
# A higher order must lower the risk by this share of the variance to be worth selecting.
_GAIN = 0.07


class Candidates(NamedTuple):
    """Tables by (order, bandwidth); `bandwidths` has one more index, the axis."""

    bandwidths: Floats
    bias: Floats
    variance: Floats
    long_run: Floats


class KernelChoice(NamedTuple):
    n: float  # the number of independent readings that the kernels were chosen for
    order: int
    indices: dict[int, int]  # of the best bandwidth for n independent readings, by order
    bandwidths: Floats  # by (order, index, axis)
    correlation_time: float  # S/C₀, in seconds
    for_record: tuple[int, int]  # the order and index that are best for all the readings seen

    def bandwidth(self, order: int) -> Floats:
        """The best for this order, by axis."""
        even = order + order % 2
        chosen: Floats = self.bandwidths[ORDERS.index(even), self.indices[even]]
        return chosen


def choose(candidates: Candidates, blocks: Blocks, settings: Settings) -> KernelChoice:
    """The kernel with the least risk for n readings, preferring a lower order that is near it.

    Unless the user gave n, it is the number of readings δ* apart that fit in the record. δ* depends
    on the kernel in turn, so the two are found by iteration.
    """
    bandwidths, bias, variance, long_run = candidates
    observed = float(blocks.seconds.sum())
    times = np.minimum(long_run / variance, observed)
    # Start from the longest correlation time, and so the least n. A large n would pick a narrow
    # kernel that fits noise, and the iteration could stay there.
    time, n = float(times.max()), float(settings.n or 0)
    for _ in range(1 if settings.n else 4):
        n = settings.n or max(observed / max(time / (0.9 * settings.inflation), blocks.spacing), 2)
        risks = bias + variance / n
        best = int(risks.argmin())
        time = float(times.flat[best])
    enough = risks.flat[best] + _GAIN * variance.flat[best] / n
    order, indices = int((risks.min(axis=1) <= enough).argmax()), risks.argmin(axis=1).tolist()
    for_record = divmod(int((bias + long_run / observed).argmin()), bias.shape[1])
    return KernelChoice(
        n=n,
        order=ORDERS[order],
        indices=dict(zip(ORDERS, indices, strict=True)),
        bandwidths=bandwidths,
        correlation_time=float(times[order, indices[order]]),
        for_record=(ORDERS[for_record[0]], for_record[1]),
    )

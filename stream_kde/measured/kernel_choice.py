"""Step 1 of the measured selection: the order r* and the bandwidths, from the stream's own risk.

The risk of a kernel for n independent readings is bias² + C₀/n, where C₀ is the integrated variance
of one kernel term. The spread between blocks gives S, the long-run integrated variance of the
full-rate estimate, dependence included. S/C₀ is the time that one independent reading is worth.
"""

from typing import NamedTuple

import numpy as np

from stream_kde.arrays import Floats

# An odd order shares the kernel of the even one above it.
ORDERS = (2, 4, 6)


class Candidates(NamedTuple):
    """Tables by (order, bandwidth); `bandwidths` has one more index, the axis."""

    bandwidths: Floats
    bias: Floats
    variance: Floats
    long_run: Floats


class KernelChoice(NamedTuple):
    n: float
    order: int
    indices: dict[int, int]  # of the best bandwidth for n independent readings, by order
    bandwidths: Floats  # by (order, index, axis)
    worth: float  # S/C₀, in seconds
    variance: float  # C₀
    for_record: tuple[int, int]  # the order and index that suit the readings actually seen

    def bandwidth(self, order: int, index: int | None = None) -> Floats:
        order += order % 2
        chosen: Floats = self.bandwidths[
            ORDERS.index(order), self.indices[order] if index is None else index
        ]
        return chosen


def choose(
    candidates: Candidates, observed: float, spacing: float, n: int | None, inflation: float
) -> KernelChoice:
    """With no budget, n is the count at the knee, which in turn depends on the kernel."""
    bandwidths, bias, variance, long_run = candidates
    worths = np.minimum(long_run / variance, observed)
    for_record = np.unravel_index((bias + long_run / observed).argmin(), bias.shape)
    # From the fewest readings upward, because at a large n noise passes for detail.
    best = np.unravel_index(worths.argmax(), worths.shape)
    for _ in range(1 if n else 4):
        count = n or max(observed / max(worths[best] / (0.9 * inflation), spacing), 2.0)
        risk = bias + variance / count
        best = np.unravel_index(risk.argmin(), risk.shape)
    return KernelChoice(
        n=count,
        order=ORDERS[best[0]],
        indices=dict(zip(ORDERS, risk.argmin(axis=1).tolist(), strict=True)),
        bandwidths=bandwidths,
        worth=float(worths[best]),
        variance=float(variance[best]),
        for_record=(ORDERS[for_record[0]], int(for_record[1])),
    )


def mean_and_long_run(sums: np.ndarray, seconds: Floats) -> tuple[np.ndarray, Floats]:
    """From sums whose last index is the block: their mean rate, and seconds × its variance."""
    real = sums.real.dtype
    mean = sums.sum(axis=-1) / real.type(seconds.sum())
    weights = (seconds / seconds.sum()).astype(real)
    deviations = sums * (1 / seconds).astype(real) - mean[..., None]
    squares = np.einsum("...b,b->...", np.square(np.abs(deviations)), weights)
    return mean, squares.astype(np.float64) * seconds.sum() / max(seconds.size - 1, 1)

"""More evidence on S/C₀, from how much two blocks differed before they merged.

The blocks that remain give S to about 17%. These contrasts, which are at half their length and
independent of them, bring that to about 13%. They are taken under the gauge's kernel, so they
correct S/C₀ by a ratio.
"""

import numpy as np

from stream_kde.arrays import Record
from stream_kde.measured.kernel_choice import mean_and_long_run
from stream_kde.sums.bank import Blocks
from stream_kde.sums.placement import Gauge

# Short blocks miss about this share of S even when S/C₀ is small, since part of it may be slow.
_HIDDEN = 0.15
# Blocks merge at up to this share of the record, and all of them count as twice their Σ length².
_LONGEST_MERGED = 1 / 48


def pooled(worth: float, blocks: Blocks, gauge: Gauge, progress: Record) -> float:
    """`worth`, as measured between the blocks, corrected by the contrasts in `progress`."""
    if not progress["contrast"]:
        return worth
    weight, freedom = progress["contrast_weight"], blocks.seconds.size - 1
    # Blocks too short to be independent differ too little. A little of that can be made up for.
    missed = worth * weight / progress["contrast_length"]
    trust, between = min(2 - 5 * missed, 1), between_blocks(blocks, gauge)
    if trust <= 0 or between <= 0:
        return worth
    within = progress["contrast"] / weight / (1 - max(missed, _HIDDEN))
    evidence = trust * min(2 * weight / (_LONGEST_MERGED * blocks.seconds.sum()) ** 2, freedom)
    return float(worth * (freedom + evidence * within / between) / (freedom + evidence))


def between_blocks(blocks: Blocks, gauge: Gauge) -> float:
    """S/C₀ under a gauge's kernel."""
    terms = gauge.placement.move(np.ascontiguousarray(blocks.sums.T))
    return float(mean_and_long_run(terms, blocks.seconds)[1].sum() / gauge.variance)

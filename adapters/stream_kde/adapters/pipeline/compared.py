"""One series in two records: what `compare` prints and draws."""

from typing import TYPE_CHECKING

import msgspec

from stream_kde.adapters.pipeline.report import Marginal

if TYPE_CHECKING:
    from stream_kde.changes.comparison import Comparison


class Compared(msgspec.Struct, frozen=True):
    series: str
    comparison: "Comparison"
    a: Marginal
    b: Marginal

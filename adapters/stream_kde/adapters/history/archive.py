"""A series' whole history: the spans in a state folder, and those still in its estimator."""

import math
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from stream_kde.adapters.storage.store import Store
from stream_kde.history.spans import Span, aged

if TYPE_CHECKING:
    from stream_kde import Estimate


def whole_history(folder: Path | None, series: str, estimate: "Estimate") -> list[Span]:
    """All of a series' spans, oldest first."""
    filed = []
    if folder:
        with closing(Store(folder)) as store:
            filed = store.spans(series)
    # A running service may have filed some of the estimate's spans since it was made.
    newest = max((span.clock for span in filed), default=-math.inf)
    return aged([*filed, *(span for span in estimate.history if span.clock > newest)])

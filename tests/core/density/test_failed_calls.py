"""A call that raises leaves the estimator as it was."""

import numpy as np
import pytest
from support.fitting import fitted

from stream_kde import StreamKDE
from stream_kde.history.recorder import Recorder
from stream_kde.simulators import ornstein_uhlenbeck

CALLS = [
    lambda kde: kde.mark_paced(0),
    lambda kde: kde.mark_paced("soon"),
    lambda kde: kde.mark_paced(np.nan, (1.0, 0.5, 2.0)),
    lambda kde: kde.mark_paced(1.0, (0.0, 0.0, 2.0)),
    lambda kde: kde.mark_paced(1.0, (1.0, 2.0)),
    lambda kde: kde.mark_gap("noon"),
    lambda kde: kde.update("one", 1e4),
    lambda kde: kde.update(1.0, "noon"),
    lambda kde: kde.update([1.0, 2.0], 1e4),
    lambda kde: kde.update_many([1.0, 2.0], [1e4]),
    lambda kde: kde.update_many([[1.0, 2.0]], [1e4]),
    lambda kde: kde + kde,
    lambda kde: kde + StreamKDE(window=5),
    lambda kde: kde.with_settings_of(StreamKDE(n=99, counter=True)),
]


@pytest.mark.parametrize("size", [300, 8000])
def test_no_failed_call_changes_anything(size):
    kde = fitted(ornstein_uhlenbeck(size, 0.1, seed=1))
    kde.recorder = Recorder(archived=False)
    before = kde.to_bytes()
    for call in CALLS:
        with pytest.raises((ValueError, TypeError)):
            call(kde)
        assert kde.to_bytes() == before

"""Keeps the old state of series that must start afresh, because a setting has changed."""

import logging
import tempfile
import time
from contextlib import closing
from pathlib import Path

from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.storage.folder import Identity
from stream_kde.adapters.storage.recovery import recovered
from stream_kde.adapters.storage.store import Row, Store, row_of
from stream_kde.state import StateError

log = logging.getLogger("stream_kde")


def set_aside_unfit(store: Store, identity: Identity, settings: Settings) -> None:
    """Copy to a new folder, and then reset, each series that cannot be loaded under `settings`.

    For example, sums that were made with other `bounds` cannot be converted.
    """
    old = identity.read_settings()
    if (old.topic, old.override) == (settings.topic, settings.override):
        return
    pipeline, fresh, unfit = recovered(store).pipeline, Pipeline(settings), dict[str, StateError]()
    for name in pipeline.series:
        if old.for_series(name) == settings.for_series(name):
            continue
        data = pipeline.export_series(name)
        pipeline.release(name)
        try:
            fresh.import_series(name, data)
            fresh.forget(name)
        except StateError as error:
            if not unfit:
                prefix = time.strftime("before-%Y-%m-%d-")
                folder = Path(tempfile.mkdtemp(prefix=prefix, dir=store.path.parent))
            history = sorted(store.spans(name), key=lambda span: span.clock)
            with closing(Store(folder, create=True)) as aside:
                aside.write([row_of(identity), Row("series", name, 0, data, history)])
            unfit[name] = error
    if unfit:
        store.request_resets(unfit)
        message = "Starting %d series afresh, such as %r, whose %s. Their old state is kept: %s"
        log.warning(message, len(unfit), *min(unfit.items()), f"stream-kde show --state {folder}")

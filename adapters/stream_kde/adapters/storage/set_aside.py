"""When settings change, keeps the series whose sums no longer apply in a folder of their own."""

import logging
import tempfile
import time
from contextlib import closing
from pathlib import Path

from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.storage.folder_identity import saved_identity
from stream_kde.adapters.storage.recovery import Recovery, service_row
from stream_kde.adapters.storage.store import Row, Store
from stream_kde.state import StateError

log = logging.getLogger("stream_kde")


def set_aside_unfit(folder: Path, store: Store, settings: Settings) -> None:
    """Copy each such series, up to date with the journal, to a new folder, and reset it."""
    identity = saved_identity(store)
    old = identity.read_settings() if identity else settings
    if not identity or (old.topic, old.override) == (settings.topic, settings.override):
        return
    fresh, unfit, aside = Pipeline(settings), {}, None
    with closing(Recovery(folder, store)) as recovery:
        for record in recovery.records():
            recovery.applier.apply(record)
    pipeline = recovery.applier.pipeline
    for name in pipeline.series:
        if old.for_series(name) == settings.for_series(name):
            continue
        data = pipeline.export_series(name)
        pipeline.release(name)
        try:
            fresh.import_series(name, data)
            fresh.forget(name)
        except StateError as error:
            aside = aside or _new_store(folder)
            history = sorted(store.spans(name), key=lambda span: span.clock)
            aside.write([service_row(identity), Row("series", name, 0, data)], {name: history})
            unfit[name] = error
    if aside:
        aside.close()
        store.request_resets(unfit)
        log.warning(
            "Starting %d series afresh, such as %r, whose %s. "
            "Their old state is kept: stream-kde show --state %s",
            len(unfit),
            *next(iter(unfit.items())),
            aside.path.parent,
        )


def _new_store(folder: Path) -> Store:
    made = tempfile.mkdtemp(prefix=time.strftime("before-%Y-%m-%d-"), dir=folder)
    return Store(Path(made), create=True)

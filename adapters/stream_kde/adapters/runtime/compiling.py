"""Tells the user that numba is compiling, which explains the pause on a first run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from numba.core import event

log = logging.getLogger("stream_kde")


class _Explainer(event.Listener):  # type: ignore[misc]
    said = False

    def on_start(self, _: object) -> None:
        if not _Explainer.said:
            _Explainer.said = True
            log.info("Compiling the estimator for this machine. Later runs skip this pause.")

    def on_end(self, _: object) -> None:
        pass


@contextmanager
def compiling_explained() -> Iterator[None]:
    """Log a line, once, if numba has to compile rather than load from its cache."""
    with event.install_listener("numba:compile", _Explainer()):
        yield

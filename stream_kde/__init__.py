"""The running distribution of a signal, and how often it is worth sampling."""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING

# In a checkout, adapters/ and simulators/ add their subpackages from folders of their own.
__path__[:] = extend_path(__path__, __name__)
__version__ = "0.3.0"
__all__ = ["Estimate", "StateError", "Status", "StreamKDE", "compare"]

if TYPE_CHECKING:
    from stream_kde.changes.comparison import compare
    from stream_kde.estimate import Estimate
    from stream_kde.estimator import StreamKDE
    from stream_kde.state import StateError
    from stream_kde.status import Status
else:
    _HOMES = {
        "Estimate": "estimate",
        "StateError": "state",
        "Status": "status",
        "StreamKDE": "estimator",
        "compare": "changes.comparison",
    }

    def __getattr__(name):
        # Imported on first use, so that `stream-kde --help` does not wait for numba.
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

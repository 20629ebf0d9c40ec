"""Send a fraction of a sensor's readings, with promises about what the receiver then holds."""

from stream_kde.relay.gates import Gate, thin
from stream_kde.relay.promises import Errors

__all__ = ["Errors", "Gate", "thin"]

"""Send a fraction of a sensor's readings, with promises about what the receiver then holds."""

from stream_kde.relay.gates import FieldGate, Gate, thin
from stream_kde.relay.promises import Errors, Promises

__all__ = ["Errors", "FieldGate", "Gate", "Promises", "thin"]

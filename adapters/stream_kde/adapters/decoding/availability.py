"""Topics on which a device, or the broker on its behalf, says whether it is online."""

import re
from typing import NamedTuple

from stream_kde.adapters.names import source_name

_TOPIC = re.compile(
    r"(.+?)/(?:(?:status/)?(reachable)|(online)|lwt|availability|status|\$state|bridge/state)",
    re.I | re.S,
)
_GONE = re.compile(
    rb'\s*(?:\{\s*"(?:state|status)"\s*:\s*)?"?(?:offline|disconnected|lost)"?\s*\}?[\s\0]*', re.I
)
_TRUTH = {b"1": True, b"true": True, b"0": False, b"false": False}
LONGEST = 64


class Availability(NamedTuple):
    source: str  # What the names of the device's series start with.
    is_truth: bool  # The payload is true or false, as on `…/online`, and not `offline`.
    relayed: bool  # A gateway reports it, and may go on sending the device's last readings.

    def is_there(self, payload: bytes) -> bool | None:
        """Whether the payload says that the device is online; None if it says neither."""
        if len(payload) > LONGEST:
            return None
        if _GONE.fullmatch(payload):
            return False
        return _TRUTH.get(payload.strip().lower()) if self.is_truth else None


def availability_of(topic: str) -> Availability | None:
    match = _TOPIC.fullmatch(topic)
    return match and Availability(source_name(match[1]), bool(match[2] or match[3]), bool(match[2]))

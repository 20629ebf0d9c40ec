"""Messages and readings as they enter the pipeline, and counts of them."""

import msgspec

from stream_kde.clock.stamps import Value as Value

# What the decoder finds: series, value (NaN for a gap), and the device's time if it is usable.
Found = tuple[str, Value, float | None]


class Message(msgspec.Struct, frozen=True, gc=False):
    """An MQTT message and its arrival time, in seconds since the epoch."""

    topic: str
    payload: bytes
    received: float
    retain: bool = False
    qos: int = 0


class Delivery(msgspec.Struct, array_like=True, gc=False):
    """A message as a broker delivered it."""

    topic: str
    payload: bytes | None
    """None if it was over the size limit."""
    retain: bool = False
    """Whether it is a retained message replayed on subscribing, and so of unknown age."""
    packet: int = 0
    """The packet id, or 0 at QoS 0."""
    resent: bool = False
    """The broker's DUP flag: it may have sent this message before."""
    qos: int = 0
    retained_at_source: bool = False
    """Whether its publisher set the retain flag. Only a relay's session learns this."""


class Reading(msgspec.Struct, frozen=True, gc=False):
    """A value of a series at a time in seconds. NaN starts a gap."""

    series: str
    value: Value
    time: float


class Traffic(msgspec.Struct, array_like=True, gc=False):
    """The messages that held readings, those readings, and the bytes of topic and payload."""

    messages: int = 0
    readings: int = 0
    size: int = 0


class Flow(msgspec.Struct, gc=False):
    """What a relay has taken in and passed on. The bytes are those of topic and payload."""

    messages_in: int = 0
    messages_out: int = 0
    bytes_in: int = 0
    bytes_out: int = 0


class Relayed(Flow):
    """How the relay has treated a series. The counts are those of the series' whole topic."""

    reason: str | None = None
    """Why the topic cannot be thinned, if it cannot."""
    errors: dict[str, float] = {}
    """The series' worst error so far, for each promise."""

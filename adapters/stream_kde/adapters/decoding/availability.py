"""Messages by which a device, or the broker on its behalf, says that it has gone."""

import re

from stream_kde.adapters.names import source_name
from stream_kde.adapters.readings import Message

_TOPIC_ENDS = ("/lwt", "/availability", "/status", "/online")
_GONE = re.compile(
    rb'\s*(?:\{\s*"(?:state|status)"\s*:\s*)?"?(?:offline|disconnected|lost)"?\s*\}?[\s\0]*', re.I
)
_LONGEST = 64


def offline_source(message: Message) -> str | None:
    """If a device has gone offline, the name that its series' names start with."""
    topic, payload = message.topic.lower(), message.payload
    if not topic.endswith(_TOPIC_ENDS) or len(payload) > _LONGEST:
        return None
    gone = _GONE.fullmatch(payload) or (topic.endswith("/online") and payload == b"false")
    return source_name(message.topic.rpartition("/")[0]) if gone else None

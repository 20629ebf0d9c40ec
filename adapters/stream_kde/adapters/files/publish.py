"""Send a recording to a broker."""

from functools import cache

from aiomqtt import MqttError
from msgspec import structs

from stream_kde.adapters.files.account import ReadSummary
from stream_kde.adapters.files.playback import paced_messages
from stream_kde.adapters.files.recording import FilePath, Recording, open_recording
from stream_kde.adapters.files.spooled import Stored
from stream_kde.adapters.mqtt.connection import BrokerError, connected_by
from stream_kde.adapters.mqtt.packets import Outgoing
from stream_kde.adapters.mqtt.session import Session
from stream_kde.adapters.names import OUTPUT_PREFIX
from stream_kde.adapters.settings import Settings

# A recording may hold commands that devices would obey, so by default its topics get a prefix.
PREFIX = "replay"
_UNACKNOWLEDGED = 200


async def publish(
    path: FilePath,
    broker: str | None = None,
    *,
    speed: float | None = None,
    prefix: str = PREFIX,
    settings: Settings | None = None,
) -> int:
    """Publish a file at QoS 1 under `prefix`, and return how many messages the broker took."""
    settings = settings or Settings()
    if broker is not None:
        settings = structs.replace(settings, broker=structs.replace(settings.broker, url=broker))
    with open_recording(path, settings) as recording:
        return await publish_recording(recording, speed, prefix, recording.summary)


async def publish_recording(
    recording: Recording | Stored, speed: float | None, prefix: str, unsent: ReadSummary
) -> int:
    """The number of messages that the broker took. Those held back are counted in `unsent`."""
    settings, sent = recording.settings, 0
    if not _can_publish(prefix or PREFIX):
        raise BrokerError(f"the prefix {prefix!r} cannot start a topic")
    start = f"{prefix.rstrip('/')}/" if prefix else ""

    @cache
    def objection(topic: str) -> str | None:
        if topic.startswith(f"{OUTPUT_PREFIX}/") or settings.for_topic(topic).ignore:
            return "messages on ignored topics or of this program's own"
        return None if _can_publish(start + topic) else "messages whose topic cannot be published"

    try:
        async with connected_by(Session, settings.broker) as session:
            async for message in paced_messages(recording, speed):
                # Sent again, a retained message of unknown age would pass for a new reading.
                if reason := "retained messages" if message.retain else objection(message.topic):
                    unsent.skip(reason, 1, message.topic)
                else:
                    outgoing = Outgoing(start + message.topic, message.payload)
                    await session.publish([outgoing], leaving=_UNACKNOWLEDGED)
                    sent += 1
            await session.ping()
    except MqttError as error:
        where = f"{settings.broker.address} after {sent:,} messages"
        raise BrokerError(f"lost the broker at {where}: {error}") from None
    return sent


def _can_publish(topic: str) -> bool:
    plain = topic.isprintable() and not {"+", "#"} & set(topic) and not topic.startswith("$")
    return plain and 0 < len(topic.encode()) <= 65_535

"""What a relay has done, in a few lines for a terminal."""

from collections import defaultdict
from typing import TYPE_CHECKING

from stream_kde.adapters.readings import Flow

if TYPE_CHECKING:
    from stream_kde.adapters.relay.decisions import Relay

_MOST_REASONS, _NAMED_FOR_A_REASON = 10, 3


def saving_line(flow: Flow) -> str:
    if not flow.messages_out:
        return "The relay has had no message yet."
    return (
        f"Sent {flow.messages_out:,} of {flow.messages_in:,} messages, and {flow.bytes_out:,} of "
        f"{flow.bytes_in:,} bytes: {flow.messages_in / flow.messages_out:.1f} times fewer."
    )


def summary_lines(relay: "Relay") -> list[str]:
    errors = ", ".join(f"{promise} {error:.1%}" for promise, error in relay.worst().items())
    lines = [saving_line(relay.total), f"Worst errors so far: {errors}."]
    by_reason = defaultdict(list)
    for topic, reason in relay.unthinned().items():
        by_reason[reason].append(topic)
    for reason, topics in sorted(by_reason.items(), key=lambda item: -len(item[1]))[:_MOST_REASONS]:
        named = ", ".join(repr(topic[:100]) for topic in topics[:_NAMED_FOR_A_REASON])
        others = len(topics) - _NAMED_FOR_A_REASON
        lines.append(f"Cannot thin {named}{f' and {others:,} more' * (others > 0)}: {reason}.")
    if any(reason.endswith("keeps changing") for reason in by_reason):
        lines.append("If a field's changes do not matter, name it in the setting exclude.")
    return lines

"""What a relay has done, in a few lines for a terminal."""

from collections import defaultdict

from stream_kde.adapters.relay.decisions import Relay

_NAMED_FOR_A_REASON = 3


def summary_lines(relay: Relay) -> list[str]:
    flow, worst = relay.total, relay.worst()
    if not flow.messages_out:
        return ["The relay has had no message yet."]
    lines = [
        f"Sent {flow.messages_out:,} of {flow.messages_in:,} messages, and {flow.bytes_out:,} of "
        f"{flow.bytes_in:,} bytes: {flow.messages_in / flow.messages_out:.1f} times fewer.",
        "Worst errors so far: " + ", ".join(f"{name} {x:.1%}" for name, x in worst.items()) + ".",
    ]
    by_reason = defaultdict(list)
    for topic, reason in relay.unthinned().items():
        by_reason[reason].append(topic)
    for reason, topics in sorted(by_reason.items(), key=lambda item: -len(item[1]))[:10]:
        named = ", ".join(repr(topic[:100]) for topic in topics[:_NAMED_FOR_A_REASON])
        others = len(topics) - _NAMED_FOR_A_REASON
        lines.append(f"Cannot thin {named}{f' and {others:,} more' * (others > 0)}: {reason}.")
    return lines

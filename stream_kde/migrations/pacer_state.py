"""The closed loop's state of version 1, brought up to date."""

from typing import Any

import msgspec

_KEPT = "policy", "paced", "sent", "sent_at"


def migrate_pacers(saved: dict[str, Any], version: int) -> dict[str, Any]:
    """A device keeps its last interval on record, and is checked so that its fields get advice."""
    if version > 1:
        return saved
    pacers = {}
    for key, old in msgspec.msgpack.decode(saved["pacers"]).items():
        full = old["sent"] and old["policy"][0]
        pacers[key] = {name: old[name] for name in _KEPT}
        pacers[key] |= {"full": full, "wanted": full, "reason": "its fields have no advice yet"}
    return {"pacers": msgspec.msgpack.encode(pacers)}

"""The closed loop's state of version 1, brought up to date."""

from typing import Any

import msgspec

_KEPT = "policy", "paced", "sent", "sent_at"


def migrate_pacers(saved: dict[str, Any], version: int) -> dict[str, Any]:
    """Version 1 had no advice for fields, so each device that it had commanded starts a check.

    It checked at the policy's minimum, which therefore stays the device's full rate.
    """
    if version > 1:
        return saved
    pacers = {}
    for key, old in msgspec.msgpack.decode(saved["pacers"]).items():
        full = old["sent"] and old["policy"][0]
        pacers[key] = {name: old[name] for name in _KEPT}
        pacers[key] |= {"full": full, "wanted": full, "reason": "its fields have no advice yet"}
    return {"pacers": msgspec.msgpack.encode(pacers)}

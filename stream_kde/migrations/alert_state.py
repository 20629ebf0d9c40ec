"""A series' alerts in version 2. Its past changes are kept; its limits are learnt afresh."""

from typing import Any


def migrate_alerts(saved: dict[str, Any], version: int) -> dict[str, Any]:
    changes = [visit["change"] for visit in saved["detector"]["visits"]]
    return {"changes": [change | {"size": change["shift"]} for change in changes]}

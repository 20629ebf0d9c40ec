"""A series' alerts. Version 2 had other charts, so its changes stay and its habits do not."""

from typing import Any


def migrate_alerts(saved: dict[str, Any], version: int) -> dict[str, Any]:
    changes = [visit["change"] for visit in saved["detector"]["visits"]]
    return {"changes": [change | {"size": change["shift"]} for change in changes]}

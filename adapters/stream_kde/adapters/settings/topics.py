"""The roles that a topic's table can give its fields, and the topics that are ignored by default.

Those topics hold numbers but no readings: commands, their results, and devices' descriptions.
"""

import re
from typing import Annotated

import msgspec

_ROLES = "reading|clock|time|identity|quality(=.+)?|unit|counter|identifier|text|private|ignored"
RoleName = Annotated[str, msgspec.Meta(pattern=rf"^({_ROLES})$")]

_NOT_READINGS = re.compile(
    "|".join(
        (
            r"(?:.*/)?(?:set|cmnd|cmd|commands?)/.*|.*/(?:set|get|cmnd|cmd|commands?)",
            r"zigbee2mqtt[^/]*/(?:bridge/(?!state$).*|.+/get/.*)",
            r"(?:.*/)?stat/(?:.*/)?RESULT|(?:.*/)?tele/(?:.*/)?INFO\d|tasmota/discovery/.*",
            r"homeassistant/(?:[^/]*/){2,3}config",
            r"[^/]*/rpc",  # Shelly's commands; its readings are on events/rpc
            r"v3/[^/]*/devices/[^/]*/down/.*",  # The Things Stack
            r"[^$].*/\$(?!state$|stats/(?!interval)).*",  # Homie's attributes, but for its gauges
            r"spBv1\.0/(?:STATE|[^/]*/[ND]CMD)/.*",
        )
    ),
    re.DOTALL,
)


def holds_no_readings(topic: str) -> bool:
    return _NOT_READINGS.fullmatch(topic) is not None

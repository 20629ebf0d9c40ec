"""What a key's name says about its value: a measurement, a clock, or a label."""

import re
from enum import Enum
from functools import lru_cache


class Role(Enum):
    MEASUREMENT = "a measurement, or an object that may hold some"
    MEASUREMENT_OR_TIME = "a measurement, unless it is as large as an epoch"
    OTHER = "an identifier, a counter of messages, a clock or an envelope"


# Best first. These are compared in lower case, without separators.
_CLOCKS = (
    *("ts", "timestamp", "time", "datetime", "t0", "measuredat", "epoch", "unixtime"),
    *("tsms", "timestampms", "timems", "timestampns", "timeutc", "timestamputc"),
    *("lastseen", "lastupdated", "lastchanged", "receivedat", "createdat"),
)
# Often a temperature or a bare date, so a clock only if it holds a full time.
DOUBTFUL_CLOCKS = ("t", "T", "Ts", "date", "Date", "tst")

# A key is judged by its last word: `device_id`, `fCnt`, `rx_metadata`.
_OTHER_WORDS = frozenset(
    {"id", "ids", "uid", "uuid", "eui", "mac", "addr", "address", "serial", "sn", "imei", "iccid"}
    | {"seq", "sequence", "port", "channel", "version", "ver", "firmware", "fw", "model", "crc"}
    | {"ts", "timestamp", "uptime", "millis", "epoch"}
    | {"meta", "metadata", "info", "tags", "settings", "config"}
)
_OTHER_KEYS = frozenset(
    {"fcnt", "dr", "seqno", "seqnum", "serialnumber", "sequencenumber", "uptimesec", "uptimems"}
    | {"deveui", "devaddr", "deviceid", "sensorid", "nodeid", "msgid", "messageid", "name"}
    | {"stationid", "entityid"}
)
_TIME_WORDS = frozenset({"t", "time", "date", "at", "seen", "updated", "changed", "since", "tst"})

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")


def plain(key: str) -> str:
    """A key without case or separators."""
    return key.lower().replace("_", "").replace("-", "").replace(" ", "").lstrip("@")


def clock_rank(key: str) -> int | None:
    """How good a clock this key is, 0 being best; None if it is none."""
    if key in DOUBTFUL_CLOCKS:
        return len(_CLOCKS)
    return _CLOCKS.index(plain(key)) if plain(key) in _CLOCKS else None


@lru_cache(maxsize=4096)
def role_of(key: str) -> Role:
    if key in DOUBTFUL_CLOCKS:
        return Role.MEASUREMENT_OR_TIME
    words = _WORD.findall(key)
    last = words[-1].lower() if words else ""
    if last in _OTHER_WORDS or plain(key) in _OTHER_KEYS or plain(key) in _CLOCKS:
        return Role.OTHER
    return Role.MEASUREMENT_OR_TIME if last in _TIME_WORDS else Role.MEASUREMENT

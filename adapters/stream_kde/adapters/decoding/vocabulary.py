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
    *("sourcetimestamp", "eventtime", "sampletime", "measurementtime", "recordedat", "observedat"),
    *("lastseen", "lastupdated", "lastchanged", "receivedat", "createdat"),
)
# Often a temperature or a bare date, so a clock only if it holds a full time.
DOUBTFUL_CLOCKS = ("t", "T", "Ts", "date", "Date", "tst", "dt")

# For an object that keeps its time beside its readings, not above them.
HEADER_CLOCKS = tuple(
    f"{header}.{clock}" for header in ("header", "meta", "metadata") for clock in _CLOCKS[:3]
)

# A key is judged by its last word, as in `device_id` and `rxInfo`, or whole.
_OTHER_WORDS = frozenset(
    {"id", "ids", "uid", "uuid", "eui", "mac", "addr", "address", "serial", "sn", "imei", "iccid"}
    | {"seq", "sequence", "version", "firmware", "crc", "ts", "timestamp", "uptime", "epoch"}
    | {"meta", "metadata", "info", "tags", "settings", "config"}
)
_OTHER_KEYS = frozenset(
    {"name", "model", "channel", "port", "fport", "fcnt", "dr", "ver", "fw", "header", "millis"}
    | {"seqno", "seqnum", "serialnumber", "sequencenumber", "uptimesec", "uptimems", "uptimes"}
    | {"deveui", "devaddr", "deviceid", "sensorid", "nodeid", "stationid", "entityid"}
    | {"msgid", "messageid", "chipid", "idx"}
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
    # `rxInfo` describes the radio, but a bare `info` may hold anything.
    if (
        (last in _OTHER_WORDS and key != "info")
        or plain(key) in _OTHER_KEYS
        or plain(key) in _CLOCKS
    ):
        return Role.OTHER
    return Role.MEASUREMENT_OR_TIME if last in _TIME_WORDS else Role.MEASUREMENT

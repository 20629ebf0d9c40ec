"""What a field's name suggests about it.

A name is only a hint, which `roles/` weighs against the values. Secrets and places are the
exception: they stay out on their name alone, since a leak cannot be undone.
"""

import re
from collections.abc import Collection, Sequence
from enum import Enum, auto
from functools import lru_cache


class Hint(Enum):
    NONE = auto()
    QUANTITY = auto()  # `power`, `value`: never taken for a label or a counter of messages
    STATE = auto()  # `mode`: readings may change with it, but it does not name a device
    DEVICE_NUMBER = auto()  # `meter_id`, `sn`: a device, if its values recur
    MAYBE_DEVICE = auto()  # `sensor`, `probe`: as often a reading
    IDENTIFIER = auto()  # `batch_id`, `port`
    VERSION = auto()
    COUNTER = auto()  # `seq`, `uptime`
    MAYBE_COUNTER = auto()  # `msg_count`, or a table's `index`: a counter if it rises by one
    CLOCK = auto()
    MAYBE_TIME = auto()  # `t`, `boot_time`: as often a temperature or a duration
    RADIO = auto()  # a LoRaWAN server's report on its gateways
    PRIVATE = auto()
    PRIVATE_IF_WHOLE = auto()  # `Pin` with a fraction is the power in
    STATED = auto()  # The message's format gives the role: see `TIME`, `UNIT` and `TAGS` below.
    POSITION = auto()  # stands for an item's place in its array


SECRETS = (Hint.PRIVATE, Hint.PRIVATE_IF_WHOLE)
# The keys under which a time, a unit or labels are put if a message's format says what they are.
TIME, UNIT, TAGS = "<time>", "<unit>", "<tags>"
POSITION = "<position>"  # ends an array's path; as an identity, items are named by position

# Keys that name a clock, best first. They are compared in lower case, without separators.
_CLOCKS = (
    *("ts", "timestamp", "time", "datetime", "t0", "measuredat", "epoch", "unixtime"),
    *("tsms", "timestampms", "timems", "timestampns", "timeutc", "timestamputc"),
    *("sourcetimestamp", "eventtime", "sampletime", "measurementtime", "recordedat", "observedat"),
    *("lastseen", "lastupdated", "lastchanged", "receivedat", "createdat", "reportedat"),
)
# These keys often hold a temperature or a bare date, so they are clocks only with a full time.
DOUBTFUL_CLOCKS = ("t", "T", "Ts", "date", "Date", "tst", "dt")
# Generic keys for a reading, where another field names the quantity: `{"name": "rpm", "v": 9}`.
VALUE_KEYS = frozenset({"value", "v", "val", "state", "payload", "varvalue", "body"})
HEADERS = frozenset({"header", "meta", "metadata"})

# Keys that label a series from its first message: `_NAME_KEYS` if they hold text, `DEVICE_KEYS`
# also with a whole number. Their order is that of the labels in a series' name.
_NAME_KEYS = (
    *("model", "name", "device", "sensor", "node", "host", "station", "metric", "devicename"),
    *("sensorname", "machine", "site", "location", "room", "serial", "type"),
    *("measurement", "variable", "parameter", "tagname", "varname"),
)
DEVICE_KEYS = (
    *("deviceid", "sensorid", "nodeid", "stationid", "entityid", "deveui", "mac"),
    *("serialnumber", "imei", "chipid", "publisherid", "datasetwriterid"),
)
_LABEL_ORDER = (*_NAME_KEYS, *DEVICE_KEYS, "channel", "id", "idx", "tags")
LABEL_KEYS = frozenset(_LABEL_ORDER)
_IN_FILES = ("tag", "series", "signal", "quantity", "field", "key", "statisticid")
FILE_LABEL_KEYS = LABEL_KEYS.union(_IN_FILES)

# Each pattern is searched for in a key's words (`devAddr` is `dev addr`). The first match wins.
_PATTERNS = {
    Hint.DEVICE_NUMBER: r"^(?:id|idx|sn|serial|(?:meter|machine|asset|probe|tag|unit|slave) ?id)$",
    Hint.MAYBE_DEVICE: r"^(?:sensor|device|node|station|probe|unit|kind|type|tag|series|signal)$",
    Hint.COUNTER: r"\b(?:seq(?: ?no| ?num)?|sequence(?: ?number)?|uptime(?: ?sec| ?m?s)?)$"
    r"|^(?:f ?cnt|millis)$|picoseconds$",
    Hint.MAYBE_COUNTER: r"\b(?:msg|message|frame|packet) ?(?:count(?:er)?|cnt|no|nr|num(?:ber)?)$",
    Hint.VERSION: r"(?<!con)(?<!in)(?<!di)version$|\bfirmware$|^(?:ver|fw)$",
    Hint.IDENTIFIER: r"\b(?:ids?|u?uid|eui|mac|addr|address|serial|sn|crc|ts|timestamp|epoch)$"
    r"|^(?:channel|f? ?port|dr|name|model|(?:msg|message|hw)id|devaddr|ua ?type|payload size|ns)$"
    r"|(?:part|serial) ?number$",
    Hint.MAYBE_TIME: r"\b(?:t|time|date|at|seen|updated?|changed|since|tst)$",
    Hint.STATE: r"\b(?:state|status|mode|event|action|step|condition|sample|hour|minute|day)$",
    Hint.QUANTITY: r"\b(?:value|temp(?:erature)?|power|energy|voltage|current|pressure|level|flow"
    r"|speed|total|count|parts|pieces|cycles|pulses|strokes|k?wh|rain|soc|battery)(?: \d+)?$",
}
_NAMES = {hint: re.compile(pattern) for hint, pattern in _PATTERNS.items()}
# A whole number inside one of these objects describes the message, and is seldom a measurement.
_DESCRIPTIONS = HEADERS | {"tags", "settings", "config", "deviceinfo", "timestamp", "stamp"}
RADIO = frozenset(
    {"rxinfo", "txinfo", "rxmetadata", "hotspots", "gateways", "gws", "lrrs", "rawpacket"}
    | {"consumedairtime"}
)
# `unit` beside `nvalue` (Domoticz) and `Type` beside `Body` (OPC UA) are codes, not readings.
_BESIDE = {"unit": "nvalue", "Type": "body"}

# Secrets and places. `pin4` is a board's pin and `long_term` no longitude, so neither matches.
_PRIVATE = re.compile(
    r"\b(?:(?:(?:pin|pass|user|zip|post)?code|key|apikey|t?otp|psk|puk|pwd)(?: \d+)?"
    r"|(?:badge|rfid|nfc|keycard|card(?= ))(?: ?(?:id|uid|no|nr|num|number|tag))?|cardid"
    r"|locations?|coords?|coordinates|geometry|geohash|easting|northing|(?:gps|gnss|geo|loc) [xy]"
    r"|(?:wifi|wlan|mqtt|ap|admin|user) ?pass|auth|imsi|iccid|msisdn|phone"
    r"|(?:gps)?(?:lat|lon|lng|long|latlon|latlng)(?: (?:\d+|i|e \d|deg|degrees|dd|rad|raw))?)$"
    r"|passw|passphrase|token\b|secret\b|credential|latitude|longitude"
)
# Latitude, longitude and password in other languages, searched in the key as it is written.
_PRIVATE_ABROAD = re.compile(
    r"latitud|longitudine|breitengrad|l(?:ä|ae)ngengrad|breedtegraad|lengtegraad|широта|долгота"
    r"|[纬緯经經経]度|위도|contrase[ñn]a|senha|kennwort|mot.?de.?passe|wachtwoord|hasło|пароль"
    r"|密[码碼钥]|パスワード|비밀번호",
    re.I,
)
# These words for longitude also mean length and hardness, so they need a latitude beside them.
_LATITUDE_OF = {"longitud": "latitud", "경도": "위도"}
_PRIVATE_IF_WHOLE = re.compile(r"\b(?:(?:user)?pin|(?<!sd )card|session(?: ?id)?)$")
# Labels that make the value beside them private. The list is short: a room may be called `Key`.
_PRIVATE_LABEL = re.compile(
    r"^(?:gps )?(?:lat|lon|lng)$|^(?:rfid|badge|card)$"
    r"|\b(?:latitude|longitude|password|token|secret|pin ?code)$"
)
# Harmless uses of private words: `accel_lat`, `disk_lat`, `adc_code` and `token_count`.
_MOTION = r"accel\w*|velocity|force|gforce|jerk|slip|vib|vibration"
_OTHER_SENSE = re.compile(
    rf"\b(?:(?:{_MOTION}|acc|vel|speed) (?:lat|lon|long)|(?:disk|io|read|write|p \d+) lat"
    r"|(?:(?:adc|dac)(?: \w+)*|err|error|fault|weather|wmo|status(?: ?code)?|quality) code(?: \d+)?"
    r"|(?:fault|peak) location"
    r"|(?:token|password) (?:count|rate|age|attempts|failures|usage|latency))$"
)
# Parents that change the sense of a key inside them: `accel.lat`, `gps.x`.
_QUALIFIERS = re.compile(
    rf"{_MOTION}|[ad][da]c\d*|gps|gnss|geo|loc|status_?(?:code)?|quality", re.I
)
_PLACES = frozenset({"gps", "geo", "loc", "pos", "position"})
# Beside these keys, `Pin` is input power and `Id` is direct-axis current: both are readings.
_SYMBOLS = {"pin": {"pout", "vin", "uin", "iin", "vout", "uout", "iout"}, "id": {"iq", "vds"}}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")


@lru_cache(maxsize=4096)
def plain(key: str) -> str:
    """A key without case or separators."""
    return key.lower().replace("_", "").replace("-", "").replace(" ", "").lstrip("@")


def words_of(key: str) -> str:
    """The words of `snake_case`, `camelCase` or a path, in lower case with spaces between."""
    return " ".join(_WORD.findall(key)).lower()


def clock_rank(key: str) -> int | None:
    """How good a clock this key is, 0 being best; None if it is none."""
    if key in DOUBTFUL_CLOCKS:
        return len(_CLOCKS)
    return _CLOCKS.index(plain(key)) if plain(key) in _CLOCKS else None


def without_positions(path: tuple[str, ...]) -> tuple[str, ...]:
    """A path up to its first `POSITION` mark, which leaves the keys that lead to the array."""
    return path[: path.index(POSITION)] if POSITION in path else path


def clock_order(path: tuple[str, ...]) -> tuple[int, int]:
    """Sorts fields by how likely they are to time their row: the outermost first, then by name."""
    rank = -1 if path[-1:] == (TIME,) else clock_rank(path[-1]) if path else None
    return len(path), len(_CLOCKS) + 1 if rank is None else rank


def label_order(path: tuple[str, ...], given: Sequence[str]) -> tuple[int, tuple[str, ...]]:
    """Sorts the labels of a series' name: those `given` in the settings first, then the usual."""
    dotted, first = ".".join(path), plain(path[0]) if path else ""
    ranks = [rank for rank, key in enumerate(given) if f"{dotted}.".startswith(f"{key}.")]
    ranks.append(len(given) + (*_LABEL_ORDER, first).index(first))
    return ranks[0], () if first == TAGS else path


def hint_of(path: tuple[str, ...], beside: Collection[str] = ()) -> Hint:
    """The hint for the field at `path`. `beside` has its object's keys, as `plain` gives them."""
    if not path:
        return Hint.QUANTITY
    hints = list(map(_hint_of_key, path, ("", *path)))
    for inherited in (Hint.RADIO, Hint.PRIVATE, Hint.PRIVATE_IF_WHOLE):
        if inherited in hints[:-1]:
            return inherited
    if any(map(beside.__contains__, _SYMBOLS.get(plain(path[-1]), ()))):
        return Hint.QUANTITY
    if _LATITUDE_OF.get(plain(path[-1])) in beside:
        return Hint.PRIVATE
    if path[-1] in ("0", "1", "2") and plain(("", *path)[-2]) in _PLACES and "3" not in beside:
        return Hint.PRIVATE  # An array of two or three coordinates.
    if _BESIDE.get(path[-1]) in beside or path[-2:] == ("dc", "balance"):  # Helium's credits
        return Hint.VERSION
    if hints[-1] is Hint.NONE and not _DESCRIPTIONS.isdisjoint(map(plain, path[:-1])):
        return Hint.IDENTIFIER
    return hints[-1]


@lru_cache(maxsize=4096)
def _hint_of_key(key: str, parent: str) -> Hint:
    words = words_of(key)
    in_context = f"{words_of(parent)} {words}" if _QUALIFIERS.fullmatch(parent) else words
    if _PRIVATE.search(in_context):
        return Hint.NONE if _OTHER_SENSE.search(in_context) else Hint.PRIVATE
    if _PRIVATE_ABROAD.search(key):
        return Hint.PRIVATE
    if _PRIVATE_IF_WHOLE.search(words):
        return Hint.PRIVATE_IF_WHOLE
    if clock_rank(key) is not None:
        return Hint.MAYBE_TIME if key in (*DOUBTFUL_CLOCKS, "t0") else Hint.CLOCK
    if plain(key) in RADIO:
        return Hint.RADIO
    if plain(key) in DEVICE_KEYS:
        return Hint.IDENTIFIER
    if plain(key) in VALUE_KEYS:
        return Hint.QUANTITY
    return next((hint for hint, name in _NAMES.items() if name.search(words)), Hint.NONE)


@lru_cache(maxsize=4096)
def labels_private(label: str) -> bool:
    """Whether a label says that the value beside it is a secret or a coordinate."""
    return bool(_PRIVATE_LABEL.search(words_of(label)) or _PRIVATE_ABROAD.search(label))


def path_of_topic(topic: str) -> tuple[str, ...]:
    """The topic levels that act as a bare payload's keys: `car/gps/x/state` gives (gps, x)."""
    levels = topic.split("/")
    levels = levels[:-1] if levels[-1] in VALUE_KEYS else levels
    if len(levels) < 2:
        return ()
    parent = levels[-2:-1] if _QUALIFIERS.fullmatch(levels[-2]) else ()
    # A topic called `time` may carry a duration, so it gets the weak hint of `t`.
    return (*parent, levels[-1] if clock_rank(levels[-1]) is None else "t")

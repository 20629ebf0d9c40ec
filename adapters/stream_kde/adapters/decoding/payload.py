"""From a payload's bytes to a JSON value, or plain text."""

import json
import math
import re
from typing import Any

import msgspec

_decode = msgspec.json.Decoder().decode
# What printf makes of a failed reading. Strings are matched first, so `"nan"` stays as it is.
_NOT_FINITE = re.compile(r'("(?:[^"\\]|\\.)*+"?)|[+-]?\b(?:nan|inf(?:inity)?|ovf)\b', re.I | re.S)


class RefusedError(Exception):
    """The whole message is left out. The argument is the reason to count it under."""


def parse(payload: bytes) -> Any:
    """A payload's JSON value, with NaN and infinities as None; text that is not JSON, as a str."""
    try:
        try:
            return _decode(payload)
        except ValueError:
            text = payload.decode("utf-8-sig").strip("\0 \t\r\n")
        if not text.startswith(("{", "[", '"')):
            return text
        repaired = _NOT_FINITE.sub(lambda match: match[1] or "null", text)
        document = json.loads(repaired, parse_float=_finite_or_none)
        # Replace lone surrogates such as `\ud800`, which could be neither saved nor published.
        return json.loads(json.dumps(document, ensure_ascii=False).encode(errors="replace"))
    except ValueError:
        raise RefusedError("malformed") from None
    except RecursionError:
        raise RefusedError("too_deep") from None


def _finite_or_none(text: str) -> float | None:
    return float(text) if math.isfinite(float(text)) else None

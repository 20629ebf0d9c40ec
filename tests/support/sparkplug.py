"""Sparkplug B payloads, written byte by byte from the specification and with no library."""

import struct

INT8, INT16, INT32, INT64, UINT32, FLOAT, DOUBLE, TEXT, DATE, TEMPLATE = (
    1,
    2,
    3,
    4,
    7,
    9,
    10,
    12,
    13,
    19,
)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def fields(*pairs):
    """Protobuf's wire format. Floats go as doubles, but for field 12."""
    data = b""
    for number, value in pairs:
        if isinstance(value, float):
            wire, form = (5, "<f") if number == 12 else (1, "<d")
            data += varint(number << 3 | wire) + struct.pack(form, value)
        elif isinstance(value, int):
            data += varint(number << 3) + varint(value)
        elif value is not None:
            value = value.encode() if isinstance(value, str) else value
            data += varint(number << 3 | 2) + varint(len(value)) + value
    return data


def metric(value, name=None, alias=None, kind=None, time=None, old=None, **properties):
    """A list is a template's members, and None a null."""
    if value is None:
        held = (7, True)
    elif isinstance(value, list):
        held = (18, fields(*((2, member) for member in value)))
    elif isinstance(value, int):
        held = (11, value % 2**64) if kind in (INT64, DATE) else (10, value % 2**32)
    else:
        held = ({float: 12 if kind == FLOAT else 13, str: 15, bytes: 16}[type(value)], value)
    keys = fields(*((1, key) for key in properties))
    keys += fields(*((2, fields((3 if type(x) is int else 8, x))) for x in properties.values()))
    stamp = time and round(1000 * time)
    return fields((1, name), (2, alias), (3, stamp), (4, kind), (5, old), (9, keys or None), held)


def payload(time, *metrics, seq=None):
    return fields((1, round(1000 * time)), *((2, each) for each in metrics), (3, seq))

"""The envelope of the pipeline's saved state: a version, MessagePack and a checksum."""

import zlib
from typing import TypeVar

import msgspec

import stream_kde

VERSION = 1
_Record = TypeVar("_Record", bound=msgspec.Struct)


def pack(record: msgspec.Struct) -> bytes:
    body = bytes([VERSION]) + msgspec.msgpack.encode(record)
    return body + zlib.crc32(body).to_bytes(4)


def unpack(data: bytes, kind: type[_Record]) -> _Record:
    body = data[:-4]
    if not body or zlib.crc32(body).to_bytes(4) != data[-4:]:
        raise stream_kde.StateError("the saved state is damaged: its checksum does not match")
    if body[0] > VERSION:
        raise stream_kde.StateError(f"the saved state has version {body[0]}; upgrade stream-kde")
    try:
        return msgspec.msgpack.decode(body[1:], type=kind)
    except msgspec.MsgspecError as error:
        raise stream_kde.StateError(f"the saved state is of another kind: {error}") from None

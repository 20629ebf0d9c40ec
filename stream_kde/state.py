"""Saved state: a header of magic, format version and CRC-32, then MessagePack.

Arrays are stored as their type, shape and bytes, so loading runs no code from the data.
"""

import struct
import zlib
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, TypeVar, cast

import msgspec
import numpy as np

VERSION = 3
_MAGIC = b"SKDE"
_HEADER = struct.Struct("<4sII")
_PLAIN = frozenset((float, int, bool, type(None)))
_description = cache(np.lib.format.dtype_to_descr)

State = TypeVar("State")
Migration = Callable[[Any, int], Any]


class StateError(ValueError):
    """Saved state is damaged, or was not written by this release or an earlier one."""


def encode(state: object) -> bytes:
    body = msgspec.msgpack.encode(state, enc_hook=pack_array)
    return _HEADER.pack(_MAGIC, VERSION, zlib.crc32(body)) + body


def decode(data: bytes, kind: type[State], migrate: Migration | None = None) -> State:
    """`migrate(saved, version)` brings an older version's plain dicts and lists up to date."""
    if len(data) < _HEADER.size or bytes(data[:4]) != _MAGIC:
        raise StateError("this is not saved stream_kde state")
    _, version, checksum = _HEADER.unpack_from(data)
    if not 1 <= version <= VERSION:
        raise StateError(
            f"the state has format version {version} and this release reads version {VERSION}: "
            "upgrade stream_kde"
        )
    body = memoryview(data)[_HEADER.size :]
    if zlib.crc32(body) != checksum:
        raise StateError("the state is damaged: its checksum does not match")
    try:
        if version < VERSION and migrate:
            migrated = migrate(msgspec.msgpack.decode(body), version)
            body = memoryview(msgspec.msgpack.encode(migrated, enc_hook=pack_array))
        return msgspec.msgpack.decode(body, type=kind, dec_hook=lambda _, saved: array_of(saved))
    except (msgspec.MsgspecError, KeyError) as error:
        raise StateError(f"the state belongs to another kind of estimator: {error}") from error


def duplicate(state: State) -> State:
    """A deep copy that keeps cached properties, and shares whatever is frozen or read-only.

    A struct that never writes to its arrays can avoid copying them, with its own `copy` method.
    """
    return cast(State, _copier(cast(Hashable, type(state)))(state))


@cache
def _copier(kind: type) -> Callable[[Any], Any]:
    if issubclass(kind, np.ndarray):
        return _copy_array
    if issubclass(kind, list):
        return lambda parts: list(map(duplicate, parts))
    if issubclass(kind, msgspec.Struct) and not kind.__struct_config__.frozen:
        return getattr(kind, "copy", _copy_struct)
    return lambda unchanging: unchanging


def _copy_array(array: np.ndarray) -> np.ndarray:
    if not array.flags.writeable:
        return array
    if array.dtype.names:
        # numpy would copy records a field at a time.
        return np.ndarray(array.shape, array.dtype, bytearray(array.tobytes()))
    return array.copy()


def _copy_struct(struct: Any) -> Any:
    parts = msgspec.structs.astuple(struct)
    twin = type(struct)(*[p if type(p) in _PLAIN else duplicate(p) for p in parts])
    if struct.__struct_config__.dict:
        vars(twin).update(vars(struct))
    return twin


def pack_array(array: Any) -> Any:
    if isinstance(array, np.generic):
        return array.item()
    return _description(array.dtype), array.shape, array.tobytes()


def array_of(packed: Any) -> Any:
    """The array that was saved as this plain list."""
    description, shape, content = packed
    if isinstance(description, list):
        description = _record_type(msgspec.msgpack.encode(description))
    return np.frombuffer(content, description).reshape(shape).copy()


@cache
def _record_type(description: bytes) -> np.dtype:
    return np.dtype([tuple(field) for field in msgspec.msgpack.decode(description)])

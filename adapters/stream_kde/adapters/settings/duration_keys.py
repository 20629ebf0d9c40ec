"""Keys that hold seconds, which may be written as durations such as "10min"."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import inspect

from stream_kde.durations import seconds

DURATION = msgspec.Meta(extra={"duration": True})
Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e15), DURATION]

Kind = TypeVar("Kind")
_type_info: Callable[[type], inspect.Type] = cache(inspect.type_info)


def converted(plain: Any, kind: type[Kind]) -> Kind:
    """As `msgspec.convert`, but any key that is annotated with `DURATION` takes text too."""
    return msgspec.convert(_in_seconds(plain, _type_info(kind), "$"), kind)


def _in_seconds(plain: Any, kind: inspect.Type, path: str) -> Any:
    match kind, plain:
        case inspect.Metadata(extra={"duration": True}), _:
            try:
                return seconds(plain)
            except ValueError as error:
                raise msgspec.ValidationError(f"{error} - at `{path}`") from None
        case inspect.UnionType(types=types), _:
            for each in types:
                plain = _in_seconds(plain, each, path)
        case inspect.StructType(fields=fields), dict():
            kinds = {field.encode_name: field.type for field in fields}
            return plain | {
                key: _in_seconds(value, kinds[key], f"{path}.{key}")
                for key, value in plain.items()
                if key in kinds
            }
        case inspect.DictType(value_type=each), dict():
            return {key: _in_seconds(value, each, f"{path}.{key}") for key, value in plain.items()}
        case inspect.VarTupleType(item_type=each), list() | tuple():
            return [_in_seconds(item, each, path) for item in plain]
    return plain

"""The `[file]` section of the settings: what a file cannot say about itself."""

from typing import Annotated, Literal

import msgspec

DateOrder = Literal["dmy", "mdy", "ymd"]
TimeUnit = Literal["ns", "us", "ms", "s", "min", "h", "d", "excel"]


class FileSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How to read a file. Whatever is left unset is worked out from the file."""

    name: str | None = None
    time: tuple[str, ...] = ()
    value: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    joint: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    rate: Annotated[float, msgspec.Meta(ge=1e-9, le=1e12)] | None = None
    date_order: DateOrder | None = None
    time_format: str | None = None
    time_unit: TimeUnit | None = None
    timezone: str | None = None
    decimal: Literal[".", ","] | None = None
    delimiter: Annotated[str, msgspec.Meta(pattern=r"\A[\t !#-~]\Z")] | None = None
    skip: Annotated[int, msgspec.Meta(ge=0)] = 0
    sheet: str | None = None
    encoding: str | None = None
    sort: bool | None = None
    join: bool = False

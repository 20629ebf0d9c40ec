"""A topic as the decoder knows it: its settings, and the roles that its fields have shown."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import accumulate, product
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec import structs

from stream_kde.adapters.decoding.availability import availability_of
from stream_kde.adapters.decoding.field_settings import names_outright, overruled
from stream_kde.adapters.decoding.json_rows import Block, Row, Shape, paths_of
from stream_kde.adapters.decoding.layouts import POSITION, Cell, Layout
from stream_kde.adapters.decoding.payload import RefusedError
from stream_kde.adapters.decoding.roles.first_guess import guess, may_be_shown
from stream_kde.adapters.decoding.roles.sampled import Field, Path, Role, Verdict
from stream_kde.adapters.decoding.scalars import split_unit, to_number
from stream_kde.adapters.decoding.sparkplug import address_of
from stream_kde.adapters.decoding.vocabulary import (
    SECRETS,
    TAGS,
    TIME,
    UNIT,
    Hint,
    hint_of,
    path_of_topic,
    plain,
)
from stream_kde.adapters.names import MAIN_FIELD, field_name, fields_of, labels_of, source_name
from stream_kde.adapters.settings import Limits, TopicSettings

_STATED = {TIME: Role.CLOCK, UNIT: Role.UNIT, TAGS: Role.IDENTITY}
_READING = Verdict(Role.READING)


class Learnt(msgspec.Struct, omit_defaults=True):
    """What a topic's messages have shown, and where its study stands. It is saved."""

    verdicts: dict[str, Verdict] = {}  # by `Field.name`
    sample: list[tuple[bytes, float]] = []  # payloads and arrival times
    whole: bool = False  # The sample holds every message that the topic's series were made from.
    reviewed: int = 0  # The size of the sample at its last review,
    due: int = 0  # and at its next. 0 if no sample is being kept.


class Topic:
    """`series` are those that it has already, and `labels` the keys that name a device."""

    def __init__(
        self,
        name: str,
        settings: TopicSettings,
        learnt: Learnt,
        series: Collection[str],
        labels: Collection[str],
    ) -> None:
        self.name, self.settings, self.learnt = name, settings, learnt
        self.labels = labels if settings.identity is None else ()
        self.layouts: dict[Shape, Layout] = {}
        self.address, self.availability = address_of(name), availability_of(name)
        self.resends, self.heard = name.startswith("zigbee2mqtt"), -math.inf
        # The same list as `learnt.sample`, until a message holds something that must not be saved.
        self.sample, self.sample_bytes = learnt.sample, 0
        self.surprised = False
        """Whether a field has come or changed, since the last review, whose role is in doubt."""
        self.is_barren = True
        """Whether it has given no reading so far."""
        # The `@labels` and `.fields` in its series' names, which show roles that were not saved.
        labelled = {f"@{key}" for each in series for key, _ in labels_of(each)}
        self._named = labelled | {f".{fields_of(each) or MAIN_FIELD}" for each in series} or ()

    @cached_property
    def devices(self) -> tuple[str, ...]:
        """The starts of its name, any of which may stand for its device."""
        return tuple(accumulate(source_name(self.name).split("/"), "{}/{}".format))

    def number(self, raw: Any) -> float:
        """The number that a cell stands for under the topic's settings, or NaN."""
        settings, raw = self.settings, raw.values[0] if type(raw) is Block else raw
        bare = split_unit(raw, settings.decimal_comma)[0] if settings.units else raw
        return to_number(bare, settings.booleans, settings.decimal_comma)

    def verdict_on(self, field: Field) -> Verdict:
        found = self.learnt.verdicts.get(field.name, _READING)
        return overruled(found, field, self.settings)

    def lay_out(self, row: Row, array: Field | None, limits: Limits) -> Layout:
        """The layout of a row at the top of a message, or in an `array`. New fields get a role."""
        paths, above = list(paths_of(row[0])), array.path if array else ()
        if len(paths) > limits.fields:
            raise RefusedError("too_many_fields")
        if len(self.learnt.verdicts) > 2 * limits.fields:  # Its keys are ever new.
            known = self.learnt.verdicts.items()
            self.learnt.verdicts = {name: v for name, v in known if v.role is Role.IDENTITY}
        objects: dict[Path, dict[str, str]] = defaultdict(dict)
        for within in paths:
            if len(self.name) + sum(map(len, above + within)) > limits.name_length:
                raise RefusedError("name_too_long")
            for depth, key in enumerate(within):
                objects[within[:depth]][plain(key)] = field_name(above + within[: depth + 1])
        top, cells = objects[()], []
        self.resends |= not array and "linkquality" in top
        self.labels = () if TAGS in top else self.labels
        for number, (within, raw) in enumerate(zip(paths, row[1], strict=True)):
            path, beside, key = above + within, objects[within[:-1]], plain(("", *within)[-1])
            name, parent = field_name(path), field_name(above + within[:-1])
            if type(raw) is list:
                name = (array.name if array and not within else name) + POSITION
                field = Field(name, parent, path, within, key, Hint.POSITION, beside)
                cells.append(Cell(number, field, _READING, {}))
                continue
            hint = self._hint(path, within, beside, is_metric=UNIT in top)
            field = Field(name, parent, path, within, key, hint, beside)
            if name not in self.learnt.verdicts:
                self.learnt.verdicts[name] = self._first_verdict(field, raw)
            cells.append(Cell(number, field, verdict := self.verdict_on(field)))
            if verdict.role is Role.QUALITY:
                cells += self._absent(field, verdict, objects, above)
        return Layout(row, array, cells, self.settings)

    def _absent(
        self, flag: Field, verdict: Verdict, objects: dict[Path, dict[str, str]], above: Path
    ) -> Iterator[Cell]:
        """The readings that a flag is for, if the topic has sent them but this row does not."""
        for scope, key in product(verdict.of, ("", "value", "Value", "v")):
            known = self.learnt.verdicts.get(name := f"{scope}.{key}".strip("."))
            if name and known and known.role is Role.READING:
                path = tuple(map(unquote, name.split(".")))
                is_here = plain(path[-1]) in objects.get(path[len(above) : -1], ())
                if not is_here or path[len(above) :] in objects:  # An object may stand in for it.
                    yield Cell(-1, structs.replace(flag, name=name, path=path), known)

    def _hint(self, path: Path, within: Path, beside: dict[str, str], is_metric: bool) -> Hint:
        """A SenML or Sparkplug metric, or a `value`, is a quantity unless named as a secret."""
        if within and within[0] in _STATED:
            return Hint.STATED
        alone, keys = path in ((), (MAIN_FIELD,)), path
        for depth in range(1, len(path)) if self.settings.include else ():
            if names_outright(self.settings, ".".join(path[:depth])):
                keys = path[depth:]  # The name of an object that is asked for counts for nothing.
        hint = hint_of(path_of_topic(self.name) if alone else keys, beside)
        if is_metric and hint in (Hint.CLOCK, Hint.MAYBE_TIME):
            return Hint.MAYBE_TIME
        return Hint.QUANTITY if (is_metric or (alone and path)) and hint not in SECRETS else hint

    def _first_verdict(self, field: Field, raw: Any) -> Verdict:
        if field.hint is Hint.STATED:
            return Verdict(_STATED[field.within[0]], "its format", ("",), settled=True)
        number, named = self.number(raw), () if field.hint is Hint.PRIVATE else self._named
        if named and self.labels and f"@{'.'.join(field.within)}" in named and may_be_shown(raw):
            return Verdict(Role.IDENTITY, "its series are named by it", settled=True)
        if f".{field.name or MAIN_FIELD}" in named:
            verdict = Verdict(Role.READING)
        else:
            verdict = guess(field, () if raw is None else (raw,), number, self.labels)
        self.surprised |= not is_plain(verdict, field, whole=not number % 1 > 0)
        return verdict


def is_plain(verdict: Verdict, field: Field, *, whole: bool) -> bool:
    """Whether a field is so plainly a measurement or a clock that its role will hardly change."""
    is_measured = not whole or field.hint is Hint.QUANTITY
    return verdict.role is Role.CLOCK or (verdict.role is Role.READING and is_measured)

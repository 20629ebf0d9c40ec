"""Every field of a file or a topic, with its role, its count and a few of its values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stream_kde.adapters.decoding.json_rows import Items, Path
from stream_kde.adapters.decoding.layouts import Layout, verdict_on
from stream_kde.adapters.decoding.roles.sampled import Role, Verdict
from stream_kde.adapters.decoding.sources import POSITION
from stream_kde.adapters.names import MAIN_FIELD

_EXAMPLES = 3


@dataclass
class Field:
    verdict: Verdict
    count: int = 0
    examples: list[str] = field(default_factory=list)
    # For a message's field, where to look up its verdict, which may change until the end.
    origin: tuple[Layout, Path] | None = None


class Survey:
    def __init__(self) -> None:
        self._sources: dict[str, dict[str, Field]] = {}

    def note_rows(self, rows: Iterable[tuple[Layout, list[Any]]]) -> None:
        for layout, cells in rows:
            fields = self._sources.setdefault(layout.source.topic, {})
            for number, path, verdict in layout.cells:
                name = ".".join((*layout.place.path, *path)) or MAIN_FIELD
                own = fields.setdefault(name, Field(verdict))
                own.verdict, own.origin, own.count = verdict, (layout, path), own.count + 1
                text = "[…]" if type(cells[number]) is Items else str(cells[number])
                if len(own.examples) < _EXAMPLES and text not in own.examples:
                    own.examples.append(text)

    def note_table(
        self,
        name: str,
        verdicts: Mapping[str, Verdict],
        examples: Mapping[str, Sequence[str]],
        rows: int,
    ) -> None:
        fields = self._sources.setdefault(name, {})
        for column, verdict in verdicts.items():
            fields[column] = Field(verdict, rows, [*filter(None, examples[column])][:_EXAMPLES])

    def sources(self) -> dict[str, dict[str, Field]]:
        """The fields of each topic or table, by their dotted names. No private value is in them."""
        for fields in self._sources.values():
            for name, own in list(fields.items()):
                if own.origin and own.verdict.role is not Role.IGNORED:
                    layout, path = own.origin
                    own.verdict = verdict_on(layout.source, layout.place, path) or own.verdict
                    # An array's first items may have been known by their positions, wrongly.
                    position = layout.source.learnt.verdicts.get(layout.place.prefix + POSITION)
                    if position and position.role is not Role.IDENTITY and layout.place.is_position:
                        later = ".".join((*layout.place.path[:-1], *path))
                        fields.setdefault(later, Field(own.verdict)).count += fields.pop(name).count
                if own.verdict.role in (Role.PRIVATE, Role.IGNORED):
                    own.examples = []
        return self._sources

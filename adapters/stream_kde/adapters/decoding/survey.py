"""Every field of a file or a topic, with its role, its count and a few of its values."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from stream_kde.adapters.decoding.reader import Reader
from stream_kde.adapters.decoding.roles.sampled import Verdict
from stream_kde.adapters.decoding.vocabulary import Hint
from stream_kde.adapters.names import MAIN_FIELD

_EXAMPLES = 3


@dataclass
class Entry:
    verdict: Callable[[], Verdict]  # That on a message's field may change until the end.
    count: int = 0
    examples: dict[str, None] = field(default_factory=dict)


class Survey:
    def __init__(self) -> None:
        self.sources: dict[str, dict[str, Entry]] = defaultdict(dict)
        """The fields of each topic or table, by their dotted names."""

    def note(
        self,
        source: str,
        name: str,
        verdict: Callable[[], Verdict],
        values: Iterable[object],
        count: int,
    ) -> None:
        entry = self.sources[source].setdefault(name, Entry(verdict))
        entry.count += count
        if len(entry.examples) < _EXAMPLES:
            entry.examples |= dict.fromkeys(map(str, values))

    def note_message(self, reader: Reader) -> None:
        """The fields of the message that a reader read last."""
        for layout, cells, _, position in reader.rows:
            for own, raw in layout.fields_and_values(cells, position):
                if own.hint not in (Hint.POSITION, Hint.STATED):
                    name, verdict = ".".join(own.path), partial(reader.topic.verdict_on, own)
                    self.note(reader.topic.name, name or MAIN_FIELD, verdict, [raw], 1)

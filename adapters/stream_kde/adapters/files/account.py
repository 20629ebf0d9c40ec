"""What a reader understood of a file, what it left out, and why it may refuse."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from stream_kde.adapters.errors import UserError

PROGRESS = logging.getLogger("stream_kde.progress")
_MOST_LISTED = 12
_PLURAL = re.compile(r"s\b")  # Removed once for a count of 1: "rows with..." becomes "row with...".


class FileError(UserError):
    """The file cannot be read, or is ambiguous. The message names the option that settles it."""


@dataclass
class ReadSummary:
    """What the user is told about a file, collected while it is read.

    `skipped` counts by reason. A reason completes "Skipped 3 ...", as "rows with no time" does.
    """

    notes: list[str] = field(default_factory=list)
    rows: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # by note, or by reason for skipping
    # These three go into the series' reports.
    units: dict[str, str] = field(default_factory=dict)  # by series
    cells: Counter[tuple[str, str]] = field(default_factory=Counter)  # skipped, by series and why
    bad_rows: int = 0  # rows skipped whole
    # A callback of `inspect`, given each field's source, name, verdict, some values and count.
    survey: Callable[..., None] | None = None

    def note(self, sentence: str, example: str = "") -> None:
        """Add a sentence for the user. A repeated one is kept once, with its first example."""
        if sentence not in self.examples:
            self.notes.append(sentence)
            self.examples[sentence] = example[:60]

    def skip(self, reason: str, number: int = 1, example: str = "") -> None:
        if number:
            self.skipped[reason] += number
            self.examples.setdefault(reason, example[:60])

    def skip_rows(self, reason: str, number: int = 1, example: str = "") -> None:
        """Count rows that are skipped whole. They appear in every series' report, as `bad_row`."""
        self.bad_rows += number
        self.skip(reason, number, example)

    def add(self, part: "ReadSummary") -> None:
        """Take in the summary of a block, or of another file."""
        self.rows += part.rows
        self.bad_rows += part.bad_rows
        self.units |= part.units
        self.cells += part.cells
        for sentence in part.notes:
            self.note(sentence, part.examples[sentence])
        for reason, number in part.skipped.items():
            self.skip(reason, number, part.examples[reason])

    def sentences(self) -> list[str]:
        """The notes, and then a sentence for each reason for skipping."""
        said = {note: note.removesuffix(".") for note in self.notes} | {
            reason: f"Skipped {number:,} {_PLURAL.sub('', reason, 1) if number == 1 else reason}"
            for reason, number in self.skipped.items()
        }
        return [
            f"{text}, such as {self.examples[key]!r}." if self.examples[key] else f"{text}."
            for key, text in said.items()
        ]


def progress(share: float, name: str = "") -> None:
    """Log how far the work on a file has got, for a terminal to show."""
    PROGRESS.debug("%3.0f%% %.40s", 100 * share, name if name.isprintable() else "")


def listed(names: Iterable[str]) -> str:
    """Names for a sentence, cut short if they are many."""
    quoted = [repr(name[:80]) for name in names]
    more = len(quoted) - _MOST_LISTED
    return ", ".join(quoted[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")

"""Counts of what was left out, by reason, and a log of it that cannot flood."""

import logging
from collections import Counter

from stream_kde.adapters.pipeline.troubles import Troubles
from stream_kde.arrays import ShapeError
from stream_kde.state import StateError

log = logging.getLogger("stream_kde.pipeline")

# These occur on any working broker, so they are logged only for debugging.
_ROUTINE = {
    "own_output": "it is this program's own output",
    "ignored": "its topic is ignored",
    "retained": "a retained message is of unknown age",
    "empty": "the payload is empty",
    "no_readings": "it holds no measurement",
    "not_a_reading": "it is an identifier, a counter of messages or a time; see stream-kde inspect",
    "missing": "the value is missing or marked as bad, which starts a gap",
    "cached": "Zigbee2MQTT only repeats values that it has sent before",
    "duplicate": "it repeats an earlier reading",
    "late": "it came too long after its time to be given its place",
    "stray": "its time is far ahead of those around it",
}
_FAULTS = {
    "malformed": "it is not valid JSON, line protocol or Sparkplug",
    "not_a_number": "the text is not a plain number; see the settings units and decimal_comma",
    "fault_code": "the value looks like a fault code; set missing to none if it is real",
    "private": "it names a secret or a coordinate; the setting include takes it in",
    "before_birth": "the Sparkplug birth that names it was missed; see the setting rebirth",
    "sequence_hole": "a Sparkplug node's messages were missed; see the setting rebirth",
    "data_set": "it is a Sparkplug data set",
    "bad_row": "a row of the file could not be read",
    "too_large": "it is over limits.payload_bytes",
    "too_deep": "it is nested deeper than limits.depth",
    "too_many_fields": "it has more fields than limits.fields",
    "name_too_long": "the series' name is over limits.name_length",
    "too_many_series": "there are limits.series series already",
    "long_array": "a long array needs the setting step or rate",
    "unsupported_senml": "it uses a SenML extension that must be understood",
    "incomplete": "it lacks a field of a joint series",
    "unnamed": "the row names no series or topic",
    "bad_time": "the time is not finite",
    "failed": "the series raised an error",
}
# The reading is kept, but the user should know what was assumed.
NOTES = {
    "zoneless_time": "times without a zone are read as UTC; set timezone if they are local",
    "clock_unset": "the device's clock is not set, so the arrival time is used",
    "clock_unreadable": "the time is no clear date or epoch, so the arrival time is used",
    "clock_ahead": "the device's clock is over a day ahead, so the arrival time is used",
    "clock_stuck": "the device's clock stands still, so the arrival time is used",
    "clock_stepped_back": "the clock stepped back; readings continue from where it was",
    "read_again": "more messages showed what its fields are, so its first ones were read again",
    "no_angle": "it has left the circle that it seemed to lie on, and is no angle from now on",
}
REASONS = _ROUTINE | _FAULTS | NOTES
# The decoder knows which series each of these belongs to, so that series' report shows them too.
IN_REPORTS = ("not_a_number", "incomplete")
_LOGGED = frozenset(10**power for power in range(15))


class Tally:
    """`skipped` counts what was left out, and `notes` what was kept on an assumption."""

    def __init__(self) -> None:
        self.skipped: Counter[str] = Counter()
        self.notes: Counter[str] = Counter()
        self.troubles = Troubles()
        self._events: dict[str, int] = {}

    def count(
        self, reason: str, where: str, number: int = 1, error: Exception | None = None
    ) -> None:
        """Count, and log a reason's 1st, 10th, 100th... occurrence in this process."""
        if reason in NOTES:
            self.notes[reason] += max(number, 1)
        else:
            self.skipped[reason] += number
        self.troubles.note(reason, where, error)
        events = self._events[reason] = self._events.get(reason, 0) + 1
        if events in _LOGGED:
            level = logging.DEBUG if reason in _ROUTINE else logging.WARNING
            action = "" if reason in NOTES else "skipped: "
            text = REASONS.get(reason, reason) + (f": {error}" if error else "")
            # These errors' messages say enough. Any other is a bug, and needs its traceback.
            trace = None if isinstance(error, ShapeError | StateError) else error
            log.log(
                level, "%r: %s%s (%d so far)", where[:200], action, text, events, exc_info=trace
            )

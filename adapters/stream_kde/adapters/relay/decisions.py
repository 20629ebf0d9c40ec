"""Decides which whole messages to pass on, so that every field in them keeps its promises.

A message that no field needs yet is withheld. It is dropped if a newer one with all of its fields
comes before it falls due, and is otherwise sent after all. A message goes at once if a field needs
it, if anything in it other than readings, clocks and counters has changed, or if it cannot be
judged. Messages that are released together go in their order of arrival. No clock is read here, so
replaying a journal gives the same decisions again.
"""

import heapq
import math
from bisect import bisect_left, insort
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any, Protocol
from urllib.parse import unquote
from zlib import crc32

import msgspec

from stream_kde.adapters.names import source_name, source_of, topic_of
from stream_kde.adapters.readings import Delivery, Flow, Relayed
from stream_kde.adapters.relay.field_account import FieldAccount, SavedAccount, Withheld
from stream_kde.adapters.settings import Settings, TopicSettings
from stream_kde.relay import Errors, rule
from stream_kde.state import decode, encode

_EARLY = 0.1  # seconds by which a withheld message is released early, since timers run late
_MOST_UNREAD = 1_000  # topics without readings that are remembered, to be named
_ENOUGH_TO_TELL = 10  # messages
_LAST = "\U0010ffff"  # sorts after any character of a name

_Rest = Sequence[tuple[str, object]]  # a message's fields other than readings, clocks and counters


class Contents(Protocol):
    """What the relay needs to know of a message. The decoder provides it, for its latest."""

    carried: list[tuple[str, Any, float | None]]  # each reading's series, value and own time
    batched: bool
    partly_read: bool
    gone: tuple[str, ...]  # the devices that it reports as offline, as in a last will

    @property
    def rest(self) -> _Rest: ...
    @property
    def revision(self) -> object: ...


class _Topic(msgspec.Struct):
    name: str
    flow: Flow = msgspec.field(default_factory=Flow)
    # By sender, a checksum of each field that is no reading. The values may be private.
    states: dict[str, dict[str, int]] = {}
    forced: dict[str, int] = {}  # messages that went at once whatever their readings, by cause

    @property
    def reason(self) -> str | None:
        """The cause that forces over half of its messages, if there is one."""
        half = max(self.flow.messages_in, _ENOUGH_TO_TELL) / 2
        return next((cause for cause, count in self.forced.items() if count > half), None)

    def note_forced(self, cause: str) -> None:
        if cause in self.forced or len(self.forced) < _ENOUGH_TO_TELL:
            self.forced[cause] = self.forced.get(cause, 0) + 1

    def state_changed(self, sender: str, rest: _Rest) -> bool:
        """Whether the fields other than readings have changed since the sender's last message."""
        states: dict[str, int] = {}
        for key, value in rest:
            states[key] = crc32(ascii(value).encode(), states.get(key, 0))
        before, self.states[sender] = self.states.get(sender, {}), states
        if changes := states.items() ^ before.items():
            self.note_forced(f"its field {min(changes)[0][:60]!r} keeps changing")
        return bool(changes)


class _SavedTopic(msgspec.Struct, array_like=True):
    topic: _Topic
    accounts: dict[str, SavedAccount]
    withheld: list[Withheld]


class Relay:
    """Decides on all topics. `now` is arrival time. The caller sends and clears `going`."""

    def __init__(self, settings: Settings) -> None:
        self.going: list[Delivery] = []
        self.total = Flow()
        self.unsaved: set[str] = set()
        """Topics that have changed. The caller removes those that it has saved."""
        self._settings = settings
        self._topics: dict[str, _Topic] = {}
        self._accounts: dict[str, FieldAccount] = {}
        self._names: list[str] = []  # of the accounts, sorted
        self._timers: list[tuple[float, str]] = []  # a heap
        self._unread = 0  # how many of the topics had no readings

    @staticmethod
    def load_rule() -> None:
        """Have numba load or compile the rule, which would otherwise hold up the first message."""
        field = FieldAccount("", TopicSettings(timezone="UTC"), SavedAccount())
        field.read(0.0, 0.0, 0.0)
        field.sent(0.0)
        rule.errors(field.account)

    @property
    def next_due(self) -> float:
        """When to call `advance`, if no message comes first."""
        return self._timers[0][0] if self._timers else math.inf

    def advance(self, now: float) -> None:
        """Release the withheld messages that have fallen due."""
        due = []
        while self._timers and self._timers[0][0] <= now:
            wake_at, series = heapq.heappop(self._timers)
            if (account := self._accounts.get(series)) and account.wake_at == wake_at:
                account.wake_at = math.inf
                if (withheld := account.withheld) and withheld.release_at <= now:
                    due.append(series)
                elif withheld and withheld.series[0] == series:
                    self._set_timer(withheld)
        for withheld in self._withheld_in(due) if due else ():
            self._release(withheld, now)

    def take(self, message: Delivery, contents: Contents, now: float) -> None:
        """Decide on a message; call `advance` first. It is dropped if its topic is too long."""
        if len(message.topic) > self._settings.limits.name_length:
            return
        topic = self._topics.get(message.topic) or self._new_topic(message.topic, contents)
        for flow in self.total, topic.flow:
            flow.messages_in += 1
            flow.bytes_in += len(message.topic) + len(message.payload or b"")
        if contents.revision:  # the decoder renamed its series, so flush those under the old names
            self._interrupt(self._series_of(topic.name), now)
        if contents.carried:
            self.unsaved.add(topic.name)
        if not (obstacle := self._obstacle(topic, contents)):
            self._judge(topic, message, contents, now)
            return
        topic.note_forced(obstacle)
        # This message goes unjudged, and the receiver may take it for the fields' latest values. So
        # first release what they withhold, and have their next readings sent. Where senders share
        # the topic, that applies only to the fields that the message names.
        named = [series for series, _, _ in contents.carried if series in self._accounts]
        self._interrupt(named + self._under(source_name(topic.name), "/."), now)
        for device in contents.gone:  # its last readings must not arrive after its will
            self._interrupt(self._under(device, "/"), now)
        self._send(message)

    def interrupt(self, now: float) -> None:
        """Messages have stopped. Release all that is withheld, and send each field's next."""
        self._interrupt(self._names, now)

    def relayed(self, series: str) -> Relayed | None:
        """The counts and worst errors for a series' report, or None if it is not relayed."""
        if not (topic := self._topics.get(unquote(topic_of(series)))):
            return None
        account = self._accounts.get(series)
        errors = Errors(*rule.errors(account.account))._asdict() if account else {}
        return Relayed(**msgspec.structs.asdict(topic.flow), reason=topic.reason, errors=errors)

    def worst(self) -> dict[str, float]:
        """Each promise's worst error so far, over all fields."""
        errors = [rule.errors(each.account) for each in self._accounts.values()]
        columns = zip((0.0, 0.0, 0.0, 0.0), *errors, strict=True)
        return dict(zip(Errors._fields, map(max, columns), strict=True))

    def unthinned(self) -> dict[str, str]:
        """The topics that cannot be thinned, and why."""
        return {name: topic.reason for name, topic in self._topics.items() if topic.reason}

    def forget(self, series: str) -> None:
        """Drop a series that was reset, unless it still has a message to send."""
        if (account := self._accounts.get(series)) and not account.withheld:
            del self._accounts[series], self._names[bisect_left(self._names, series)]
        if (name := unquote(topic_of(series))) in self._topics:
            self.unsaved.add(name)
            if not self._series_of(name):
                del self._topics[name]

    def export_topic(self, name: str) -> bytes:
        """A topic's state and withheld messages, for saving. Empty if it has been forgotten."""
        if not (topic := self._topics.get(name)):
            return b""
        names = self._series_of(name)
        accounts = {series: self._accounts[series].saved() for series in names}
        return encode(_SavedTopic(topic, accounts, self._withheld_in(names)))

    def import_topic(self, data: bytes) -> None:
        saved = decode(data, _SavedTopic)
        self._topics[saved.topic.name] = saved.topic
        for series, account in saved.accounts.items():
            self._open_account(series, account)
        for withheld in saved.withheld:
            self._set_timer(withheld)
            for series in withheld.series:
                self._accounts[series].withheld = withheld

    def _obstacle(self, topic: _Topic, contents: Contents) -> str | None:
        """Why a message cannot be judged. If it can, each of its series now has an account."""
        if not contents.carried:
            return "it holds no readings"
        if contents.batched:
            return "its messages are batches, SenML or Sparkplug"
        if contents.partly_read:
            return "part of it cannot be read"
        if contents.revision:
            return "its fields' roles are still being learnt"
        for series, _, _ in contents.carried:
            if series not in self._accounts:
                is_full = len(self._accounts) >= self._settings.limits.series
                if is_full or topic.name not in self._topics:
                    return "there are limits.series fields already"
                self._open_account(series, SavedAccount())
        return None

    def _judge(self, topic: _Topic, message: Delivery, contents: Contents, now: float) -> None:
        accounts, names, readings = self._accounts, [], []
        for series, value, time in contents.carried:
            account = accounts[series]
            names.append(series)
            readings.append((account, value, account.stamp(value, time, now)))
        # This message replaces a withheld one only if it has all its fields, and comes in time.
        for account, _, stamp in readings:
            if (before := account.withheld) and not (
                account.newest <= stamp <= account.due
                and (before.series == names or set(before.series).issubset(names))
            ):
                self._release(before, now)
        rest = contents.rest
        changed = (rest or topic.states) and topic.state_changed(source_of(names[0]), rest)
        if changed:  # release the sender's older messages first, or they would undo the change
            others = set(self._under(source_of(names[0]), "/.")).difference(names)
            for before in self._withheld_in(others):
                self._release(before, now)
        withheld = Withheld(self.total.messages_in, message, names)
        for account, value, stamp in readings:
            account.withheld = withheld
            if (due := now + account.read(value, stamp, now) - _EARLY) < withheld.release_at:
                withheld.release_at = due
        if changed or withheld.release_at <= now:
            self._release(withheld, now)
        elif withheld.release_at < accounts[names[0]].wake_at:
            self._set_timer(withheld)

    def _set_timer(self, withheld: Withheld) -> None:
        """A field has one timer. If that fires too early for a later message, it is set again."""
        self._accounts[withheld.series[0]].wake_at = withheld.release_at
        heapq.heappush(self._timers, (withheld.release_at, withheld.series[0]))

    def _release(self, withheld: Withheld, now: float) -> None:
        for series in withheld.series:
            self._accounts[series].sent(now)
        self.unsaved.add(withheld.message.topic)
        self._send(withheld.message)

    def _send(self, message: Delivery) -> None:
        self.going.append(message)
        topic = self._topics.get(message.topic)
        for flow in self.total, topic.flow if topic else Flow():
            flow.messages_out += 1
            flow.bytes_out += len(message.topic) + len(message.payload or b"")

    def _interrupt(self, names: list[str], now: float) -> None:
        for withheld in self._withheld_in(names):
            self._release(withheld, now)
        for series in names:
            self._accounts[series].interrupt()
            self.unsaved.add(unquote(topic_of(series)))

    def _withheld_in(self, names: Iterable[str]) -> list[Withheld]:
        """The withheld messages that hold readings of these series, in order of arrival."""
        found = (self._accounts[series].withheld for series in names)
        return sorted({id(each): each for each in found if each}.values(), key=attrgetter("number"))

    def _new_topic(self, name: str, contents: Contents) -> _Topic:
        """A record for a new topic. It is not kept once there are too many topics."""
        self._unread += not contents.carried
        has_room = len(self._topics) < self._settings.limits.series + _MOST_UNREAD
        if has_room and (contents.carried or self._unread <= _MOST_UNREAD):
            self._topics[name] = _Topic(name)
        return self._topics.get(name) or _Topic(name)

    def _open_account(self, series: str, saved: SavedAccount) -> None:
        self._accounts[series] = FieldAccount(series, self._settings.for_series(series), saved)
        insort(self._names, series)

    def _series_of(self, topic: str) -> list[str]:
        return self._under(source_name(topic), "/.", "/@")

    def _under(self, source: str, *marks: str) -> list[str]:
        """The series named `source`, or `source` + a mark + anything, such as `pump/.flow`."""
        found = [source] * (source in self._accounts)
        for mark in marks:
            first, stop = (bisect_left(self._names, source + mark + end) for end in ("", _LAST))
            found += self._names[first:stop]
        return found

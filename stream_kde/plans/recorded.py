"""Reads a recorded series again, with the order, holds and outages that an estimator found."""

from collections.abc import Iterable, Iterator
from itertools import chain

from stream_kde.arrays import Floats
from stream_kde.clock.held import Held
from stream_kde.clock.timeline import Timeline
from stream_kde.counters import Differencer
from stream_kde.density.circle import wrapped
from stream_kde.settings import Settings

# Values of shape (m, d) and their times, as an estimator was given them. NaN values are gaps.
Pieces = Iterable[tuple[Floats, Floats]]


def held_in(pieces: Pieces, settings: Settings, *, untimed: bool = False) -> Iterator[Held]:
    """What an estimator with these settings would sum. `untimed` stamps are times of arrival."""
    timeline, differencer = Timeline.new(settings.max_hold, *(settings.bounds or ())), None
    timeline.untimed = untimed
    if circle := settings.circular:
        pieces = ((wrapped(values, *circle), times) for values, times in pieces)
    for piece in chain(pieces, [None]):
        held = timeline.push(*piece, True) if piece else timeline.finish()
        if held and settings.counter:
            differencer = differencer or Differencer.new(held.values.shape[1])
            held = differencer.rates(held)
        if held:
            yield held

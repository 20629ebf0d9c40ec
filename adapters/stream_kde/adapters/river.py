"""An anomaly detector and a drift detector for river."""

import math
from collections.abc import Hashable
from typing import Any

from river import base

from stream_kde import Estimate, StreamKDE
from stream_kde.changes.events import Change
from stream_kde.changes.incidents import Incidents
from stream_kde.changes.rarity import Rarity, rarity_of
from stream_kde.changes.telling import described
from stream_kde.clock.stamps import Time

_LEAST_READINGS = 32
# Scores are refitted once the readings have grown by this share, within these limits.
_GROWTH, _MOST_BETWEEN_FITS, _FITS_IN_A_WINDOW = 0.125, 4096, 8


class DensityDetector(base.AnomalyDetector):
    """Scores a reading by the share of the time spent at values that are more likely than it.

    A valley between two modes scores as high as a tail does. Scores run from 0 to 1, and are 0
    for a feature's first 32 readings. Each feature has its own density and needs no scaling; the
    rarest decides, allowing for their number. A feature may be absent, None or NaN.

    Args:
        window: How much time to remember: seconds, or readings if no times are given.
        time_key: The key of `x` that holds the time. Before river 0.28, a pipeline
            drops the argument `t`.
        joint: Two or three features to estimate together, so that an odd combination shows.

    >>> from stream_kde.simulators import bimodal
    >>> detector = DensityDetector()
    >>> for value in bimodal(5_000, 1.0, seed=1):
    ...     detector.learn_one({"flow": value})
    >>> [round(detector.score_one({"flow": value})) for value in (-2.0, 0.0, 2.0, 9.0)]
    [0, 1, 0, 1]
    """

    def __init__(
        self,
        window: float | None = None,
        time_key: Hashable | None = None,
        joint: tuple[Hashable, ...] | None = None,
    ) -> None:
        StreamKDE(window=window)  # refuses a bad window now
        if joint is not None and (
            isinstance(joint, str) or not 2 <= len({*joint}) == len(joint) <= 3
        ):
            raise ValueError(f"joint must name two or three different features, not {joint!r}")
        self.window = window
        self.time_key = time_key
        self.joint = joint
        self._features: dict[Hashable, _Feature] = {}
        self._untimed = 0

    def learn_one(self, x: dict[Any, Any], t: Time | None = None) -> None:
        """`t` is seconds or a datetime. Without any, readings count as one second apart."""
        if self.time_key is not None:
            t = x.get(self.time_key, t)
            if t is None:
                raise ValueError(f"the reading has no time under {self.time_key!r}")
        if self._features and (t is None) != (self._untimed > 0):
            raise ValueError("give a time with every reading, or with none")
        values = self._values(x)
        if t is None:
            t = self._untimed = self._untimed + 1
        for name, value in values:
            if name not in self._features:
                self._features[name] = _Feature(self.window)
            self._features[name].learn(value, t)

    def score_one(self, x: dict[Any, Any], t: Time | None = None) -> float:
        """The time plays no part in the score."""
        highest, scored = 0.0, 0
        for name, value in self._values(x):
            feature = self._features.get(name)
            if feature and feature.rarity:
                highest, scored = max(highest, feature.rarity.score(value)), scored + 1
        # Allow for their number: the chance that as many independent features all score less.
        return highest**scored if scored else 0.0

    def estimate(self, feature: Hashable) -> Estimate:
        """All that is known of a feature, δ* included. The joint ones go by their tuple."""
        return self._features[feature].estimator.estimate()

    def _values(self, x: dict[Any, Any]) -> list[tuple[Hashable, Any]]:
        joint = self.joint or ()
        values: list[tuple[Hashable, Any]] = []
        for name, value in x.items():
            if name != self.time_key and name not in joint and _is_known(name, value):
                values.append((name, float(value)))
        if joint and all(_is_known(name, x.get(name)) for name in joint):
            values.append((tuple(joint), tuple(float(x[name]) for name in joint)))
        return values


class _Feature:
    def __init__(self, window: float | None) -> None:
        self.estimator = StreamKDE(window=window)
        self.rarity: Rarity | None = None
        self._until_fit = _LEAST_READINGS

    def learn(self, value: Any, t: Time) -> None:
        self.estimator.update(value, t)
        self._until_fit -= 1
        if self._until_fit <= 0:
            estimate = self.estimator.estimate()
            self.rarity = rarity_of(estimate) if estimate.readings >= _LEAST_READINGS else None
            wait = min(_GROWTH * estimate.readings, _MOST_BETWEEN_FITS)
            if (window := estimate.settings.window) and estimate.spacing:
                wait = min(wait, window / estimate.spacing / _FITS_IN_A_WINDOW)
            self._until_fit = max(round(wait), _LEAST_READINGS)


class ChangeDetector(base.DriftDetector):
    """Detects each lasting change of level, spread or shape, and allows for dependence.

    It has nothing to set. After a detection `change` tells its kind and size, with times counted
    in readings. None, NaN and infinite values are passed over.

    >>> from stream_kde.simulators import ornstein_uhlenbeck
    >>> values = ornstein_uhlenbeck(20_000, 0.1, seed=1)
    >>> values[10_000:] += 2
    >>> detector = ChangeDetector()
    >>> for value in values:
    ...     detector.update(value)
    ...     if detector.drift_detected:
    ...         print(detector.change.kind, round(detector.change.time, -3))
    level 10000.0
    """

    def __init__(self) -> None:
        super().__init__()
        self.change: Change | None = None
        self._detector = Incidents.new(timed=False)
        self._readings, self._detected = 0, False

    @property
    def drift_detected(self) -> bool:
        """Whether the last update revealed a change."""
        return self._detected

    def update(self, x: int | float) -> None:
        known = x is not None and math.isfinite(x)
        events = self._detector.update(float(x), float(self._readings)) if known else []
        changes = [each for each in events if isinstance(each, Change) and each.active]
        self._readings += 1
        self._detected = bool(changes)
        if changes:
            self.change = described(changes[-1])


def _is_known(name: Hashable, value: Any) -> bool:
    try:
        return value is not None and not math.isnan(value)
    except TypeError:
        raise TypeError(
            f"feature {name!r} is {value!r}, not a number: discard it, or name it as time_key"
        ) from None

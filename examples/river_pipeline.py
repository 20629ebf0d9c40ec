"""Find a pump that is stuck between its two speeds, with a river pipeline.

    python examples/river_pipeline.py

The faulty value is the signal's mean, so a Gaussian model would call it the most normal of all.
"""

import numpy as np
from river import anomaly, compose

from stream_kde.adapters.river import DensityDetector
from stream_kde.simulators import ornstein_uhlenbeck

STUCK = range(9_000, 9_005)


def pump():
    speeds = np.resize(np.repeat([900.0, 1500.0], 50), 10_000)
    speeds += 20 * ornstein_uhlenbeck(speeds.size, 0.5, seed=1)
    speeds[STUCK] = 1200.0
    for second, speed in enumerate(speeds.tolist()):
        yield {"ts": second, "rpm": speed, "site": "north"}


def main():
    # The filter keeps what it flags out of the density.
    alarm = anomaly.ThresholdFilter(DensityDetector(time_key="ts"), threshold=0.999)
    model = compose.Select("ts", "rpm") | alarm
    for reading in pump():
        score = model.score_one(reading)
        model.learn_one(reading)
        if alarm.classify(score):
            print(f"second {reading['ts']}: {reading['rpm']:.0f} rpm scores {score:.4f}")


if __name__ == "__main__":
    main()

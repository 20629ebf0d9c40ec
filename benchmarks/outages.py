"""How often an outage is taken for a rest, and a rest for an outage, where the truth is known.

    python benchmarks/outages.py [--seed N] [FILE...]

Outages are cut into each series of the recordings: as recorded, and thinned to what a sensor with
a deadband would send. Simulated sensors of the kinds that rest follow, and loggers that sleep.
A case is *flagged* if its doubtful silences keep the answer from being settled.
"""

import argparse
import sys
from collections import Counter, defaultdict
from itertools import chain
from pathlib import Path

import numpy as np

from stream_kde.clock.timeline import Timeline

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import silences
from support.halves import series_in

CUTS = 20  # for each series
SHORTEST, LONGEST = 0.05, 0.3  # of the record
FEWEST = 1000  # readings of a series, as recorded
DEADBANDS = 0, 0.1, 0.3  # standard deviations
RUNS = 20
WRONG = 0.05  # the gap in the cdf that counts as a wrong answer


def weighed(values, times):
    """The values that count, their stamps and holds, and whether that is flagged."""
    timeline = Timeline.new()
    found = timeline.push(values[:, None].copy(), times.copy()), timeline.finish()
    rows = np.hstack([(h.values[:, 0], h.stamps, np.diff(h.clocks)) for h in found if h])
    return *rows, timeline.doubt(-np.inf).share(rows[2].sum()) > 0


def score_weights(values, times, true_holds):
    kept, _, holds, flagged = weighed(values, times)
    both, weights = (
        np.append(kept, values),
        np.append(holds / holds.sum(), -true_holds / true_holds.sum()),
    )
    gap = np.abs(np.bincount(np.unique(both, return_inverse=True)[1], weights).cumsum()).max()
    wrong = gap > WRONG or abs(holds.sum() / true_holds.sum() - 1) > 2 * WRONG
    return Counter(
        cases=1, wrong=int(wrong), unflagged=int(wrong and not flagged), flagged=int(flagged)
    )


def score_cuts(values, times, random):
    """One outage at a time. It is wrong if most of its silence counts as a hold."""
    score, span = Counter(), times[-1] - times[0]
    for share in np.exp(random.uniform(np.log(SHORTEST), np.log(LONGEST), CUTS)):
        start = times[0] + random.uniform(0.02, 0.98 - share) * span
        first, stop = times.searchsorted([start, start + share * span])
        if stop - first < 2:
            continue  # nothing would have been sent meanwhile
        heard = np.r_[:first, stop : times.size]
        _, stamps, holds, flagged = weighed(values[heard], times[heard])
        held = holds[np.isclose(stamps, times[first - 1], rtol=0, atol=1e-5)].sum()
        wrong = held > (times[stop] - times[first - 1]) / 2
        score.update(
            cases=1, wrong=int(wrong), unflagged=int(wrong and not flagged), flagged=int(flagged)
        )
    return score


def recorded(paths, random):
    scores = defaultdict(Counter)
    for _, values, times in chain.from_iterable(map(series_in, paths)):
        if values.size < FEWEST or not np.ptp(values):
            continue
        scores["outages in the recordings"].update(score_cuts(values, times, random))
        # The recording's own outages would blur the truth about rests.
        steps = np.diff(times)
        unbroken = np.append(0, steps.clip(max=4 * np.quantile(steps, 0.9)).cumsum())
        for deadband in DEADBANDS:
            sent = silences.on_change(values, deadband * values.std())
            if sent.size >= 50:
                x, t = values[sent], unbroken[sent]
                scores[f"outages, deadband {deadband} σ"].update(score_cuts(x, t, random))
                holds = np.diff(t, append=t[-1])
                scores[f"no outage, deadband {deadband} σ"].update(score_weights(x, t, holds))
    return dict(sorted(scores.items()))


def simulated(random):
    scores = defaultdict(Counter)
    for name, sensor in silences.SENSORS.items():
        for _ in range(RUNS):
            scores[name].update(score_weights(*sensor(random)))
    return scores


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("files", nargs="*", type=Path)
    given = parser.parse_args()
    random = np.random.default_rng(given.seed)
    print("| case | cases | wrong | wrong and not flagged | flagged |\n|---|---|---|---|---|")
    for name, score in (recorded(given.files, random) | simulated(random)).items():
        counts = (score[key] for key in ("cases", "wrong", "unflagged", "flagged"))
        print("", name, *counts, "", sep=" | ")


if __name__ == "__main__":
    main()

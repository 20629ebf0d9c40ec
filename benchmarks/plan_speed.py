"""`stream-kde plan` and `replay` on folders and fleets, each as a whole process beside a baseline.

python benchmarks/plan_speed.py [EARLIER]

EARLIER is the `stream-kde` of another release, with which to compare `plan building.log`.
"""

import gzip
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from stream_kde.simulators import ornstein_uhlenbeck

OURS = sys.executable, "-m", "stream_kde.adapters"
BUILDING = Path(__file__).parents[1] / "examples/simulated_building.py"
PEER = """
import pathlib, sys, pandas
from KDEpy import FFTKDE
files = sorted(pathlib.Path(sys.argv[1]).iterdir())
read = dict(sep="\\t", decimal=",", encoding="cp1252", index_col=False)
frame = pandas.concat(pandas.read_csv(file, **read) for file in files)
pandas.to_datetime(frame.pop(frame.columns[0]), format="%d.%m.%Y %H:%M")
for values in (frame[name].dropna().to_numpy(float) for name in frame):
    if values.min() < values.max():
        FFTKDE(bw="silverman").fit(values / values.std()).evaluate(1024)
"""


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    output: bytes


class Row(NamedTuple):
    work: str
    ours: Run
    baseline: str
    theirs: Run


def rows(earlier: str | None = None, repeats: int = 3) -> Iterator[Row]:
    """The fastest of each side's runs, which take turns."""

    def beside(ours: Sequence[object], theirs: Sequence[object], cores: int = 2) -> tuple[Run, Run]:
        pairs = [(run(ours), run(theirs, cores)) for _ in range(repeats)]
        return min(pair[0] for pair in pairs), min(pair[1] for pair in pairs)

    with tempfile.TemporaryDirectory() as scratch:
        for days in (62, 365):
            write_days(folder := Path(scratch, f"{days} days"), days)
            ours, peer = beside((*OURS, "plan", folder), (sys.executable, "-c", PEER, folder))
            yield Row(f"plan, {days} daily files", ours, "pandas and FFTKDE", peer)
        write_fleet(Path(scratch, "fleet"), 300, 20_000)
        for command, path in (("plan", "fleet"), ("replay", "fleet.csv")):
            line = (*OURS, command, Path(scratch, path), "--json")
            two, one = beside(line, line, cores=1)
            if two.output != one.output:
                raise RuntimeError(f"{command} gave another output on two cores")
            what = "files" if path == "fleet" else "series in one file"
            yield Row(f"{command}, 300 {what}", two, "one core", one)
        (log := Path(scratch, "building.log")).write_bytes(run((sys.executable, BUILDING)).output)
        before = (earlier,) if earlier else OURS
        ours, theirs = beside((*OURS, "plan", log), (*before, "plan", log), 2 if earlier else 1)
        yield Row(
            "plan building.log", ours, "the earlier release" if earlier else "one core", theirs
        )


def write_days(folder: Path, days: int) -> None:
    """As a solar plant's controller writes them: 25 columns a minute, of which 11 vary."""
    size = 1440 * days
    sun = np.sin(np.arange(size) * 2 * np.pi / 1440).clip(0)
    weather = [ornstein_uhlenbeck(size, 0.003, seed) for seed in range(7)]
    columns = [(20 + 40 * sun + 5 * each).round(1) for each in weather[:4]]
    columns += [100 * (sun + each / 5 > 0.5) for each in weather[4:]]
    columns += [(60 * each // 100).cumsum() for each in columns[4:]] + [columns[4] // 2]
    columns += [np.full(size, value) for value in (888.8, -88.8, 0, 11, 100, 1, 0) * 2]
    frame = pd.DataFrame({f"Sensor {n} [ °C]": each for n, each in enumerate(columns, 1)})
    frame.index = pd.date_range("2017-07-01", periods=size, freq="min", name="Datum & Uhrzeit")
    folder.mkdir()
    for day, part in frame.groupby(frame.index.date):
        text = part.to_csv(sep="\t", decimal=",", date_format="%d.%m.%Y %H:%M")
        (folder / f"{day:%Y%m%d}.csv.gz").write_bytes(gzip.compress(text.encode("cp1252"), 6))


def write_fleet(folder: Path, devices: int, size: int) -> None:
    """A file for each device, and beside the folder one long table of them all."""
    folder.mkdir()
    times = 1_780_000_000 + 30 * np.arange(size)
    with folder.with_suffix(".csv").open("w") as long:
        long.write("sensor,time,level\n")
        for number in range(devices):
            levels = (50 + 4 * ornstein_uhlenbeck(size, 0.01, number)).round(2)
            lines = [f"{t},{x}\n" for t, x in zip(times.tolist(), levels.tolist(), strict=True)]
            (folder / f"tank{number}.csv").write_text("time,level\n" + "".join(lines))
            long.writelines(f"tank{number},{line}" for line in lines)


def run(command: Sequence[object], cores: int = 2) -> Run:
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        check=True,
        # The peer's modules were compiled to bytecode when they were installed, as ours would be.
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""},
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
    )
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Run(seconds, cpu, done.stdout)


def main() -> None:
    for work, ours, baseline, theirs in rows(*sys.argv[1:2]):
        print(
            f"{work}: {ours.seconds:.2f} s ({ours.cpu_seconds:.2f} CPU); {baseline} "
            f"{theirs.seconds:.2f} s ({theirs.cpu_seconds:.2f} CPU); "
            f"{theirs.seconds / ours.seconds:.2f}x",
            flush=True,
        )


if __name__ == "__main__":
    main()

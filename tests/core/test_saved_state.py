"""Saved estimators open, whichever release wrote them, and damaged ones are refused.

When the format gains a version, run this file as a script to add that version's files.
"""

import lzma
import os
import pickle
import struct
import subprocess
import sys

import numpy as np
import pytest
from support import SAVED

from stream_kde import StateError, StreamKDE
from stream_kde.paper import PaperKDE, PaperSettings
from stream_kde.state import VERSION

# No random generator, whose stream a later numpy might change.
STEPS = np.arange(12_000.0)
VALUES = np.sin(STEPS / 11) + np.sin(STEPS / 37.7) + np.sin(STEPS**2) / 4
ESTIMATORS = {
    "young": (lambda: StreamKDE(bounds=(-3, None)), 500),
    "full": (lambda: StreamKDE(n=300, window=1e6, period=1000), 6000),
    "points": (lambda: StreamKDE(at=[0.0]), 6000),
    "paper": (lambda: PaperKDE(PaperSettings(n=100, at=[0.0], time_unit=30.0)), 6000),
}


def fed(name):
    make, size = ESTIMATORS[name]
    kde = make()
    kde.update_many(VALUES[:size], STEPS[:size])
    return kde


@pytest.mark.parametrize("version", range(1, VERSION + 1))
@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_version_opens_and_carries_on(name, version):
    fresh = fed(name)
    old = fresh.from_bytes(lzma.decompress((SAVED / f"{name}-{version}.xz").read_bytes()))
    assert (old.settings, old.readings) == (fresh.settings, fresh.readings)
    for kde in (old, fresh):
        kde.update_many(VALUES[kde.readings :], STEPS[kde.readings :])
    assert old.estimate().pdf([0.0]) == pytest.approx(fresh.estimate().pdf([0.0]), rel=0.05)


def test_the_lanes_of_version_1_keep_their_readings():
    old = StreamKDE.from_bytes(lzma.decompress((SAVED / "full-1.xz").read_bytes()))
    for stop in 6000, 7500:
        old.update_many(VALUES[old.readings : stop], STEPS[old.readings : stop])
        bank = old.estimate()._state.sums.bank
        assert bank.lanes.table.size > 8
        for number, lane in enumerate(bank.lanes.table):
            ticks = lane["origin"] + lane["cadence"] * np.arange(lane["first"], lane["next"])
            knots = bank.lattice.axis(0)
            squares = bank.lanes.total(number)[: knots.size] @ knots**2
            assert squares == pytest.approx(np.sum(VALUES[ticks.astype(int)] ** 2), rel=0.001)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_saving_loses_nothing(name):
    kde = fed(name)
    assert pickle.loads(pickle.dumps(kde)).to_bytes() == kde.to_bytes()


def test_damage_a_newer_version_and_another_kind_are_named():
    data = fed("full").to_bytes()
    for place in np.random.default_rng(0).integers(8, len(data), 50):
        with pytest.raises(StateError, match="damaged"):
            StreamKDE.from_bytes(data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :])
    for wrong, message in [
        (data[:-1], "damaged"),
        (b"", "not saved"),
        (pickle.dumps(VALUES), "not saved"),
        (data[:4] + struct.pack("<I", VERSION + 1) + data[8:], "upgrade"),
        (fed("paper").to_bytes(), "another kind"),
    ]:
        with pytest.raises(StateError, match=message):
            StreamKDE.from_bytes(wrong)


def test_code_compiles_where_no_cache_can_be_written():
    # With only this locator, and no folder for it, numba finds nowhere to write.
    settings = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    script = "from stream_kde.simulators import wong; print(wong(7, 0.1, seed=1).size)"
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | settings) == b"7\n"
    )


if __name__ == "__main__":
    for name in ESTIMATORS:
        (SAVED / f"{name}-{VERSION}.xz").write_bytes(lzma.compress(fed(name).to_bytes()))

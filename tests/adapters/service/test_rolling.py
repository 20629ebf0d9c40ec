"""`record --folder` against Mosquitto."""

import asyncio
import json
import random
import signal
import time

import pytest
from support.brokers import wait_until
from support.fleet import Cable, ServiceProcess, publish

from stream_kde.adapters.files.log import GAP_TOPIC
from stream_kde.adapters.service.rolling import RollingRecorder
from stream_kde.adapters.settings.broker import BrokerSettings
from stream_kde.adapters.storage.store import Store


def payloads(paths):
    lines = [json.loads(line) for path in sorted(paths) for line in path.read_text().splitlines()]
    return [int(line["payload"]) for line in lines if line["topic"] != GAP_TOPIC]


def test_kills_lose_and_double_nothing_even_if_files_are_taken_away(mosquitto, tmp_path):
    folder, taken, chance = tmp_path / "logs", tmp_path / "taken", random.Random(0)
    taken.mkdir()

    def take():
        for path in folder.glob("[!_.]*"):
            path.rename(taken / path.name)
        return payloads(taken.iterdir())

    with Cable(mosquitto) as cable:
        recorder = ServiceProcess(tmp_path, cable.url)
        recorder.arguments = f"record --broker {cable.url} --topic a --roll 0.02".split()
        recorder.arguments += ["--folder", folder]
        with recorder:
            for turn in range(8):
                wait_until(lambda turn=turn: recorder.log.read_text().count("Listening") > turn)
                publish(mosquitto, [("a", b"%d" % (20 * turn + n)) for n in range(10)])
                time.sleep(chance.uniform(0, 0.05))
                cable.deaf = True  # so the broker will send these again
                publish(mosquitto, [("a", b"%d" % (20 * turn + n)) for n in range(10, 20)])
                time.sleep(chance.uniform(0, 0.05))
                recorder.stop(signal.SIGKILL)
                cable.cut()
                cable.deaf = False
                take()
                recorder.start()
            publish(mosquitto, [("a", b"160")])
            wait_until(lambda: 160 in take())
            assert recorder.stop() == 0
    assert take() == list(range(161))
    assert [path.name for path in folder.iterdir()] == ["_state"]
    assert not any(path.stat().st_mode & 0o077 for path in taken.iterdir())


@pytest.mark.parametrize("committed", [False, True])
def test_a_crash_in_the_middle_of_a_roll_shows_its_file_once(
    committed, mosquitto, tmp_path, monkeypatch
):
    broker, write = BrokerSettings(url=mosquitto.url, topics=("a",)), Store.write

    def record():
        asyncio.run(RollingRecorder(tmp_path, 60).run(broker, duration=0))

    def crash(store, rows):
        names_a_file = b".jsonl" in rows[0].data
        if committed or not names_a_file:
            write(store, rows)
        if names_a_file:
            raise LookupError

    record()
    publish(mosquitto, [("a", b"1"), ("a", b"2")])
    monkeypatch.setattr(Store, "write", crash)
    with pytest.raises(LookupError):
        record()
    monkeypatch.undo()
    assert payloads(tmp_path.glob("[!_]*")) == []
    record()
    assert payloads(tmp_path.glob("*.jsonl")) == [1, 2]

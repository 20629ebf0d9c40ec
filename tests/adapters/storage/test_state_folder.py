"""The journal and the checkpoint. A copy of a folder in use stands for what a crash leaves."""

import asyncio
import csv
import json
import shutil
import sqlite3
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import Mock

import pytest
from click.testing import CliRunner
from support import SAVED
from support.fleet import START, comparable, stream, undisturbed
from support.ordeals import save_fleet

from stream_kde.adapters.cli import main
from stream_kde.adapters.readings import Delivery
from stream_kde.adapters.service.inbox import Inbox
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.broker import BrokerSettings
from stream_kde.adapters.settings.service import ServiceSettings
from stream_kde.adapters.storage import journal
from stream_kde.adapters.storage.checkpointer import Checkpointer
from stream_kde.adapters.storage.folder import state_folder
from stream_kde.adapters.storage.recovery import saved_reports
from stream_kde.adapters.storage.store import FILE_NAME, VERSION, StoreError

DEFAULTS = Settings()
MESSAGES = stream(3, 60)


class Run:
    """The service's bookkeeping, stepped by hand."""

    def __init__(self, checkpointer):
        self.checkpointer, self.applier = checkpointer, checkpointer.applier
        self.inbox = Inbox(checkpointer.journal, checkpointer.recovery.end)
        for record in checkpointer.recovery.records():
            self.applier.apply(record)

    def take(self, messages, time=2 * START):
        for topic, payload in messages:
            assert self.inbox.put_messages([Delivery(topic, payload)], time)
        for record in iter(self.inbox.pop, None):
            self.applier.apply(record)
        self.applier.news()

    async def checkpoint(self):
        self.checkpointer.journal.start_file(self.inbox.position)
        await self.checkpointer.checkpoint(list)


@contextmanager
def running(folder, settings=DEFAULTS):
    with closing(Checkpointer(folder, settings)) as checkpointer:
        yield Run(checkpointer)


def saved(folder):
    return comparable(report.to_json() for report in saved_reports(folder, ["#"]))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "lock"}


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture
async def folder(tmp_path):
    """Two thirds of MESSAGES in the checkpoint, and the rest in the journal."""
    with running(tmp_path / "state") as run:
        run.take(MESSAGES[:120])
        await run.checkpoint()
        run.take(MESSAGES[120:])
    return tmp_path / "state"


async def test_a_crash_at_any_step_of_a_checkpoint_counts_each_reading_once(tmp_path, monkeypatch):
    monkeypatch.setattr("stream_kde.adapters.storage.checkpointer._TRANSACTION_ROWS", 1)
    # With no times of their own, these readings could not be recognised if replayed twice.
    messages = [(f"plant/{number % 4}", b"%d" % number) for number in range(100)]
    taken, crashes = 20, []
    with running(tmp_path / "live") as run:
        write = run.checkpointer.write

        async def write_between_crashes():
            nonlocal taken
            if not run.checkpointer.pending:
                return
            await write()
            run.take(messages[taken : taken + 5], START + taken)
            taken += 5
            crashes.append((shutil.copytree(tmp_path / "live", tmp_path / str(taken)), taken))

        run.checkpointer.write = write_between_crashes
        run.take(messages[:taken], START)
        await run.checkpoint()
        await run.checkpoint()
    assert len(crashes) == 10
    for copy, count in crashes:
        assert sum(report["readings"] for report in saved(copy).values()) == count


async def test_a_checkpoint_trims_the_journal_and_writes_only_what_changed(folder):
    with running(folder) as run:
        run.take([])
        await run.checkpoint()
        before = run.checkpointer.store.positions()
        run.take([("plant/1", b"5")])
        await run.checkpoint()
        after = run.checkpointer.store.positions()
        assert run.checkpointer.journal.size == 0
    assert [name for name in after if after[name] != before[name]] == ["plant/1"]
    assert [path.stat().st_size for path in journal.files(folder).values()] == [0]


@pytest.mark.parametrize("missing", [1, 30, 65])
def test_a_torn_tail_costs_only_its_own_record(folder, missing):
    (path,) = journal.files(folder).values()
    path.write_bytes(path.read_bytes()[:-missing])
    assert saved(folder) == undisturbed(MESSAGES[:-1])
    with running(folder) as run:
        run.take(MESSAGES[-1:])
    assert saved(folder) == undisturbed(MESSAGES)


def test_damage_inside_the_journal_costs_one_record_and_is_logged(folder, caplog):
    (path,) = journal.files(folder).values()
    path.write_bytes(path.read_bytes().replace(MESSAGES[150][1], bytes(len(MESSAGES[150][1]))))
    assert saved(folder) == undisturbed(MESSAGES[:150] + MESSAGES[151:])
    assert "damaged bytes" in caplog.text


def _execute(statement):
    def spoil(path):
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(statement)

    return spoil


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda path: path.write_bytes(b"not a database" * 999), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:20_000]), "damaged"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (Path.unlink, "no saved state"),
        (_execute("UPDATE saved SET data = zeroblob(9) WHERE name = 'plant/1'"), "plant/1"),
        (_execute("UPDATE saved SET position = 3 WHERE name = 'plant/1'"), "checksum"),
        (_execute("DELETE FROM saved WHERE name = 'plant/2'"), "lost 'plant/2'"),
        (_execute("DELETE FROM saved WHERE kind = 'service'"), "older than the journal"),
        (_execute("PRAGMA user_version = 4"), "upgrade"),
    ],
)
def test_an_unfit_checkpoint_is_refused_and_left_alone(folder, spoil, complaint):
    spoil(folder / FILE_NAME)
    before = contents(folder)
    with pytest.raises(StoreError, match=complaint):
        Checkpointer(folder, DEFAULTS)
    assert contents(folder) == before


def test_two_services_cannot_share_a_folder(folder):
    with running(folder), pytest.raises(StoreError, match="in use"):
        Checkpointer(folder, DEFAULTS)


def test_default_folders_differ_by_broker_and_by_topics_only():
    def default(url, *topics):
        return state_folder(Settings(broker=BrokerSettings(url=url, topics=topics)))

    runs = [("a", "x/#"), ("a", "x/+"), ("a:1884", "x/#"), ("b", "x/#"), ("a", "x/#", "../y")]
    assert len({default(*run) for run in runs}) == len(runs)
    assert len({default(*run).parent for run in runs}) == 1
    assert default("a", "x", "y") == default("mqtt://a:1883", "y", "x")


async def test_an_idle_series_leaves_memory_and_comes_back_whole(tmp_path):
    with running(tmp_path, Settings(service=ServiceSettings(idle=1e-6))) as run:
        run.take(MESSAGES[:90])
        await asyncio.sleep(0.02)
        await run.checkpointer.evict()
        assert not run.applier.pipeline.resident
        run.take(MESSAGES[90:])
        reports = comparable(report.to_json() for report in run.applier.pipeline.reports())
    assert reports == saved(tmp_path) == undisturbed(MESSAGES)


def test_reset_forgets_one_series_in_both_checkpoint_and_journal(folder):
    assert "no series 'plant/9'" in command("reset", "--state", folder, "plant/9").output
    assert command("reset", "--state", folder, "plant/1").exit_code == 0
    others = [message for message in MESSAGES if message[0] != "plant/1"]
    assert saved(folder) == undisturbed(others)
    with running(folder) as run:
        run.take([MESSAGES[1]])
    assert saved(folder) == undisturbed([*others, MESSAGES[1]])


async def test_a_reset_forgets_a_unit_and_a_restart_does_not(tmp_path):
    def send(run, unit):
        run.take([(topic, b'{"value": 1, "unit": "%s"}' % unit) for topic in ("a", "b")])

    with running(tmp_path) as run:
        send(run, b"W")
        await run.checkpoint()
        send(run, b"W")
    command("reset", "--state", tmp_path, "a")
    with running(tmp_path) as run:
        send(run, b"kW")
        assert [run.applier.pipeline.report(name).unit for name in "ab"] == ["kW", "W"]


def test_a_topic_stands_for_its_fields_and_a_filter_resets_only_with_consent(tmp_path):
    with running(tmp_path) as run:
        run.take([(topic, b'{"value": 1, "flow": 2}') for topic in ("a/1", "a/2", "b/1")])

    def shown(*patterns):
        return sorted(
            comparable(
                command("show", "--state", tmp_path, "--json", *patterns).stdout.splitlines()
            )
        )

    assert shown("a/1") == ["a/1", "a/1/.flow"]
    assert shown("+/1/.flow") == ["a/1/.flow", "b/1/.flow"]
    assert "Forget 4 series" in command("reset", "--state", tmp_path, "a/+").output
    assert command("reset", "--state", tmp_path, "--yes", "a/+", "c/#").exit_code == 1
    assert len(shown()) == 6
    command("reset", "--state", tmp_path, "--yes", "a/+", "b/1")
    assert shown() == ["b/1/.flow"]


@pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX modes")
async def test_other_users_cannot_read_the_state_even_in_an_open_folder(tmp_path):
    tmp_path.chmod(0o755)
    with running(tmp_path) as run:
        run.take(MESSAGES)
        await run.checkpoint()
        run.take(MESSAGES)
        filled = [path for path in tmp_path.iterdir() if path.stat().st_size]
        assert {path.stat().st_mode & 0o777 for path in filled} == {0o600}


def test_show_prints_saved_series_while_the_service_runs(folder):
    with running(folder):
        lines = command("show", "--state", folder, "--json").stdout.splitlines()
        plain = command("show", "--state", folder, "plant/2").stdout
    assert comparable(lines) == undisturbed(MESSAGES)
    assert "plant/2" in plain
    assert "60 readings" in plain
    assert "plant/1" not in plain
    assert "no saved state" in command("show", "--state", folder / "nowhere").output


@pytest.mark.parametrize("version", [1, 2, 3])
async def test_a_folder_of_every_version_loads(tmp_path, version):
    """It holds 0 to 39 on plant/0, a second apart: 30 in the checkpoint and 10 in the journal."""
    folder = shutil.copytree(SAVED / f"folder-{version}", tmp_path / "state")
    report = json.loads(command("show", "--state", folder, "--json", "plant/0").stdout)
    assert (report["series"], report["readings"]) == ("plant/0", 40)
    assert report["quantiles"]["0.5"] == pytest.approx(19.5, abs=1.5)
    with running(folder) as run:
        await run.checkpoint()
    assert saved(folder)["plant/0"]["quantiles"] == report["quantiles"]


def minutes(first, last):
    """A reading a minute on plant/hours."""
    return [
        ("plant/hours", b'{"ts": %d, "value": %d}' % (START + 60 * minute, minute % 7))
        for minute in range(first, last)
    ]


def readings_in_history(folder):
    rows = csv.DictReader(command("history", "--state", folder, "plant/hours").stdout.splitlines())
    return [int(row["readings"]) for row in rows]


async def test_the_history_file_of_version_2_moves_into_the_database(tmp_path):
    """It holds minutes(0, 3000), filed ahead of a checkpoint that has the first 1,500."""
    folder = shutil.copytree(SAVED / "folder-2-history", tmp_path / "state")
    with running(tmp_path / "new") as run:
        run.take(minutes(0, 3000))
    assert readings_in_history(folder) == readings_in_history(tmp_path / "new")
    for each in folder, tmp_path / "new":
        with running(each) as run:
            run.take(minutes(3000, 4500))
            await run.checkpoint()
    assert not (folder / "history.sqlite").exists()
    assert readings_in_history(folder) == readings_in_history(tmp_path / "new")


async def test_history_outlives_a_failed_write_and_a_run_without_it(tmp_path, monkeypatch):
    with running(tmp_path) as run:
        run.take(minutes(0, 2000))
        with monkeypatch.context() as patch:
            patch.setattr(run.checkpointer.journal, "sync", Mock(side_effect=OSError))
            with pytest.raises(OSError):  # noqa: PT011
                await run.checkpoint()
        await run.checkpoint()
    before = readings_in_history(tmp_path)
    assert sum(before) == 2000
    with running(tmp_path, DEFAULTS.overridden(history=False)) as run:
        run.take(minutes(2000, 5000))
        await run.checkpoint()
    assert readings_in_history(tmp_path) == before
    with running(tmp_path) as run:
        run.take(minutes(5000, 6000))
    after = readings_in_history(tmp_path)
    assert after[: len(before)] == before
    assert 3000 <= sum(after) < 6000


async def test_a_series_that_is_reset_leaves_the_database(folder):
    with running(folder) as run:
        run.applier.forget("plant/1")
        run.checkpointer.note_reset("plant/1")
        await run.checkpoint()
        assert run.checkpointer.store.read("sums", "plant/1") is None
    assert list(saved(folder)) == ["plant/0", "plant/2"]


async def test_the_database_shrinks_after_a_reset(tmp_path):
    save_fleet(tmp_path, 100)
    full = (tmp_path / FILE_NAME).stat().st_size
    with running(tmp_path) as run:
        for number in range(1, 100):
            run.checkpointer.note_reset(f"plant/{number}")
        await run.checkpointer.write()
        assert sum(map(len, contents(tmp_path).values())) < full / 10


async def write_sample():
    """For each release: PYTHONPATH=tests python tests/adapters/storage/test_state_folder.py"""
    shutil.rmtree(folder := SAVED / f"folder-{VERSION}", ignore_errors=True)
    messages = [("plant/0", b'{"ts": %d, "value": %d}' % (START + n, n)) for n in range(40)]
    with running(folder) as run:
        run.take(messages[:30])
        await run.checkpoint()
        run.take(messages[30:])
    (folder / "lock").unlink(missing_ok=True)


if __name__ == "__main__":
    asyncio.run(write_sample())

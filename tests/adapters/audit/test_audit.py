import asyncio
import csv
import gzip
import io
import json
import tracemalloc

import numpy as np
import pytest
from click.testing import CliRunner
from support.paced import START, room

from stream_kde import StreamKDE
from stream_kde.adapters.aio import watch
from stream_kde.adapters.audit.tracks import Track
from stream_kde.adapters.cli import main
from stream_kde.adapters.files.log import log_line
from stream_kde.adapters.files.spool import Spool
from stream_kde.adapters.readings import Message
from stream_kde.plans.advice import Plan
from stream_kde.plans.thinning import try_plan_on

TIMES, FIELDS = room(6, 120)
FIELDS |= {"energy": TIMES / 1_000, "setpoint": 20 + 0 * TIMES}
MESSAGES = [
    Message("home/room", json.dumps({k: x[row] for k, x in FIELDS.items()}).encode(), START + time)
    for row, time in enumerate(TIMES.tolist())
]


def write(path, part=slice(None), **columns):
    path.parent.mkdir(exist_ok=True)
    rows, header = np.column_stack([START + TIMES, *columns.values()])[part], ["time", *columns]
    np.savetxt(path, rows, "%.3f", ",", header=",".join(header), comments="", encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write(tmp_path_factory.mktemp("audit") / "room.csv", **FIELDS)


def plan(*arguments):
    return CliRunner().invoke(main, ["plan", *map(str, arguments)])


def sheet(*arguments):
    result = plan(*arguments, "--csv")
    assert result.exit_code == 0, result.output
    rows = csv.DictReader(io.StringIO(result.stdout_bytes.decode("utf-8-sig")))
    return {(row["row"], row["series"]): row for row in rows}


def test_there_is_a_row_for_each_series_and_device_and_a_total(table):
    rows = sheet(table)
    device, limit = rows["device", "room"], rows["series", "room/.humidity"]
    assert [kind for kind, _ in rows] == ["series"] * 4 + ["device", "total"]
    assert device["limited_by"] == "room/.humidity"
    assert (device["interval"], device["kept"]) == (limit["interval"], limit["kept"])
    kinds = [rows["series", f"room/.{name}"]["kind"] for name in ("energy", "setpoint")]
    assert kinds == ["counter", "constant"]
    for row in filter(lambda row: row["saving"], rows.values()):
        assert float(row["saving"]) == pytest.approx(int(row["readings"]) / int(row["kept"]))
    total = rows["total", "total"]
    assert (int(total["readings"]), int(total["bytes"])) == (TIMES.size, table.stat().st_size)
    assert int(total["bytes_kept"]) == round(table.stat().st_size / float(total["saving"]))


def test_every_form_agrees_with_replay(table):
    replayed = CliRunner().invoke(main, ["replay", str(table), "--json"]).stdout.splitlines()
    planned, rows, text = (
        plan(table, "--json").stdout.splitlines(),
        sheet(table),
        plan(table).stdout,
    )
    for report, each in zip(map(json.loads, replayed), map(json.loads, planned), strict=True):
        assert (each["advice"], each["saving"]) == (report["advice"], report["saving"])
        assert int(rows["series", each["series"]]["kept"]) == report["advice"]["kept"]
        assert not each["interval"] or each["trial"]["kept"] == report["advice"]["kept"]
    assert "set by humidity" in text
    assert f"{TIMES.size:,} messages would be {int(rows['total', 'total']['kept']):,}, and" in text


def test_a_log_and_the_saved_state_give_the_same_audit(tmp_path):
    async def serve():
        async def source():
            for message in MESSAGES:
                yield message

        async with watch(source(), state=tmp_path / "state") as reports:
            return [report async for report in reports]

    asyncio.run(serve())
    (log := tmp_path / "home.log").write_bytes(b"".join(map(log_line, MESSAGES)))
    rows = sheet("--state", tmp_path / "state")
    assert rows == sheet(log)
    size = sum(len(message.topic) + len(message.payload) for message in MESSAGES)
    assert int(rows["total", "total"]["bytes"]) == pytest.approx(size, rel=0.02)
    assert "saved with no period" in plan("--state", tmp_path / "state", "--period", "1h").stdout
    assert json.loads(
        plan("--state", tmp_path / "state", "--n", 500, "--json").stdout.split("\n")[0]
    )


def test_a_folder_is_read_whole_and_files_of_one_name_stay_apart(tmp_path):
    for site in ("north", "south", ".old"):
        write(tmp_path / site / "room.csv", level=FIELDS["temperature"])
    rows = sheet(tmp_path)
    assert [name for kind, name in rows if kind == "device"] == [
        f"{tmp_path / site}/room.csv: room" for site in ("north", "south")
    ]
    assert int(rows["total", "total"]["readings"]) == 2 * TIMES.size
    (tmp_path / "README.txt").write_text("What these are.\n")
    assert ((result := plan(tmp_path)).exit_code, "Left out" in result.stderr) == (3, True)
    assert plan(tmp_path / "README.txt").exit_code == 1


DAYS = np.split(np.arange(TIMES.size), 6)


@pytest.mark.parametrize(
    "names",
    [
        [f"room_2020-09-{day}.csv" for day in range(13, 19)],
        [f"2020091{day}/room.csv" for day in range(3, 9)],
        [f"room {day}.csv" for day in ("29 Sep", "30 Sep", "1 Oct", "2 Oct", "3 Oct", "4 Oct")],
        [f"2020-09-20/room{part}.csv" for part in range(8, 14)],
    ],
    ids=lambda names: names[0],
)
def test_a_logger_s_files_are_one_recording(tmp_path, names):
    whole = sheet(write(tmp_path / ".whole" / "room.csv", level=FIELDS["temperature"]))
    for name, rows in zip(names, DAYS, strict=True):
        write(tmp_path / name, rows, level=FIELDS["temperature"])
    found = sheet(tmp_path)
    assert list(found) == list(whole)
    assert found["series", "room/.level"] == whole["series", "room/.level"]


@pytest.mark.parametrize("days", [(0, 0), (0, 2)], ids=["together", "apart"])
def test_numbered_devices_stay_apart(tmp_path, days):
    for number, day in enumerate(days):
        write(tmp_path / f"pump{number}.csv", DAYS[day], level=FIELDS["temperature"])
    assert [name for kind, name in sheet(tmp_path) if kind == "device"] == ["pump0", "pump1"]


def test_two_devices_that_ever_ran_together_are_not_mixed(tmp_path):
    for day, device in ((0, 1), (1, 1), (2, 1), (3, 1), (3, 2)):
        write(tmp_path / f"2020-09-1{day}_{device}.csv", DAYS[day], level=FIELDS["temperature"])
    assert int(sheet(tmp_path)["total", "total"]["readings"]) == 5 * DAYS[0].size


def test_a_rolled_log_is_one_recording(tmp_path):
    lines = list(map(log_line, MESSAGES[:1_500]))
    (whole := tmp_path / ".whole.log").write_bytes(b"".join(lines))
    (tmp_path / "mqtt.log.2.gz").write_bytes(gzip.compress(b"".join(lines[:700])))
    (tmp_path / "mqtt.log.1").write_bytes(b"".join(lines[700:1_400]))
    (tmp_path / "mqtt.log").write_bytes(b"".join(lines[1_400:]))
    assert sheet(tmp_path) == sheet(whole)


def test_messages_are_counted_however_the_fields_are_packed(tmp_path):
    rows = [{"time": START + 120 * row, "a": row % 7, "b": row % 5} for row in range(200)]
    apart = [{key: row[key] for key in ("time", field)} for row in rows for field in "ab"]
    batches = [rows[start : start + 10] for start in range(0, 200, 10)]
    for payloads, last in ((apart, lambda x: x), (batches, lambda x: x[-1])):
        sent = [Message("t", json.dumps(x).encode(), last(x)["time"]) for x in payloads]
        (log := tmp_path / "a.log").write_bytes(b"".join(map(log_line, sent)))
        total, size = sheet(log)["total", "total"], sum(1 + len(each.payload) for each in sent)
        assert (int(total["readings"]), int(total["bytes"])) == (len(sent), size)


@pytest.mark.parametrize(
    ("name", "shown"), [("=1+1", "'=1+1"), ("007", "'007"), ("1-2", "'1-2"), ("küche 1", "küche 1")]
)
def test_names_stay_text_in_a_spreadsheet(tmp_path, name, shown):
    rows = sheet(write(tmp_path / "a.csv", value=FIELDS["temperature"]), "--name", name)
    assert list(rows)[:2] == [("series", shown), ("device", shown)]


def test_a_tolerance_adds_the_deadband_of_the_fields_that_it_names(table):
    rows = sheet(table, "--tolerance", 0.2, "--tolerance", "hum*=2")
    warm, damp = rows["series", "room/.temperature"], rows["series", "room/.humidity"]
    assert (warm["deadband"], damp["deadband"]) == ("0.2", "2")
    # The day alone takes the temperature up and down by 3 degrees.
    assert 6 * 20 < int(warm["deadband_messages"]) < 6 * 40
    assert f" {warm['deadband_messages']}\n" in plan(table, "--tolerance", 0.2).stdout
    assert "no such field" in plan(table, "--tolerance", "wind=1").stderr


def test_a_period_gives_its_own_plan_and_trial(table):
    flags = "--value", "temperature", "--period", "1d", "--error", 0.02, "--json"
    found, kde = json.loads(plan(table, *flags).stdout), StreamKDE(period="1d", error=0.02)
    kde.update_many(FIELDS["temperature"], START + TIMES)
    assert found["interval"] == pytest.approx(kde.estimate().period_plan.interval)
    assert (found["question"], found["trial"]["held"] >= 0.8) == ("period", True)


@pytest.mark.parametrize("question", [("--n", 20), ("--error", 0.3)])
def test_a_budget_and_an_accuracy_are_still_planned(table, question):
    text = plan(table, "--value", "humidity", *question).stdout
    assert (text.count("Take "), text.count("leave alarms")) == (1, 1)


@pytest.mark.parametrize(
    "flags",
    [
        ("--n", 9, "--period", 9),
        ("--error", 5),
        ("--period", -1),
        ("--csv", "--n", 9),
        ("--tolerance", 0),
    ],
)
def test_a_muddled_question_is_refused(table, flags):
    assert plan(table, *flags).exit_code == 2
    assert "give a FILE" in plan().stderr


def test_a_trial_s_memory_does_not_grow_with_the_recording():
    def peak(pieces):
        answer = Plan(question="period", reason="", interval=500.0, duration=1e5, error=0.05)
        tracemalloc.start()
        with Spool() as spool:
            track, kde = Track(spool), StreamKDE()
            for start in range(0, 20_000 * pieces, 20_000):
                times = start + np.arange(20_000.0)
                track.update_many(np.sin(times / 3_000), times, nan_is_gap=True)
            assert try_plan_on(lambda: track.held(kde), answer, kde.settings).held == 1
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(6)  # loads the compiled code
    assert peak(60) < 1.2 * peak(6)

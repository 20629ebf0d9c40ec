import asyncio
import csv
import gzip
import io
import json
import shlex
import tracemalloc
from itertools import cycle

import numpy as np
import pytest
from click.testing import CliRunner
from support import halves
from support.paced import START, room

from stream_kde import StreamKDE
from stream_kde.adapters.aio import watch
from stream_kde.adapters.audit import bench
from stream_kde.adapters.audit.bench import Way
from stream_kde.adapters.audit.recommending import Decision
from stream_kde.adapters.audit.sheet import as_text
from stream_kde.adapters.audit.totals import Device
from stream_kde.adapters.audit.tracks import Track
from stream_kde.adapters.cli import main
from stream_kde.adapters.files.log import log_line
from stream_kde.adapters.files.spool import Spool
from stream_kde.adapters.readings import Message
from stream_kde.plans import thinning
from stream_kde.plans.advice import ROUND_INTERVALS, Advice, Plan
from stream_kde.plans.thinning import held_in
from stream_kde.relay import thin
from stream_kde.settings import Settings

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
        advised = rows["series", each["series"]]["advised_interval"]
        assert float(advised or 0) == pytest.approx(report["advice"]["interval"] or 0)
        assert not each["interval"] or each["trial"]["kept"] == report["advice"]["kept"]
    assert "limited by humidity" in text
    after = int(rows["total", "total"]["messages_after"])
    assert f"{TIMES.size:,} messages would be {after:,}, and" in text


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
    for key, row in sheet(log).items():
        for column in "interval", "readings", "bytes", "advised_interval", "reason":
            assert rows[key][column] == row[column]
        assert int(rows[key]["kept"]) == pytest.approx(int(row["kept"]), abs=1)
    assert "only the interval" in plan("--state", tmp_path / "state").stdout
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
    assert "temperature ±2, humidity ±2" in plan(table, "--tolerance", 2).stdout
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
        ("--csv", "--for", "relay"),
        ("--for", "tasmota", "--way", "relay"),
        ("--overhead", 40),
    ],
)
def test_a_muddled_question_is_refused(table, flags):
    assert plan(table, *flags).exit_code == 2
    assert "give a FILE" in plan().stderr


def test_an_audit_s_memory_does_not_grow_with_the_recording(monkeypatch):
    monkeypatch.setattr(bench, "_TABLE_CELLS", 20_000)
    monkeypatch.setattr(thinning, "_MOST_READINGS", 20_000)

    def peak(pieces):
        tracemalloc.start()
        with Spool() as spool:
            track = Track(kde := StreamKDE(), spool)
            for start in range(0, 20_000 * pieces, 20_000):
                times = start + np.arange(20_000.0)
                kde.update_many(np.sin(times / 300), times)
            answer = Plan(question="period", reason="", interval=20.0, duration=1e4, error=0.05)
            assert thinning.try_plan_on(track, answer, kde.settings).held == 1
            field = bench.Field(Advice(reason="", mean_spacing=1.0), 1.0, {}, track)
            interval, way = bench.Bench({"": field}, 1e4, 1, 1, spool).interval([20.0])
            assert (interval, way.kept) == (20, 1_000 * pieces)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(4)  # loads the compiled code
    assert peak(40) < 1.2 * peak(4)


def test_every_figure_of_the_real_recordings_is_that_of_really_thinning_them(shared, tmp_path):
    solar = tmp_path / "solar.csv"
    days = [gzip.decompress(path.read_bytes()) for path in sorted((shared / "solar").iterdir())]
    solar.write_bytes(days[0] + b"".join(day.partition(b"\n")[2] for day in days[1:]))
    checked = 0
    for path in solar, *sorted((shared / "recordings").glob("[a-z]*")):
        rows = sheet(path)
        assert all(float(row["total_error"] or 0) <= 0.05 for row in rows.values())
        for name, values, times in halves.series_in(path):
            row = rows.get(("series", as_text(name)), {})
            # The plain code knows no directions, empty cells, shared stamps or clocks set back.
            plain = (
                values.size == int(rows["total", "total"]["readings"]) and np.diff(times).min() > 0
            )
            if plain and row.get("deadband") and not name.endswith("WDIR"):
                check_against_thinning(row, values, times)
                checked += 1
    assert checked >= 35


def check_against_thinning(row, values, times):
    holds = [np.diff(held.clocks) for held in held_in(values, times, Settings())]
    ends, following = times + np.concatenate(holds), np.append(times[1:], np.inf)
    ends = np.where(following - ends < 1e-5, following, ends)
    period, interval, tolerance, heartbeat = (
        float(row[key]) for key in ("period", "interval", "deadband", "heartbeat")
    )
    gaps = np.flatnonzero(ends < following) + 1
    with_gaps = np.insert(values, gaps, np.nan), np.insert(times, gaps, ends[gaps - 1])
    relayed = thin(*with_gaps, period=period, heartbeat=heartbeat)[~np.isnan(with_gaps[0])]
    sent = {
        "deadband_": halves.naive_deadband(times, values, ends, tolerance, heartbeat),
        "relay_": (relayed, times[relayed]),
    }
    if float(row["saving"]) > 1:
        sent[""] = halves.naive_timer(times, ends, interval)
        assert interval in ROUND_INTERVALS
    for way, (rows, moments) in sent.items():
        lost = halves.naive_losses(times, values, ends, rows, moments, period)
        kept = int(row[f"{way}messages" if way else "kept"])
        assert kept == min(moments.size, values.size), (row["series"], way)
        for key in "total_error", "peak_error", "periods_held":
            assert float(row[way + key]) == pytest.approx(lost[key], abs=1e-4), (row["series"], way)


@pytest.fixture(scope="module")
def kitchen(tmp_path_factory):
    """A fridge that cycles all day, and a kettle that boils a few times."""
    random, times = np.random.default_rng(5), np.arange(0.0, 5 * 86_400, 10)
    boiling = np.convolve(random.random(times.size) < 0.0007, np.ones(15), "same").clip(max=1)
    power = 3 + 80 * (times % 3_100 < 900) + 2_000 * boiling + random.integers(0, 2, times.size)
    path, rows = (
        tmp_path_factory.mktemp("audit") / "kitchen.csv",
        zip(START + times, power, strict=True),
    )
    path.write_text("time,Power\n" + "".join(f"{t:.0f},{x:.0f}\n" for t, x in rows))
    return path


def test_no_interval_is_offered_that_loses_a_day_s_energy(kitchen):
    # An error of a fifth lets the advice go much slower than a total of 5% allows.
    row = sheet(kitchen, "--period", "1d", "--error", 0.2)["series", "kitchen/.Power"]
    assert float(row["interval"]) < float(row["advised_interval"]) / 2
    times, power = np.loadtxt(kitchen, delimiter=",", skiprows=1).T
    for start in range(stride := round(float(row["interval"]) / 10)):
        held = np.append(power[:start], power[start::stride].repeat(stride))[: power.size]
        days = (times // 86_400 - times[0] // 86_400).astype(int)
        errors = np.bincount(days, held) / np.bincount(days, power) - 1
        assert np.abs(errors[1:-1]).max() < 0.05
    assert float(row["deadband_total_error"]) <= 0.05 > float(row["relay_total_error"])
    assert float(row["deadband"]) < 100  # a twentieth of the range would hide the fridge


def tried_on(values, intervals):
    """The interval that is chosen for readings a second apart, and its figures."""
    record = held_in(values, np.arange(values.size), Settings())
    field = bench.Field(Advice(reason="", mean_spacing=1.0), 1.0, {}, record)
    with Spool() as spool:
        return bench.Bench({"": field}, 3_600.0, 1, 1, spool).interval(intervals)


def test_an_interval_in_step_with_a_cycle_is_passed_over():
    waves = np.sin(2 * np.pi * np.arange(14_400) / 60)
    assert tried_on(100 + waves, [7, 60])[0] == 7  # it loses only the distribution
    # Only a timer that starts half a minute later meets these pulses.
    ramp = np.arange(14_400) % 3_600 / 3_600
    pulses = np.where(np.arange(14_400) % 60 == 30, 10, 0)
    interval, way = tried_on(4 + ramp + pulses, [60])
    assert (interval, "gets a total" in way.fault) == (None, True)


def test_an_interval_that_loses_a_peak_is_offered_but_not_sound():
    interval, way = tried_on(100 + np.arange(14_400) / 3_600 + (np.arange(14_400) == 4_007), [60])
    assert (interval, way.fault[:12]) == (60, "shows a peak")


def test_a_slow_sensor_s_heartbeat_grows_with_its_period(tmp_path):
    path = tmp_path / "slow.csv"
    rows = (f"{START + 3_600 * hour:.0f},{x}\n" for hour, x in enumerate(FIELDS["humidity"][:900]))
    path.write_text("time,value\n" + "".join(rows))
    row = sheet(path)["device", "slow"]
    assert (row["period"], row["heartbeat"]) == ("604800", "21600")


def test_a_way_that_misses_a_crossing_is_not_recommended(table):
    flags = table, "--value", "humidity"
    assert sheet(*flags, "--way", "interval")["device", "room"]["use"] == "interval"
    row = sheet(*flags, "--spec", 0, np.median(FIELDS["humidity"]))["device", "room"]
    assert (row["use"], row["relay_crossings_missed"]) == ("relay", "0")
    assert (
        f"interval misses {row['crossings_missed']} of {row['crossings']} crossings" in row["why"]
    )


@pytest.mark.parametrize(
    ("interval", "deadband", "best"),
    [(140, 100, "interval"), (160, 140, "deadband"), (1_000, 160, "relay")],
)
def test_the_simplest_sound_way_wins_unless_another_sends_far_fewer(interval, deadband, best):
    ways = {"interval": Way(interval), "deadband": Way(deadband), "relay": Way(100)}
    assert Decision(Device(1_000, 100), 1_000, 1e3, 1e2, ways).best() == best


def test_the_monthly_bill_counts_messages_bytes_and_overhead(table):
    prices = "--price-per-million", 40, "--price-per-mb", 3, "--overhead", 50
    total = sheet(table, *prices)["total", "total"]
    before = 30 / 6 * (TIMES.size * (40 + 3 * 50) + 3 * table.stat().st_size) / 1e6
    after = before * int(total["messages_after"]) / TIMES.size
    assert (float(total["bill_now"]), float(total["bill_after"])) == pytest.approx((before, after))
    text = plan(table, *prices).stdout
    assert f"bill of {before:.2f} would be {after:.2f}." in text
    assert max(len(line) for line in text.splitlines() if "×  " in line) <= 80


def test_a_two_day_file_gets_the_daily_answer_and_is_told_how_long_to_record(tmp_path):
    path = write(tmp_path / "room.csv", slice(1_440), level=FIELDS["temperature"])
    row = sheet(path)["device", "room"]
    assert (row["period"], row["settled"], float(row["saving"]) >= 5) == ("86400", "False", True)
    assert "Record for another 24 h" in plan(path).stdout


def test_a_device_that_was_slowed_is_not_offered_the_same_saving_again(tmp_path):
    rows = np.r_[:2_160, 2_160 : TIMES.size : 15]
    path = write(tmp_path / "room.csv", rows, level=FIELDS["temperature"])
    row = sheet(path)["device", "room"]
    assert (int(row["messages_now"]), row["saving"]) == (pytest.approx(6 * 48, rel=0.02), "1")
    assert "already sends 15 times fewer" in plan(path).stdout


def pasted(*arguments):
    result = plan(*arguments)
    assert result.exit_code == 0, result.output
    return [line for line in result.stdout.splitlines() if line and line[0] != "#"]


def test_tasmota_gets_a_period_and_a_change_in_watts(table, kitchen):
    interval = sheet(table)["device", "room"]["interval"]
    assert pasted(table, "--for", "tasmota") == [f"TelePeriod {interval}"]
    lines = pasted(kitchen, "--for", "tasmota", "--tolerance", 10.7)
    assert lines == ["TelePeriod 3600", "PowerDelta 110"]


def test_esphome_gets_its_heartbeat_and_its_deadband_under_or(table):
    flags = table, "--value", "temperature", "--for", "esphome"
    assert pasted(*flags, "--way", "interval") == ["filters:", "  - throttle: 1200s"]
    assert pasted(*flags, "--tolerance", 0.2) == [
        *("filters:", "  - or:", "      - throttle: 3600s", "      - delta: 0.2")
    ]


def test_a_constant_gets_the_tolerance_that_is_given_for_it(table):
    flags = "--for", "esphome", "--way", "deadband", "--tolerance", "setpoint=0.75"
    assert pasted(table, *flags)[-1] == "      - delta: 0.75"


def test_zigbee2mqtt_gets_raw_units_and_a_name_that_stays_text(table):
    name = "it's; $(up)/stairs"
    flags = "--for", "zigbee2mqtt", "--way", "deadband", "--tolerance", "temp*=0.29"
    warm, damp = map(shlex.split, pasted(table, *flags, "--name", f"zigbee2mqtt/{name}"))
    assert warm[:3] == [
        "mosquitto_pub",
        "-t",
        "zigbee2mqtt/bridge/request/device/reporting/configure",
    ]
    assert json.loads(warm[4]) == {
        "id": name,
        "endpoint": 1,
        "cluster": "msTemperatureMeasurement",
        "attribute": "measuredValue",
        "minimum_report_interval": 120,
        "maximum_report_interval": 3_600,
        "reportable_change": 29,
    }
    assert json.loads(damp[4])["cluster"] == "msRelativeHumidity"


def test_a_sensor_that_gives_only_fault_codes_is_called_dead(tmp_path):
    path = write(tmp_path / "room.csv", level=FIELDS["temperature"], probe=888.8 + 0 * TIMES)
    assert "Dead, with only fault codes or other skipped values: probe." in plan(path).stdout


@pytest.mark.parametrize("layouts", [["a", "b"], ["a", "ab", "ab", "ab", "b"]], ids=str)
def test_the_audit_s_relay_knows_which_fields_each_message_has(tmp_path, layouts):
    fields = {"a": FIELDS["temperature"], "b": FIELDS["humidity"]}
    messages = [
        Message("t", json.dumps({k: fields[k][row] for k in keys}).encode(), START + TIMES[row])
        for row, keys in zip(range(TIMES.size), cycle(layouts))
    ]
    (log := tmp_path / "in.log").write_bytes(b"".join(map(log_line, messages)))
    sent = CliRunner().invoke(main, ["relay", str(log), "-o", "-"]).stdout.splitlines()
    assert int(sheet(log)["total", "total"]["relay_messages"]) == pytest.approx(len(sent), rel=0.05)


@pytest.mark.parametrize("is_log", [True, False], ids=["log", "JSON lines"])
def test_the_relay_is_not_recommended_for_a_topic_that_it_cannot_thin(tmp_path, is_log):
    lines = []
    for time, x, mode in zip((START + TIMES).tolist(), FIELDS["temperature"], cycle("abcde")):
        body = json.dumps({"ts": time, "x": x, "mode": mode}).encode()
        lines.append(log_line(Message("t", body, time)) if is_log else body + b"\n")
    (path := tmp_path / "t.txt").write_bytes(b"".join(lines))
    row = sheet(path)["device", "t"]
    assert (row["relay_saving"], row["use"] != "relay") == ("1", True)


def test_the_relay_sends_what_the_audit_said_under_the_settings_that_it_printed(tmp_path):
    (log := tmp_path / "home.log").write_bytes(b"".join(map(log_line, MESSAGES)))
    flags = log, "--tolerance", "hum*=1.5", "--period", "12h"
    (config := tmp_path / "relay.toml").write_text(plan(*flags, "--for", "relay").stdout)
    arguments = "relay", log, "-o", tmp_path / "sent.log", "--config", config
    assert CliRunner().invoke(main, list(map(str, arguments))).exit_code == 0
    sent = len((tmp_path / "sent.log").read_bytes().splitlines())
    for given in flags, (log, "--config", config):
        assert int(sheet(*given)["total", "total"]["relay_messages"]) == pytest.approx(sent, abs=2)


def test_the_printed_relay_settings_keep_the_promises_that_were_tried(table, tmp_path):
    promises = ["total_error = 0.001", "peak_error = 0.02", "lag_error = 0.1"]
    (config := tmp_path / "own.toml").write_text("\n".join(['[topic."#"]', *promises]))
    flags = "--value", "temperature", "--config", config, "--for", "relay"
    assert pasted(table, *flags)[-3:] == promises


def test_a_chosen_way_that_saves_nothing_is_named_as_the_reason():
    ways = {"interval": Way(1_000), "deadband": Way(50), "relay": Way(50)}
    decision = Decision(Device(1_000, 1_000), 1_000, 1e3, 1e2, ways, chosen="interval")
    assert decision.why() == "Keep it as it is: the interval, which you chose, saves nothing."
    short = decision._replace(ways={"interval": Way(50)}, chosen="relay")
    assert short.why().endswith("the relay, which you chose, needs more readings.")


def test_a_direction_has_no_peak_in_the_sheet(tmp_path):
    degrees = 30 * np.sin(TIMES / 13_751) % 360
    rows = sheet(write(tmp_path / "mast.csv", wind_direction=degrees))
    row = rows["series", "mast/.wind_direction"]
    assert 0 < float(row["worst"]) < 30
    assert (row["peak"], row["peak_kept"]) == ("", "")

"""Which whole messages the relay passes on, through the command that relays a file."""

import json
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from click.testing import CliRunner
from support import sparkplug
from support.promises import errors_of_mask, worst_errors

from stream_kde.adapters.cli import main
from stream_kde.adapters.files.log import log_line
from stream_kde.adapters.readings import Message
from stream_kde.adapters.relay.field_account import FieldAccount, SavedAccount
from stream_kde.adapters.settings import TopicSettings
from stream_kde.relay import rule
from stream_kde.simulators import ornstein_uhlenbeck

START, DAY = 20_000 * 86_400, 86_400
PROMISED = np.array([0.05, 0.02, 0.05, 0.25]) + 1e-6


def command(*arguments, status=0):
    result = CliRunner().invoke(main, ["relay", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture
def relayed(tmp_path):
    """From (seconds, topic, payload) to the same of what is sent. The summary is in `.said`."""

    def run(messages, config=""):
        with (tmp_path / "in.log").open("wb") as file:
            for time, topic, body in messages:
                payload = body if isinstance(body, str) else json.dumps(body)
                file.write(log_line(Message(topic, payload.encode(), START + time)))
        (tmp_path / "settings.toml").write_text(config)
        files = tmp_path / "in.log", "-o", tmp_path / "out.log"
        run.said = command(*files, "--config", tmp_path / "settings.toml").stdout
        return [
            (datetime.fromisoformat(line["tst"]).timestamp() - START, line["topic"], _body(line))
            for line in map(json.loads, (tmp_path / "out.log").read_text().splitlines())
        ]

    return run


def _body(line):
    return json.loads(text) if (text := line["payload"])[:1] in ("{", "[") else text


def times_of(sent):
    return [round(time) for time, _, _ in sent]


@pytest.mark.parametrize("stamped", [True, False])
@pytest.mark.parametrize("layouts", [["ab"], ["a", "b"], ["a", "ab", "bc", "abc"]], ids=str)
def test_every_field_keeps_its_promises_whatever_shares_its_messages(relayed, stamped, layouts):
    random, size = np.random.default_rng(1), 3000
    times = (random.pareto(1.5, size) * 40 + 1).round(1).cumsum()
    fields = {key: 9 + ornstein_uhlenbeck(size, 0.002, seed=ord(key)).round(3) for key in "abc"}
    bodies = [
        {key: fields[key][row] for key in random.choice(layouts)} | {"ts": START + time}
        for row, time in enumerate(times.tolist())
    ]
    if not stamped:
        bodies = [{key: x for key, x in body.items() if key != "ts"} for body in bodies]
    sent = relayed(zip(times.tolist(), ["t"] * size, bodies, strict=True))
    for key in set("".join(layouts)):
        true = np.array([(b[key], t) for t, b in zip(times, bodies, strict=True) if key in b])
        held = np.array([(b[key], b.get("ts", START + t) - START) for t, _, b in sent if key in b])
        assert (np.diff(held[:, 1]) >= 0).all()
        true[:, 1], held[:, 1] = true[:, 1].round(5), held[:, 1].round(5)
        errors = worst_errors(*true.T, *held.T, np.arange(0, times[-1] + DAY, DAY))
        assert (errors <= PROMISED).all(), (key, errors)
    assert len(sent) < size / (1.5 if len(layouts) > 2 else 4)


def test_a_withheld_message_goes_when_it_falls_due_and_else_at_the_heartbeat(relayed):
    steady = [(time, "t", "20") for time in range(0, 8000, 100)]
    for config, heartbeat in ("", 3600), ('[override]\nheartbeat = "50min"', 3000):
        assert np.diff(times_of(relayed(steady, config)))[:2] == pytest.approx(
            heartbeat - 50, abs=50
        )
    fallen_silent = [
        (0, "t", "10"),
        (1, "t", "30"),
        (2, "t", "20"),
        (3, "t", "21"),
        (DAY, "u", "1"),
    ]
    time, _, value = relayed(fallen_silent, '[override]\nheartbeat = "1d"')[-2]
    assert value == "21"
    assert 3 < time <= 3 + 0.05 * DAY


@pytest.mark.parametrize(
    ("change", "config"),
    [
        ({"mode": "manual"}, ""),
        ({"open": True}, ""),
        ({"level": None}, ""),
        ({"level": 50.2}, "[topic.'t/.level']\nspec = [0, 50.1]"),
        ({"level": 50.2}, "[topic.'t/.level']\ntolerance = 0.1"),
    ],
)
def test_what_always_goes_at_once_does_so_as_it_starts_and_as_it_ends(relayed, change, config):
    usual = {"level": 50.0, "mode": "auto", "open": False}
    bodies = [usual | {"level": 40.0}, usual | {"level": 60.0}, *[usual] * 40]
    bodies[20:25] = [usual | change] * 5
    clocks = ({"time": f"2024-10-04T00:00:{second:02}Z"} for second in range(60))
    messages = [(time, "t", body | next(clocks)) for time, body in enumerate(bodies)]
    assert times_of(relayed(messages, config)) == [0, 1, 2, 20, 25, 41]


def test_a_fault_code_is_a_gap_and_does_not_widen_the_range(relayed):
    values = [20.13, 20.57, 20.31, -127, 20.31, 20.31, 20.9, 20.9]
    sent = relayed([(time, "t", str(value)) for time, value in enumerate(values)])
    assert times_of(sent) == [0, 1, 2, 3, 4, 6, 7]


def test_what_cannot_be_judged_goes_whole_and_is_named(relayed):
    messages = [
        message
        for time in range(20)
        for message in (
            (time, "door", "open"),
            (time, "lamp/set", "50"),
            (time, "batch", [{"ts": START + time + k / 2, "value": 1} for k in range(2)]),
            (time, "chatty", {"value": 1, "mode": "abc"[time % 3]}),
        )
    ]
    unwanted = [(20, "stream_kde/a/estimate", "{}"), (20, "secret", "1")]
    assert relayed(messages + unwanted, "[topic.secret]\nignore = true") == messages
    assert "'door', 'lamp/set': it holds no readings" in relayed.said
    assert "'batch': its messages are batches" in relayed.said
    assert "'chatty': its field 'mode' keeps changing" in relayed.said


@pytest.mark.parametrize("end", [("pump/status", "offline"), ("pump/flow", {})])
def test_a_devices_last_reading_goes_before_its_end_and_its_next_at_once(relayed, end):
    flows = [(time, "pump/flow", "5") for time in range(10)]
    sent = relayed([*flows[:5], (4.5, *end), *flows[5:]])
    assert sent == [flows[0], (4.5, "pump/flow", "5"), (4.5, *end), flows[5], flows[9]]


def test_senders_on_one_topic_are_thinned_apart(relayed):
    bodies = [{"device": name, "value": 7, "site": name * 2} for name in "ab"] * 50
    sent = relayed(
        [(t, "t", body) for t, body in enumerate(bodies)], "[topic.t]\nidentity=['device']"
    )
    assert [body["device"] for _, _, body in sent] == ["a", "b", "a", "b"]


@pytest.mark.parametrize("shift", [-400 * DAY, 400 * DAY])
def test_thinning_goes_on_after_a_clock_is_set_far_off(relayed, shift):
    stamps = [START + time + shift * (time >= 600) for time in range(0, 12_000, 60)]
    sent = relayed([(60 * k, "t", {"ts": stamp, "value": 1}) for k, stamp in enumerate(stamps)])
    assert sum(time > 6000 for time in times_of(sent)) <= 3


def test_messages_that_are_released_together_keep_their_order_of_arrival(relayed):
    messages = [(t, "t", {"device": "cba"[t % 3], "value": 7}) for t in range(60)]
    sent = relayed(messages, "[topic.t]\nidentity=['device']")
    assert "".join(body["device"] for _, _, body in sent) == "cbacba"


def test_a_withheld_message_does_not_bring_back_its_sender_s_old_state(relayed):
    bodies = [{"ab"[t % 2]: 7.5, "mode": "auto" if t < 39 else "manual"} for t in range(40)]
    sent = relayed([(t, "t", body) for t, body in enumerate(bodies)])
    assert (len(sent) < 10, sent[-1][2]["mode"]) == (True, "manual")


def test_days_follow_a_zone_through_daylight_saving_and_a_restart():
    settings, zone = TopicSettings(timezone="Europe/Berlin"), ZoneInfo("Europe/Berlin")
    for first in datetime(2026, 3, 27, tzinfo=zone), datetime(2026, 10, 23, tzinfo=zone):
        midnights = [(first + timedelta(days)).timestamp() for days in range(6)]
        times = np.arange(midnights[0], midnights[-1], 60)
        values, field, rows = ornstein_uhlenbeck(times.size, 0.02, seed=4), None, []
        for row, (value, time) in enumerate(zip(values.tolist(), times.tolist(), strict=True)):
            if row % 500 == 0:
                field = FieldAccount("t", settings, field.saved() if field else SavedAccount())
            if field.read(value, field.stamp(value, time, time), time) < 60:
                field.sent(time)
                rows.append(row)
        errors = worst_errors(values, times, values[rows], times[rows], midnights)
        assert (errors <= PROMISED).all()
        assert rule.errors(field.account)[1:] == pytest.approx(errors[1:], abs=1e-7)


def test_a_table_gives_its_own_rows_under_its_own_header(tmp_path):
    times, values = np.arange(0, 3 * DAY, 60), 9 + ornstein_uhlenbeck(4320, 0.002, seed=0).round(2)
    states = np.where((times > 1000) & (times < 1100), "fault", "run")
    rows = [
        f"{START + time};{value:.2f};{state}\r\n".replace(".", ",")
        for time, value, state in zip(times, values, states, strict=True)
    ]
    (tmp_path / "in.csv").write_bytes("".join(["time;level;mode\r\n", *rows]).encode())
    result = command(tmp_path / "in.csv", "-o", "-")
    header, *written = result.stdout_bytes.decode().splitlines(keepends=True)
    sent = np.isin(rows, written)
    assert (header, written) == ("time;level;mode\r\n", list(np.array(rows)[sent]))
    assert sent[[17, 19]].all()
    assert (errors_of_mask(values, times, sent, DAY) <= PROMISED).all()
    assert f"Sent {len(written)} of 4,320 messages" in result.stderr
    assert len(written) < 4320 / 5


@pytest.mark.parametrize(
    "line", ['{{"ts": {0}, "level": {1}}}', "tank,site=a level={1} {0}"], ids=["json", "influx"]
)
def test_lines_that_are_messages_are_written_as_they_stand(tmp_path, line):
    times = np.arange(0, 2 * DAY, 60)
    values = (9 + np.sin(times / 9000)).round(1)
    lines = [line.format(START + time, value) for time, value in zip(times, values, strict=True)]
    (tmp_path / "in.txt").write_text("\n".join(lines))
    written = command(tmp_path / "in.txt", "-o", "-").stdout.splitlines()
    sent = np.isin(lines, written)
    assert len(written) == sent.sum() < len(lines) / 10
    assert (errors_of_mask(values, times, sent, DAY) <= PROMISED).all()


def test_no_message_is_left_behind_when_a_topic_turns_out_to_have_several_senders(relayed):
    bodies = [{"id": 1 + time // 3 % 2, "x": 20 + 9 * (time // 3 % 2)} for time in range(600)]
    sent = relayed([(time, "t", body | {"ts": START + time}) for time, body in enumerate(bodies)])
    for sender in 1, 2:
        stamps = [body["ts"] for _, _, body in sent if body["id"] == sender]
        assert stamps == sorted(stamps)
    assert len(sent) < 300


def test_sparkplug_is_never_thinned(tmp_path):
    messages = [
        Message(
            f"spBv1.0/plant/{'NDATA' if n else 'NBIRTH'}/node",
            sparkplug.payload(START + n, sparkplug.metric(5, "Flow", kind=sparkplug.INT16)),
            START + n,
        )
        for n in range(30)
    ]
    (tmp_path / "in.log").write_bytes(written := b"".join(map(log_line, messages)))
    result = command(tmp_path / "in.log", "-o", "-")
    assert result.stdout_bytes == written
    assert "or Sparkplug" in result.stderr


def test_mistakes_are_named_and_cost_no_file(tmp_path):
    (table := tmp_path / "in.csv").write_text("time,a\n1,2\n2,3\n")
    assert "other than FILE" in command(table, "-o", table, status=2).stderr
    assert "cannot write" in command(table, "-o", tmp_path / "no" / "out", status=1).stderr
    assert "--to URL" in command("--topic", "a", status=2).stderr
    assert "`url`" in command("--to-username", "ada", status=2).stderr
    assert "prefix" in command("--to", "localhost", "--prefix", "a/#", status=2).stderr
    assert table.read_text() == "time,a\n1,2\n2,3\n"


@pytest.mark.parametrize(("usual", "alarm"), [(None, "overheat"), (None, True), ("N/A", "E5")])
def test_an_alarm_in_a_field_that_is_usually_empty_goes_at_once(relayed, usual, alarm):
    bodies = [{"x": 20.5, "alarm": alarm if 600 <= n < 620 else usual} for n in range(700)]
    assert {600, 620} <= set(times_of(relayed((n, "t", x) for n, x in enumerate(bodies))))


def test_so_does_one_in_a_column_that_is_usually_empty(tmp_path):
    rows = [f"{START + n},20.5,{'overheat' * (9_000 <= n < 9_020)}\n" for n in range(10_000)]
    (tmp_path / "in.csv").write_text("".join(["time,x,alarm\n", *rows]))
    command(tmp_path / "in.csv", "-o", tmp_path / "out.csv")
    assert {rows[9_000], rows[9_020]} <= set((tmp_path / "out.csv").read_text().splitlines(True))


def test_a_message_that_is_only_partly_read_goes_at_once(relayed):
    bodies = [{"x": 20.5, "spectrum": [n + 0.5] * 300} for n in range(40)]
    assert len(relayed((n, "t", x) for n, x in enumerate(bodies))) == 40
    assert len(relayed((n, "t", {"x": 20.5, "lat": 48.1}) for n in range(40))) < 4


def test_the_input_is_not_written_over_under_another_name(tmp_path):
    (tmp_path / "in.csv").write_text(text := "time,x\n1,2\n2,2\n3,2\n")
    (tmp_path / "out.csv").hardlink_to(tmp_path / "in.csv")
    command(tmp_path / "in.csv", "-o", tmp_path / "out.csv", status=2)
    assert (tmp_path / "in.csv").read_text() == text

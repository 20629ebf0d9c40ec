"""Folders and archives, and the one account of them."""

import io
import json
import subprocess
import sys
import zipfile
from datetime import timedelta

import numpy as np
import pytest
from click.testing import CliRunner
from support.tables import ISO, START, TIMES, VALUES, rows

from stream_kde.adapters.cli import main
from stream_kde.adapters.files import formats
from stream_kde.adapters.files.account import FileError
from stream_kde.adapters.files.folders import read_files
from stream_kde.adapters.files.replay import replay
from stream_kde.adapters.files.sequences import files_in
from stream_kde.adapters.files.spool import Spool
from stream_kde.adapters.settings import Settings

DAYS = [[START + timedelta(days=d - 10, hours=2, minutes=n) for n in range(40)] for d in range(14)]
ALL_TIMES = [moment.timestamp() for day in DAYS for moment in day]


@pytest.fixture
def detections(monkeypatch):
    """Gains an item each time that a file's layout is worked out."""
    calls, find_layout = [], formats.find_layout
    monkeypatch.setattr(formats, "find_layout", lambda *a: calls.append(a) or find_layout(*a))
    return calls


def write_days(folder, form=ISO, name="%Y%m%d", step=1):
    for day in DAYS:
        lines = rows(form + ",{v}", day).splitlines(True)[::step]
        (folder / f"tank {day[0]:{name}}.csv").write_text("time,x\n" + "".join(lines).rstrip())


def recordings_in(folder):
    with Spool() as spool:
        recordings, _ = read_files(list(files_in([str(folder)])), Settings(), spool)
        batches = [batch for each in recordings for batch in each.batches()]
    return [(c.series, c.values.tolist(), c.times.tolist()) for batch in batches for c in batch]


@pytest.mark.parametrize(
    "saved",
    [{}, {"step": -1}, {"name": "%-d %b"}, {"form": "{t:%m/%d/%Y %T}"}, {"form": "{t:%T}"}],
    ids=["plain", "newest first", "names out of order", "month first", "the date in the name"],
)
def test_daily_files_are_one_recording_and_are_detected_once(tmp_path, detections, saved):
    write_days(tmp_path, **saved)
    assert recordings_in(tmp_path) == [("tank/.x", VALUES * len(DAYS), ALL_TIMES)]
    assert len(detections) == 1 or saved.get("form") == "{t:%T}"


@pytest.mark.parametrize("text", ["x;time\n" + "{c};" + ISO, "time,x\n{e},{v}"])
def test_a_day_in_another_format_is_detected_afresh(tmp_path, text):
    write_days(tmp_path)
    header, form = text.split("\n")
    (tmp_path / "tank 20240105.csv").write_text(f"{header}\n" + rows(form, DAYS[2]))
    assert recordings_in(tmp_path) == [("tank/.x", VALUES * len(DAYS), ALL_TIMES)]


def test_days_beside_a_bad_one_keep_the_order_of_their_dates(tmp_path):
    write_days(tmp_path, form="{t:%m/%d/%Y %T}", name="%m-%d-%Y")
    path = tmp_path / "tank 01-04-2024.csv"
    path.write_text(path.read_text() + "\nno time,1" * 30)
    assert recordings_in(tmp_path) == [("tank/.x", VALUES * len(DAYS), ALL_TIMES)]


def test_a_clock_that_steps_back_a_little_does_not_part_the_days(tmp_path, detections):
    write_days(tmp_path)
    with (tmp_path / "tank 20240105.csv").open("a") as file:
        file.write("\n" + rows(ISO + ",{v}", DAYS[2]))
    ((_, values, _),) = recordings_in(tmp_path)
    assert (len(values), len(detections)) == (len(ALL_TIMES) + 40, 1)


@pytest.mark.parametrize("name", ["%d.%m.%Y", "%m-%d-%y"])
def test_months_of_files_are_joined_whatever_their_names_sort_like(tmp_path, detections, name):
    hours = [START + timedelta(hours=2 + n, days=-12) for n in range(24 * 70)]
    for start in range(0, len(hours), 24):
        lines = (f"{hour:%F %T},{hour.hour % 7}.5\n" for hour in hours[start : start + 24])
        (tmp_path / f"tank {hours[start]:{name}}.csv").write_text("time,x\n" + "".join(lines))
    ((series, _, times),) = recordings_in(tmp_path)
    assert (series, times) == ("tank/.x", [hour.timestamp() for hour in hours])
    assert len(detections) == 1


@pytest.mark.parametrize("form", ["{t:%T}", "{t:%m/%d/%Y %T}"])
@pytest.mark.parametrize("name", ["%d.%m.%Y", "%m_%d_%Y", "%y%m%d", "%Y/%m/%d", "%F/tank"])
def test_the_dates_in_paths_place_the_days_in_a_folder_and_in_a_zip(tmp_path, read, name, form):
    """The days pass the end of January, and 02/01 alone could be read either way."""
    days = [[moment + timedelta(days=22) for moment in day] for day in DAYS]
    files = {f"{day[0]:{name}}.csv": "time,x\n" + rows(form + ",{v}", day) for day in days}
    for file, text in files.items():
        (path := tmp_path / "logger" / file).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    expected = [moment.timestamp() for day in days for moment in day]
    assert [time for _, _, own in recordings_in(tmp_path / "logger") for time in own] == expected
    assert [time for _, own in read(zipped(files)).values() for time in own] == expected


@pytest.mark.parametrize("header", ["time,x\n", ""])
def test_a_day_with_fewer_title_lines_loses_no_row(tmp_path, header):
    for number, day in enumerate(DAYS):
        titles = "# a remark\n" * (1 if number == 5 else 2)
        (tmp_path / f"{day[0]:%F}.csv").write_text(titles + header + rows(ISO + ",{v}", day))
    assert [times for _, _, times in recordings_in(tmp_path)] == [ALL_TIMES]


def test_dated_files_that_overlap_are_not_one_recording(tmp_path):
    for day in (1, 2, 3):
        (tmp_path / f"export 2024-02-0{day}.csv").write_text("time,x\n" + rows(ISO + ",{v}"))
    assert [times for _, _, times in recordings_in(tmp_path)] == [TIMES] * 3


def test_like_files_get_one_account_and_one_left_out_is_named_last(tmp_path):
    for room in ("hall", "cellar", "loft"):
        (tmp_path / f"{room}.csv").write_text("time,x\n" + rows(ISO + ",{v}"))
    (tmp_path / "notes.pdf").write_text("%PDF-1.7")
    result = CliRunner().invoke(main, ["replay", str(tmp_path), "--json"])
    assert [json.loads(line)["series"] for line in result.stdout.splitlines()] == [
        *("cellar/.x", "hall/.x", "loft/.x")
    ]
    assert (result.exit_code, result.stderr.count("Time: ")) == (3, 1)
    assert "Read 120 rows." in result.stderr
    assert "notes.pdf': the file is a PDF" in result.stderr.splitlines()[-1]
    with pytest.raises(FileError, match=r"notes\.pdf"):
        replay(tmp_path)


def test_every_core_gives_the_reports_of_one(tmp_path):
    """The devices end at different times, so that some are overdue at the end."""
    random = np.random.default_rng(0)
    lines = (
        f"{TIMES[0] + t},s{n},{random.normal():.3f}\n"
        for t in range(1500)
        for n in range(9)
        if t < 1500 - 100 * n
    )
    (path := tmp_path / "fleet.csv").write_text("ts,sensor,x\n" + "".join(lines))
    command = [sys.executable, "-m", "stream_kde.adapters", "replay", path, "--json"]
    shared = subprocess.run(command, capture_output=True, check=True).stdout
    in_turn = subprocess.run([*command, "--speed", "inf"], capture_output=True, check=True).stdout
    assert shared == in_turn


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def test_a_zip_s_files_are_detected_again(read):
    table, lines = "time,x\n" + rows(ISO + ",{v}"), rows('{{"ts": {e}, "x": {v}}}')
    clean = (VALUES, TIMES)
    extras = {"__MACOSX/._a.csv": table, "meta.csv": "ts,x\n1,2\n", "README": "Words.\n" * 200}
    assert read(zipped({"../a.csv": table} | {"b/a.csv": table} | extras)) == {"log/.x": clean}
    assert read(zipped({"a.csv": table, "b.jsonl": lines})) == {
        "log/a/.x": clean,
        "log/b/.x": clean,
    }
    days = {f"{day[0]:%F}.csv": "time,x\n" + rows(ISO + ",{v}", day) for day in DAYS}
    assert read(zipped(days)) == {"log/.x": (VALUES * len(DAYS), ALL_TIMES)}
    with pytest.raises(FileError, match="holds another"):
        read(zipped({"inner.zip": zipped({"a.csv": table})}))
    with pytest.raises(FileError, match="cannot be unpacked"):
        read(zipped({"a.csv": table})[:-30])

"""The clock is found by what its cells hold, and read by what the file says about it."""

import os
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from support.tables import ISO, MOMENTS, START, TIMES, VALUES, rows

from stream_kde.adapters.files import source
from stream_kde.adapters.files.account import FileError
from stream_kde.adapters.files.recording import read_batches

NEW_YORK = [moment.astimezone(ZoneInfo("America/New_York")) for moment in MOMENTS]
# The columns before the value, in files whose names say nothing.
DATED = {
    "moment": ISO,
    "date and time": "{t:%d.%m.%Y},{t:%H:%M}",
    "compact date and time": "{t:%Y%m%d},{t:%H:%M}",
    "date at midnight, and time": "{t:%F} 00:00:00,{t:%T}",
    "half of the day apart": "{t:%m/%d/%Y},{t:%I:%M:%S},{t:%p}",
    "offset apart": "{i:%F %T},+05:30",
    "numbered parts": "{t.year},{t.month},{t.day},{t.hour},{t.minute}",
    "numbered parts, day first": "{t.day},{t.month},{t.year},{t.hour},{t.minute}",
    "numbered date, and time": "{t.year},{t.month},{t.day},{t:%T}",
    "month's name apart": "{t.day},{t:%b},{t.year},{t:%T}",
    "day of the year": "{t.year},{t:%-j},{t:%-H%M}",
    "packed time": "{t:%Y%m%d},{t:%H%M%S}",
    "Japanese": "{t.year}年{t.month}月{t.day}日 {t:%T}",
    "Japanese throughout": "{t:%Y年%m月%d日 %H時%M分%S秒}",
    "epoch": "{e:.0f}",
    "French": "{t:%d/%m/%Y},{t:%Hh%M}",
    "time first": "{t:%T %d/%m/%Y}",
    "a web server's": "{t:%d/%b/%Y:%T} +0000",
    "a PLC's": "DT#{t:%F-%T}",
    "Java's": "{i:%FT%T}+05:30[Asia/Kolkata]",
    "an interval with no spaces": "{t:%F},{t:%H:%M}-{t:%H}:59",
    "an interval": "{t:%d.%m.%Y %H:%M} - 31.12.2024 23:00",
    "after a row number": "{n},{e:.0f}000",
    "after the export's start": "2024-01-01 00:00:00," + ISO,
}


def unnamed(form, moments=MOMENTS):
    names = ["qa", "qb", "qc", "qd", "qe"][: form.count(",") + 1]
    return ",".join(names) + ",x\n" + rows(form + ",{v}", moments)


@pytest.mark.parametrize("form", DATED)
def test_the_clock_needs_no_name(read, form):
    assert read(unnamed(DATED[form]))["log/.x"] == (VALUES, TIMES)


@pytest.mark.parametrize(
    ("origin", "ticks"),
    [(2_082_844_800, 1), (11_644_473_600, 10**7), (62_135_596_800, 10**7), (25_569 * 86_400, 0)],
    ids=["LabVIEW", "FILETIME", ".NET", "spreadsheet"],
)
def test_an_epoch_is_known_by_its_size(read, origin, ticks):
    counts = ((int(t) + origin) * ticks or (t + origin) / 86_400 for t in TIMES)
    found = read("qa,x\n" + "".join(f"{t},{x}\n" for t, x in zip(counts, VALUES, strict=True)))
    assert found == {"log/.x": (VALUES, pytest.approx(TIMES, abs=1e-4))}


@pytest.mark.parametrize(
    "text",
    [
        "date,time,x\n" + rows("{t:%y%m%d,%H%M%S},{v}"),
        "sec,nanosec,x\n" + rows("{e:.0f},0,{v}"),
        "Date,Time,x\n"
        + "".join(
            f"{t // 86_400 + 25_569:.0f},{m:%T},{x}\n"
            for t, m, x in zip(TIMES, MOMENTS, VALUES, strict=True)
        ),
        "Date,Time,x\n"
        + "".join(
            f"{m:%F},{t / 86_400 % 1:.12f},{x}\n"
            for t, m, x in zip(TIMES, MOMENTS, VALUES, strict=True)
        ),
    ],
    ids=["packed", "nanoseconds apart", "a spreadsheet's date", "a spreadsheet's time"],
)
def test_numbers_may_be_parts_of_a_time(read, text):
    assert read(text) == {"log/.x": (VALUES, pytest.approx(TIMES, abs=1e-4))}


def test_a_packed_time_of_day_is_not_taken_for_seconds(read):
    assert set(np.diff(read("time,x\n" + rows("{t:%H%M%S},{v}"))["log/.x"][1])) == {600}
    assert set(np.diff(read("time,x\n" + rows("{n}00,{v}"))["log/.x"][1])) == {100}


def test_a_date_is_not_used_without_a_time_that_is_beside_it(read):
    with pytest.raises(FileError, match="'at' seems part of the date or time"):
        read("date,at,x\n" + rows("{t:%F},kl {t:%H.%M},{v}"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("date,01:00,02:00\n" + rows("{t:%F},{v},{v}"), "give each time a row"),
        ("year,doy,time,x\n" + rows("{t.year},{t:%-j},{t:%T},{v}"), "'doy' seems part"),
    ],
    ids=["a few times across the columns", "the day of the year and a written time"],
)
def test_a_clock_that_is_not_known_is_refused(read, text, message):
    with pytest.raises(FileError, match=message):
        read(text)


def test_a_first_column_that_advances_is_the_time_unless_it_is_something_else(read):
    assert read("qa,x\n" + rows("{n}0.5,{v}"))["log/.x"][1] == [10 * n + 0.5 for n in range(40)]
    for text in ("qa,x\n" + rows("{n},{v}"), "Frequency (Hz),x\n" + rows("{n}0,{v}")):
        with pytest.raises(FileError, match="--rate"):
            read(text)


@pytest.mark.parametrize("form", ["%H%M", "%H%M%S"])
def test_a_packed_time_need_not_fill_its_day(read, form):
    moments = [datetime(2024, 3, 14, 8, n, tzinfo=UTC) for n in range(40)]
    found = read("date,qa,x\n" + rows(f"{{t:%F}},{{t:{form}}},{{v}}", moments))
    assert found == {"log/.x": (VALUES, [moment.timestamp() for moment in moments])}


@pytest.mark.parametrize(("name", "form"), [("date", "{t:%F}"), ("Time (h)", "{n}")])
def test_a_minimum_is_no_minute(read, name, form):
    days = [START + timedelta(days=n) for n in range(40)]
    found = read(f"{name},min,max\n" + rows(form + ",{t.day}.5,{v}", days))
    assert list(found) == ["log/.min", "log/.max"]


@pytest.mark.parametrize("form", ["{t:%Y,%m,%d,%H,%M}", "{t:%F,%H%M}", "{t:%F,%H,%M,%S}"])
def test_the_parts_of_a_time_may_be_given_in_order(read, form):
    given = tuple("12345"[: form.count(",") + 1])
    assert read(unnamed(form), time=given) == {"log/.x": (VALUES, TIMES)}


def test_a_device_s_number_after_a_date_is_no_hour(read):
    days = [START + timedelta(days=n // 4) for n in range(40)]
    lines = (f"{day:%F},{n % 4},{n}.5\n" for n, day in enumerate(days))
    found = read("date,sensor_id,x\n" + "".join(lines))
    assert [set(np.diff(times)) for _, times in found.values()] == [{86_400}] * 4


@pytest.mark.parametrize(
    "text",
    [
        "time,x\n" + rows("{t:%d-%b-%y %I:%M:%S %p %Z},{v}", NEW_YORK),
        "time,x\n" + rows("{t:%a %b %d %T %Z %Y},{v}", NEW_YORK),
        "datetime\ttz_cd\tx\n" + rows("{t:%F %H:%M}\t{t:%Z}\t{v}", NEW_YORK),
        '"Date Time, GMT-05:00",x\n' + rows(ISO + ",{v}", NEW_YORK),
        "Time (EST),x\n" + rows(ISO + ",{v}", NEW_YORK),
    ],
    ids=[
        "after the time",
        "before the year",
        "in a column",
        "offset in the header",
        "in the header",
    ],
)
def test_the_zone_that_a_file_names_is_used(read, text):
    assert read(text) == {"log/.x": (VALUES, TIMES)}


def test_an_abbreviation_follows_daylight_saving_and_the_given_zone(read, small_blocks):
    moments = [
        datetime(2024, 10, 26, 20, tzinfo=UTC) + timedelta(minutes=10 * n) for n in range(40)
    ]
    for zone, option in (("Europe/London", None), ("Asia/Shanghai", "Asia/Shanghai")):
        local = [moment.astimezone(ZoneInfo(zone)) for moment in moments]
        found = read("time,x\n" + rows(ISO + " {t:%Z},{v}", local), timezone=option)
        assert found["log/.x"][1] == [moment.timestamp() for moment in moments]
    read("time,x\n" + rows(ISO + " IST,{v}"))
    assert "The zone IST is not used; name it with --timezone." in read.summary.notes


@pytest.mark.parametrize(("header", "month"), [("MM/DD/YYYY", 3), ("dd/mm/yy", 4)])
def test_the_header_or_the_name_settles_the_order_of_day_and_month(read, header, month):
    (named,) = read("t,x\n03/04/2024 06:00,1\n", f"2024-0{month}-0{7 - month}.csv").values()
    assert datetime.fromtimestamp(named[1][0], UTC).month == month
    found = read(f"Date ({header}),Time,x\n03/04/2024,06:00,1\n03/04/2024,07:00,2\n")
    assert datetime.fromtimestamp(found["log/.x"][1][0], UTC).month == month
    # Dates that can be read in only one way outweigh it.
    assert read(f"Date ({header}),x\n" + rows("{t:%d/%m/%Y %T},{v}"))["log/.x"][1] == TIMES


@pytest.mark.parametrize("form", ["{t:%m/%d  %T},", "{t:%d.%m. %H:%M},", "{t:%b %e %T} "])
@pytest.mark.parametrize("start", [datetime(2023, 12, 31, 22), datetime(2024, 2, 28, 22)])
def test_dates_with_no_year_run_on(tmp_path, form, start):
    moments = [start + timedelta(hours=n) for n in range(40)]
    (path := tmp_path / "log.csv").write_text(rows(form + "{v}", moments))
    os.utime(path, (1.75e9, 1.75e9))
    ((column,),) = read_batches(path)
    assert (column.values.tolist(), set(np.diff(column.times))) == (VALUES, {3600})
    # The file was saved in June 2025, and the last 29 February before that was in 2024.
    assert column.times[0] == start.replace(year=2024, tzinfo=UTC).timestamp()


@pytest.mark.parametrize("form", ["{h}:00:00", "{d} days {r:02}:00:00", "{d}.{r:02}:00:00"])
def test_elapsed_time_passes_a_day(read, form):
    hours = [*range(30), *range(45, 55)]
    text = "".join(form.format(h=h, d=h // 24, r=h % 24) + ",1\n" for h in hours)
    assert read("qa,x\n" + text)["log/.x"][1] == [3600 * hour for hour in hours]


@pytest.mark.parametrize("step", [1, -1])
def test_a_block_may_end_anywhere_in_the_hour_that_comes_twice(read, monkeypatch, step):
    monkeypatch.setattr(source, "BLOCK_BYTES", 22 * 600)  # 600 rows, or half of the file
    change, zone = datetime(2024, 10, 27, 1, tzinfo=UTC), ZoneInfo("Europe/Berlin")
    for shift in range(-8, 9):
        moments = [change + timedelta(minutes=10 * (n + shift)) for n in range(-600, 600)]
        lines = [f"{moment.astimezone(zone):%F %T},1\n" for moment in moments]
        found = read("time,x\n" + "".join(lines[::step]), timezone="Europe/Berlin")
        assert found["log/.x"][1] == [moment.timestamp() for moment in moments]


def test_minutes_and_seconds_alone_pass_the_hour(read):
    assert np.diff(read("time,x\n" + rows("{t:%M:%S}.0,{v}"))["log/.x"][1]).tolist() == [600] * 39


def test_the_header_may_say_that_times_are_minutes_and_seconds(read):
    assert read("Time (mm:ss),x\n" + rows("{n}0:30,{v}"))["log/.x"][1] == [
        600 * n + 30 for n in range(40)
    ]


def test_of_two_clocks_the_one_that_tells_rows_apart_is_taken(read):
    assert read("time,qa,x\n" + rows("{t:%F %H}:59," + ISO + ",{v}"))["log/.x"][1] == TIMES


def test_the_date_may_be_in_the_file_s_name(read):
    assert read("time,x\n" + rows("{t:%T},{v}"), "a20240112.csv")["a20240112/.x"][1] == TIMES


@pytest.mark.parametrize("form", [ISO, "{e}"])
def test_each_sensor_may_have_a_column_of_times(read, form):
    later = rows(form + ",{n}.5", [t + timedelta(seconds=7 * n) for n, t in enumerate(MOMENTS)])
    pairs = zip(
        rows(form + ",{v}").splitlines(), [*later.splitlines()[:30], *"," * 10], strict=True
    )
    assert read("time,a,time,b\n" + "".join(f"{a},{b}\n" for a, b in pairs)) == {
        "log/.a": (VALUES, TIMES),
        "log/.b": ([n + 0.5 for n in range(30)], [TIMES[n] + 7 * n for n in range(30)]),
    }
    assert not read.summary.skipped


@pytest.mark.parametrize("title", ["", "A meter\n2,3\n"])
def test_times_of_day_may_head_the_columns(read, title):
    header = "meter,date," + ",".join(f"{hour:02}:00" for hour in range(1, 25)) + ",total\n"
    days = (
        f"M1,2024-01-{13 + d}," + ",".join(f"{24 * d + h}.5" for h in range(24)) + ",9\n"
        for d in range(3)
    )
    ((values, times),) = read(title + header + "".join(days), skip=title.count("\n")).values()
    assert values == [n + 0.5 for n in range(72)]
    assert times == [TIMES[18] + 3600 * n for n in range(72)]


def test_times_across_may_end_at_midnight_and_be_followed_by_a_label(read):
    header = "date," + ",".join(f"{hour % 24:02}:00" for hour in range(1, 25)) + ",channel\n"
    days = (
        f"2024-01-{13 + d}," + ",".join(f"{sign}{24 * d + h}.5" for h in range(24)) + f",{name}\n"
        for d in range(3)
        for sign, name in (("", "import"), ("-", "export"))
    )
    times = [TIMES[18] + 3600 * n for n in range(72)]
    assert list(read(header + "".join(days)).values()) == [
        ([sign * (n + 0.5) for n in range(72)], times) for sign in (1, -1)
    ]


@pytest.mark.parametrize("block", [1 << 20, 2_000])
def test_a_date_may_be_in_the_first_row_of_its_day_alone(read, monkeypatch, block):
    monkeypatch.setattr(source, "BLOCK_BYTES", block)
    moments = [datetime(2024, 1, 13, tzinfo=UTC) + timedelta(minutes=3 * n) for n in range(1_000)]
    lines = (f"{t:%F}" * (t.hour + t.minute == 0) + f",{t:%T},1\n" for t in moments)
    found = read("date,time,x\n" + "".join(lines) + ",,40\n")
    assert found["log/.x"][1] == [moment.timestamp() for moment in moments]


def test_a_count_after_a_year_is_not_taken_for_its_day(read):
    found = read("year,sites,x\n" + "".join(f"{1980 + n},{3 * n % 17},{n}.5\n" for n in range(40)))
    assert list(found) == ["log/.sites", "log/.x"]

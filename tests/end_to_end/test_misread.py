"""Files that a release once misread, replayed with no options."""

import csv
import re
from datetime import datetime

import pytest

from stream_kde.adapters.files.account import FileError
from stream_kde.adapters.files.recording import open_recording
from stream_kde.adapters.files.replay import replay

READ = (
    *("error-text-held-over.txt", "list-in-a-cell.csv", "zone-abbreviation.csv"),
    *("date-order-in-header.csv", "energyplus-no-year.csv", "rows-grow-wider.txt"),
    *("phone-export.zip", "csv-in-one-column.xlsx", "garbled-row-trailing-tabs.tsv"),
    *("flux-grouped-by-host.csv", "elapsed-past-24h.xlsx"),
)
BY_ROLES = (
    *("ignition-dataintegrity.csv", "bms-status-in-braces.csv", "lorawan-nested-device-id.jsonl"),
    *("lorawan-rejoin.jsonl", "list-items-shift.jsonl", "pi-system-state.json"),
    *("homie-attributes.jsonl", "node-red-chart.json"),
)
REFUSED = {
    "waveform.tdms": "TDMS.*export it as CSV",
    "esphome-device.log": "free-text log.*extract a time",
    "record-over-several-lines.log": "free-text log.*extract a time",
}
SERIES = re.compile(r"(\w+): (\d+) readings, median ([\d.]+)(?:, ([\d.]+) s)?")


@pytest.fixture
def expected(shared):
    with (shared / "misread/EXPECTED.tsv").open(encoding="utf-8") as file:
        return {row[0]: row[1] for row in list(csv.reader(file, delimiter="\t"))[1:]}


def test_every_file_has_a_test(expected):
    assert set(expected) == {*READ, *BY_ROLES, *REFUSED, "swinging-door.csv"}


@pytest.mark.parametrize("name", [*READ, *BY_ROLES])
def test_each_series_and_no_other_has_its_readings(shared, expected, name):
    reports, wanted = replay(shared / "misread" / name), SERIES.findall(expected[name])
    assert len(reports) == len(wanted)
    for _, readings, median, seconds in wanted:
        # Names are left to the reader, so a series is known by its median.
        report = min(reports, key=lambda each: abs(each.quantiles["0.5"] - float(median)))
        assert report.readings == int(readings)
        assert report.quantiles["0.25"] <= float(median) <= report.quantiles["0.75"]
        if seconds:
            assert report.observed == pytest.approx(float(seconds), rel=2 / report.readings)
    for end in re.findall(r"ends (\S+Z)", expected[name]):
        assert reports[0].end == datetime.fromisoformat(end).timestamp()


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_format_and_the_way_out(shared, name):
    with pytest.raises(FileError, match=REFUSED[name]):
        replay(shared / "misread" / name)


def test_a_compressed_trend_names_its_setting(shared):
    with open_recording(shared / "misread/swinging-door.csv") as recording:
        list(recording.batches())
    assert any("--join" in note for note in recording.summary.notes)

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support.paced import START, room

from stream_kde import StreamKDE
from stream_kde.adapters.frames import reports, to_frame

TIMES, FIELDS = room(4, 120)
STAMPS = pd.to_datetime(START + TIMES, unit="s", utc=True)
# As after joining two sensors' tables, one of which reports half as often.
FIELDS["humidity"][1::2] = np.nan
OTHERS = {"note": ["fine"] * TIMES.size, "unused": np.full(TIMES.size, np.nan)}


@pytest.mark.parametrize(
    ("frame", "time"),
    [
        (pd.DataFrame(FIELDS | OTHERS, STAMPS), None),
        (pd.DataFrame(FIELDS | {"at": STAMPS}).convert_dtypes(), None),
        (pd.DataFrame(FIELDS | {"seconds": START + TIMES}), "seconds"),
        (
            pl.DataFrame(
                FIELDS | OTHERS | {"at": (1e3 * (START + TIMES)).astype("M8[ms]")}
            ).fill_nan(None),
            None,
        ),
    ],
)
def test_each_column_of_numbers_gets_its_own_report(frame, time):
    found = reports(frame, time, period="12h")
    assert list(found) == list(FIELDS)
    for name, values in FIELDS.items():
        kde, known = StreamKDE(period=43_200), ~np.isnan(values)
        kde.update_many(values[known], START + TIMES[known])
        assert found[name].advice == kde.estimate().advice


def test_reports_become_a_frame():
    found = reports(pd.DataFrame(np.column_stack([FIELDS["temperature"], 0 * TIMES]), STAMPS))
    frame = to_frame(found).set_index("series")
    assert frame.loc["0", "interval"] == found[0].advice.interval
    assert frame.loc["0", "q50"] == found[0].quantiles["0.5"]
    assert (frame.kind.tolist(), frame.saving.dtype) == (["varying", "constant"], float)


def test_times_are_never_guessed():
    with pytest.raises(ValueError, match="name the column"):
        reports(pd.DataFrame(FIELDS))


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("labels", [("hall", "a/b,c"), (7, 300)])
def test_the_devices_of_a_long_table_stay_apart(library, labels):
    warm = FIELDS["temperature"]
    frame = library.DataFrame(
        {
            "at": np.repeat((1e3 * (START + TIMES)).astype("M8[ms]"), 2),
            "sensor_id": list(labels) * TIMES.size,
            "t.max": np.column_stack([warm, warm - 30]).ravel(),
        }
    )
    found = reports(frame)
    assert list(found) == [(label, "t.max") for label in labels]
    medians = [report.quantiles["0.5"] for report in found.values()]
    assert medians == pytest.approx(np.median(warm) - np.array([0, 30]), abs=warm.std() / 10)
    assert list(reports(frame, by=[])) == ["t.max"]
    if library is pd:
        assert list(reports(frame.set_index(["sensor_id", "at"])["t.max"])) == list(found)


def test_by_splits_where_the_rows_show_no_devices():
    frame = pd.DataFrame({"x": FIELDS["temperature"], "shift": TIMES // 86_400 % 2 > 0}, STAMPS)
    frame["shift"] = frame["shift"].map({False: "even", True: "odd"})
    assert list(reports(frame)) == ["x"]
    assert set(reports(frame, by="shift")) == {("even", "x"), ("odd", "x")}
    with pytest.raises(ValueError, match="no column 'crew'"):
        reports(frame, by="crew")


@pytest.mark.parametrize(("name", "key"), [(None, "value"), ("level", "level"), (3, 3)])
def test_a_series_is_a_frame_of_one_column(name, key):
    series = pd.Series(FIELDS["temperature"], STAMPS, name=name)
    assert reports(series)[key].advice == reports(series.to_frame("x"))["x"].advice

"""Spark gives the reports of one process, in batch and as a stream."""

import json
from datetime import UTC, datetime

import pandas as pd
import pytest
from pyspark.sql import functions as sql
from support.clusters import READINGS, in_one_process, meters, session

from stream_kde.adapters.files.log import log_line
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Settings, SettingsError, TopicSettings
from stream_kde.adapters.spark import recorded, reports

FLEET = meters(5, 3000)


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    with session("local[2]", tmp_path_factory.mktemp("spark")) as running:
        # Far fewer than a series has, so that each streams through in pieces.
        running.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 700)
        yield running


def by_series(rows):
    return {row.series: row.report for row in rows if row.series}


def writer(frame, folder, rows):
    stream = frame.writeStream.outputMode("update").option("checkpointLocation", str(folder))
    return stream.foreachBatch(lambda batch, _: rows.extend(batch.collect()))


def caught_up(frame, folder):
    rows = []
    query = writer(frame, folder, rows).trigger(availableNow=True).start()
    ended = query.awaitTermination(300)
    query.stop()
    assert ended
    return rows


def test_a_shuffled_batch_gives_the_reports_of_one_process(spark):
    settings = Settings(topic={"meter/1": TopicSettings(window=1e6)})
    shuffled = spark.createDataFrame(FLEET.sample(frac=1, random_state=1)).repartition(3)
    rows = reports(shuffled, settings).collect()
    assert by_series(rows) == dict(in_one_process(FLEET, settings))
    for row in rows:
        report = json.loads(row.report)
        assert (row.readings, row.delta_star) == (3000, report["delta_star"])
        assert (row.interval, row.median) == (
            report["advice"]["interval"],
            report["quantiles"]["0.5"],
        )


def test_a_stream_carries_on_from_its_checkpoint(spark, tmp_path):
    (source := tmp_path / "readings").mkdir()
    for start, stop in (0, 40), (40, 9000), (9000, len(FLEET)):
        FLEET[start:stop].sample(frac=1, random_state=1).to_parquet(source / f"{start}.parquet")
        frame = spark.readStream.schema(READINGS).parquet(str(source))
        rows = caught_up(reports(frame), tmp_path / "checkpoint")
        assert by_series(rows) == dict(in_one_process(FLEET[:stop]))


def traffic():
    start = FLEET.time[0]
    yield Message("site/pump/status", b"offline", start - 5, retain=True)
    for step in range(200):
        yield Message("site/pump/flow/in", b"%d" % (step % 9), start + 1200 * step)
        yield Message("zigbee2mqtt/hall", b'{"lux": %d}' % (step % 7), start + 1200 * step)
        if step % 80 == 50:
            yield Message("site/pump/status", b"offline", start + 1200 * step + 6)
            yield Message("zigbee2mqtt/bridge/state", b"offline", start + 1200 * step + 9)
    for step, row in enumerate(FLEET[:1500].itertuples()):
        device = row.series.replace("/", "")
        body = json.dumps({"power": row.value, "volts": 230 + step % 7}).encode()
        yield Message(f"tele/{device}/SENSOR", body, row.time + 0.25)
        if step % 401 == 0:
            yield Message(f"tele/{device}/LWT", b"Offline", row.time + 300)
            yield Message("camera", b"\xff\xd8", row.time)
            yield Message("tele/meter0/SENSOR", b'{"power": 1e6}', row.time + 5, retain=True)


def test_recorded_messages_give_the_same_in_batch_and_as_a_stream(spark, tmp_path):
    messages, pipeline = sorted(traffic(), key=lambda message: message.received), Pipeline()
    for message in messages:
        pipeline.take(message)
    expected = {report.series: report.to_json().decode() for report in pipeline.reports()}
    (folder := tmp_path / "log").mkdir()
    for start in 0, 1000:
        lines = map(log_line, messages[start : start + 1000])
        (folder / f"{start}.jsonl").write_bytes(b"".join(lines))
        stream = reports(recorded(spark.readStream, str(folder)), idle="30d")
        streamed = caught_up(stream, tmp_path / "checkpoint")
    batch = reports(recorded(spark.read, str(folder))).collect()
    assert by_series(batch) == by_series(streamed) == expected
    assert json.loads(expected["site/pump/flow/in"])["excluded"] == pytest.approx(2 * 1194)
    assert {row.source: sum(row.skipped.values()) for row in batch if not row.series} == {
        "camera": 4,
        "tele/meter0/SENSOR": 4,
        "site/pump/status": 1,
    }


def test_a_clock_that_stepped_back_keeps_its_order(spark, tmp_path):
    stepped = FLEET.assign(time=FLEET.time - 900 * 200.25 * (FLEET.index >= 5000))
    expected = dict(in_one_process(stepped))
    assert json.loads(expected["meter/0"])["clock_steps"] == 1
    (source := tmp_path / "readings").mkdir()
    for start, stop in (0, 4900), (4900, 5100), (5100, len(stepped)):
        stepped[start:stop].to_parquet(source / f"{start}.parquet")
        frame = spark.readStream.schema(READINGS).parquet(str(source))
        streamed = caught_up(reports(frame), tmp_path / "checkpoint")
    stepped.to_parquet(whole := tmp_path / "whole.parquet")
    batch = reports(spark.read.parquet(str(whole))).collect()
    assert by_series(batch) == by_series(streamed) == expected


def test_bad_rows_are_counted_and_fail_no_task(spark):
    rows = [("a", str(step), str(step % 5)) for step in range(20)]
    rows += [("a", "soon", "1"), ("a", None, "1"), ("a", "7.5", "high"), (None, "1", "1")]
    rows += [("b", "1", None)]
    frame = spark.createDataFrame(rows, "Series string, TIME string, value string")
    skipped = {}
    for row in reports(frame).collect():
        assert row.readings == (20 if row.series else None)
        skipped.setdefault(row.source, {}).update(row.skipped)
    assert skipped == {"a": {"bad_time": 2, "missing": 1}, "": {"unnamed": 1}, "b": {"missing": 1}}


@pytest.mark.parametrize("kind", ["timestamp", "timestamp_ntz", "date"])
def test_times_of_each_type_are_read_as_utc(spark, kind):
    text = sql.lit("2026-03-14 00:00:00Z" if kind == "timestamp" else "2026-03-14")
    frame = spark.range(1).select(
        sql.lit(7).alias("series"), text.cast(kind).alias("time"), sql.lit(True).alias("value")
    )
    (row,) = reports(frame).collect()
    assert (row.series, row.median) == ("7", 1)
    assert row.end == datetime(2026, 3, 14, tzinfo=UTC).timestamp()


def test_idle_sources_are_forgotten_and_a_query_that_has_caught_up_ends(spark, tmp_path):
    (source := tmp_path / "readings").mkdir()
    others = FLEET.series != "meter/0"
    for name, part in enumerate((FLEET[:100], FLEET[100:110][others[100:110]], FLEET[110:125])):
        part.to_parquet(source / f"{name}.parquet")
        frame = spark.readStream.schema(READINGS).parquet(str(source))
        rows = caught_up(reports(frame, idle=0.01), tmp_path / "checkpoint")
    readings = {row.series: row.readings for row in rows}
    assert readings == {"meter/0": 3} | {f"meter/{n}": 25 for n in range(1, 5)}


def test_a_wrong_frame_or_setting_is_refused_before_any_job(spark):
    with pytest.raises(ValueError, match=r"needs the columns series, time, value.*it has id"):
        reports(spark.range(1))
    frame = spark.createDataFrame(pd.DataFrame(FLEET[:5]))
    with pytest.raises(ValueError, match="value cannot be of type array"):
        reports(frame.withColumn("value", sql.array("value")))
    with pytest.raises(SettingsError, match="inflation"):
        reports(frame, Settings(override=TopicSettings(inflation=0.5)))

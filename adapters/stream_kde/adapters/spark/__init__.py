"""Reports on any number of series, from a batch or a streaming Spark DataFrame.

Rows are grouped by source, and each group goes through a pipeline of its own in order of time.
Spark partitions the groups, keeps their state and recovers it.
"""

from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.streaming.state import GroupStateTimeout

from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.spark import worker_tasks
from stream_kde.adapters.spark.task_columns import normalised, recorded
from stream_kde.adapters.spark.wills import with_wills
from stream_kde.durations import Duration, seconds
from stream_kde.settings import above

__all__ = ["recorded", "reports"]


def reports(
    frame: DataFrame,
    settings: Settings | None = None,
    *,
    idle: Duration | None = None,
) -> DataFrame:
    """A row for each series: once for a batch, and in each micro-batch with news for a stream.

    Args:
        frame: Readings (`series`, `time`, `value`) or messages (`topic`, `payload`, `received`).
        settings: As for `replay` or the service.
        idle: Seconds without a row, or such as "7d", after which a stream forgets a source.
    """
    settings = settings or Settings()
    Pipeline(settings)  # refuses impossible settings here, rather than in every task
    idle = None if idle is None else above("idle", seconds(idle), 0)
    rows = normalised(frame)
    if "topic" in rows.columns:
        rows = with_wills(rows)
    if not frame.isStreaming:
        ordered = rows.repartition("source").sortWithinPartitions("source", "time", "row")
        return ordered.mapInPandas(
            partial(worker_tasks.whole_groups, settings), worker_tasks.OUTPUT
        )
    if idle:
        # Spark's own timeouts by processing time would keep a query under `availableNow` running
        # for ever. So each micro-batch's start is the event time, which moves only with new rows.
        rows = rows.withColumn("seen", sql.current_timestamp())
        rows = rows.withWatermark("seen", f"{worker_tasks.WATERMARK_DELAY} seconds")
    return rows.groupBy("source").applyInPandasWithState(
        partial(worker_tasks.continued_group, settings, idle),
        worker_tasks.OUTPUT,
        worker_tasks.STATE,
        "update",
        GroupStateTimeout.EventTimeTimeout if idle else GroupStateTimeout.NoTimeout,
    )

"""The columns that the tasks take, made from the user's in Spark's own SQL."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.readwriter import DataFrameReader
from pyspark.sql.streaming.readwriter import DataStreamReader
from pyspark.sql.types import AtomicType

_READINGS, _MESSAGES = ("series", "time", "value"), ("topic", "payload", "received")
_LOG = "tst string, topic string, retain int, payload string, payload_base64 string"
# A Sparkplug node's births, data and deaths explain each other, so they share a source.
_SPARKPLUG = r"^(spBv1\.0/[^/]+)/[^/]+/([^/]+).*"


def recorded(reader: DataFrameReader | DataStreamReader, folder: str) -> DataFrame:
    """The messages that `stream-kde record` writes, given `spark.read` or `spark.readStream`."""
    lines = reader.schema(_LOG).json(folder)
    # Times that Spark cannot read are left null, and so are counted.
    return lines.select(
        "topic",
        sql.coalesce(
            sql.try_to_binary("payload_base64", sql.lit("base64")), lines.payload.cast("binary")
        ).alias("payload"),
        lines.tst.try_cast("timestamp").alias("received"),
        "retain",
    )


def normalised(frame: DataFrame) -> DataFrame:
    """`source` and `time`, and then `value`, or `topic`, `payload` and `retain`."""
    types = {field.name.lower(): field.dataType for field in frame.schema}
    needed = next((names for names in (_READINGS, _MESSAGES) if types.keys() >= {*names}), None)
    if needed is None:
        raise ValueError(
            f"the frame needs the columns {', '.join(_READINGS)}, or else {', '.join(_MESSAGES)}; "
            f"it has {', '.join(frame.columns)}"
        )
    for name in needed:
        if not isinstance(types[name], AtomicType):
            raise ValueError(f"the column {name} cannot be of type {types[name].simpleString()}")
    name = sql.coalesce(sql.col(needed[0]).cast("string"), sql.lit(""))
    if needed is _READINGS:
        columns = {
            "source": name,
            "time": _seconds("time", types["time"].typeName()),
            "value": sql.col("value").try_cast("double"),
        }
    else:
        payload = sql.col("payload")
        payload = payload if types["payload"].typeName() == "binary" else payload.cast("string")
        retain = sql.col("retain").try_cast("boolean") if "retain" in types else sql.lit(False)
        columns = {
            "source": sql.regexp_replace(name, _SPARKPLUG, "$1/$2"),
            "time": _seconds("received", types["received"].typeName()),
            "topic": name,
            "payload": sql.coalesce(payload.cast("binary"), sql.lit(b"")),
            "retain": sql.coalesce(retain, sql.lit(False)),
        }
    if not frame.isStreaming:
        # Rows that share a time keep the order in which they were stored.
        columns["row"] = sql.monotonically_increasing_id()
    return frame.select(*(column.alias(name) for name, column in columns.items()))


def _seconds(name: str, kind: str) -> Column:
    """A time without a zone is taken as UTC, whatever the session's zone is."""
    column = sql.col(name)
    if kind in ("date", "timestamp_ntz"):
        epoch = sql.lit("1970-01-01").cast("timestamp_ntz")
        return sql.timestamp_diff("microsecond", epoch, column.cast("timestamp_ntz")) / 1e6
    if kind == "string":
        return sql.coalesce(column.try_cast("double"), column.try_cast("timestamp").cast("double"))
    return column.try_cast("double")

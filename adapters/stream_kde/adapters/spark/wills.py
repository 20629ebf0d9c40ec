"""Copies each last will, or other availability message, to all of its device's topics.

Spark handles each topic apart, so they would not otherwise learn that the device went offline.
"""

from urllib.parse import unquote

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from stream_kde.adapters.decoding.availability import LONGEST, availability_of

# The devices that a topic may belong to: "a/b/c" gives "a", "a/b" and "a/b/c".
_DEVICES = "transform(split(source, '/'), (_, level) -> substring_index(source, '/', level + 1))"


def with_wills(messages: DataFrame) -> DataFrame:
    """Adds a `copy` of each such message for every other source under its device."""
    sources = messages.select("source").distinct()
    under = sources.withColumn("device", sql.explode(sql.expr(_DEVICES)))
    # Spark would call a deterministic function twice: for the column, and for the filter on it.
    device = sql.pandas_udf(_devices, "string").asNondeterministic()("topic", "payload")
    short = messages.where(sql.length("payload") <= LONGEST).drop("source")
    wills = short.withColumn("device", device).where("device is not null")
    copies = wills.join(under, "device").where("source != topic").drop("device")
    return messages.withColumn("copy", sql.lit(False)).unionByName(
        copies.withColumn("copy", sql.lit(True))
    )


def _devices(topics: pd.Series, payloads: pd.Series) -> pd.Series:
    kinds = {topic: availability_of(topic) for topic in topics.unique()}
    devices = [
        unquote(kind.source) if kind and kind.is_there(payload) is not None else None
        for kind, payload in zip(map(kinds.get, topics), payloads, strict=True)
    ]
    return pd.Series(devices, dtype=object)

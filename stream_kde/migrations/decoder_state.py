"""Brings up to date what a pipeline's decoder had learnt about its topics."""

from typing import Any
from urllib.parse import unquote


def migrate_decoder(saved: dict[str, Any], version: int) -> dict[str, Any]:
    """Versions 1 and 2 kept no roles. The decoder reads most of them from the series' names.

    Two things are not in those names, and become verdicts here: the id of a topic's first device,
    whose series have no `@id=` label, and a quality flag for which 0 was found to mean bad.
    """
    memory = saved.setdefault("decoder", {})
    topics: dict[str, Any] = memory.setdefault("topics", {})

    def add(topic: str, path: list[str], **verdict: Any) -> None:
        verdicts = topics.setdefault(unquote(topic), {"verdicts": {}})["verdicts"]
        verdicts[tuple(path)] = {"why": "an earlier release", "settled": True, **verdict}

    for start, label in memory.pop("sole_ids", {}).items():  # such as "pump/@id=": "7"
        topic, _, labels = start.partition("/@")
        if "," not in labels:
            add(topic, [labels.removesuffix("=")], role="identity", first=label)
    for name in set(memory.pop("proven", ())).difference(saved["series"]):
        source, _, field = name.partition("/.")
        path = [unquote(key) for key in field.split(".")]
        # Other flags need no verdict: their convention is found again from the next messages.
        if path[-1].lower() in ("quality", "q", "status", "statuscode"):
            add(source.partition("/@")[0], path, role="quality", codes="classic", of=[path[:-1]])
    return saved

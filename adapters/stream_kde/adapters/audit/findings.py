"""Works out `plan`'s answer for each series and device, from a recording or from saved state."""

import math
import re
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from msgspec.structs import replace

from stream_kde.adapters.audit.bench import Field
from stream_kde.adapters.audit.question import Question
from stream_kde.adapters.audit.recommending import Decision, decide
from stream_kde.adapters.audit.totals import by_device, device_of
from stream_kde.adapters.audit.tracks import Track, tracking
from stream_kde.adapters.files.cores import on_cores
from stream_kde.adapters.files.relayed import unthinned_in
from stream_kde.adapters.files.replay import feed_into
from stream_kde.adapters.files.spooled import Stored
from stream_kde.adapters.names import fields_of, selects, topic_of
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.readings import Traffic
from stream_kde.adapters.relay.field_account import promises_of
from stream_kde.adapters.runtime.compiling import compiling_explained
from stream_kde.adapters.settings import TopicSettings
from stream_kde.adapters.settings.control import TASMOTA_RANGE
from stream_kde.adapters.storage.recovery import saved_pipeline
from stream_kde.adapters.storage.store import StoreError
from stream_kde.estimate import Estimate
from stream_kde.plans.advice import Advice, Plan
from stream_kde.plans.thinning import try_plan_on
from stream_kde.state import StateError

_ENOUGH_MESSAGES = 60  # to sample per device, to learn whether the relay can thin its topic


class Finding(NamedTuple):
    advice: Advice
    plan: Plan
    promises: Mapping[str, Any]  # that the relay was tried with
    spec: tuple[float, float] | None
    decision: Decision  # for its device
    alone: Decision | None  # for the series by itself, if that was asked for
    limits: bool  # whether it sets its device's interval

    @property
    def provisional(self) -> bool:
        return bool(self.advice.readings) and not self.advice.settled


class _Rows(NamedTuple):
    """What only a recording provides. For saved state, all of it is empty."""

    tracks: Mapping[str, Track] = {}
    traffic: Traffic | None = None  # of the whole file
    unthinned: Mapping[str, str] = {}  # why the relay cannot thin a topic


def audits(findings: Mapping[str, Finding]) -> list[tuple[str, Decision, dict[str, Finding]]]:
    """Each device's name, its decision, and the findings for its series."""
    grouped = by_device(findings).items()
    return [(name, next(iter(own.values())).decision, own) for name, own in grouped]


def in_recording(pipeline: Pipeline, recording: Stored, question: Question) -> dict[str, Finding]:
    with tracking(pipeline, lambda _: True) as tracks, compiling_explained():
        feed_into(pipeline, recording)
        names = [*filter(set(pipeline.series).__contains__, tracks)]
        # A table has no topics, so its bytes are shared out by readings.
        in_file = Traffic(
            0, sum(pipeline.estimator(name).readings for name in names), recording.size
        )
        devices = by_device(dict.fromkeys(names)).values()
        rows = _Rows(tracks, in_file, unthinned_in(recording, _ENOUGH_MESSAGES * len(devices)))
        found = on_cores(partial(_device, pipeline, question, rows), list(devices))
    return {name: finding for each in found for name, finding in each.items()}


def in_state(folder: Path, pattern: str, question: Question) -> dict[str, Finding]:
    found: dict[str, Finding] = {}
    with saved_pipeline(folder) as pipeline:
        chosen = dict.fromkeys(name for name in pipeline.series if selects((pattern,), name))
        for names in by_device(chosen).values():
            try:
                found |= _device(pipeline, question, _Rows(), names)
            except StateError as error:
                raise StoreError(f"{folder}: {error}") from None
            for name in names:
                pipeline.release(name)
    return found


def _device(
    pipeline: Pipeline, question: Question, rows: _Rows, names: Iterable[str]
) -> dict[str, Finding]:
    answers, fields = {}, {}
    for name in names:
        estimate, track = pipeline.estimator(name).estimate(), rows.tracks.get(name, ())
        advice, plan = _answer(estimate, question)
        if track and (question.as_json or not question.is_audit):
            plan = replace(plan, trial=try_plan_on(track, plan, estimate.settings))
        answers[name] = advice, plan
        fields[name] = _field(name, estimate, advice, pipeline.settings.for_series(name), question)
        if question.is_audit and track:
            # The rows are audited as they were sent: all of them, and a counter's as counts.
            advice = replace(advice, readings=estimate.readings)
            fields[name] = fields[name]._replace(advice=advice, record=track)
    topic = unquote(topic_of(next(iter(fields))))  # a device's series all share one
    traffic = pipeline.traffic.get(topic, rows.traffic)

    def decided(own: Mapping[str, Field], unthinned: str | None = None) -> Decision:
        device = device_of({name: field.advice for name, field in own.items()}, traffic)
        by_field = {fields_of(name): field for name, field in own.items()}
        return decide(device, by_field, unthinned)._replace(chosen=question.way)

    whole, found = decided(fields, rows.unthinned.get(topic)), {}
    for name, field in fields.items():
        alone, limits = None, name == whole.device.limited_by
        if question.as_csv or question.as_json:
            alone = whole if len(fields) == 1 else decided({name: field})
        found[name] = Finding(*answers[name], field.promises, field.spec, whole, alone, limits)
    return found


def _field(
    name: str, estimate: Estimate, advice: Advice, given: TopicSettings, question: Question
) -> Field:
    tolerance = question.tolerance(name) or given.tolerance
    promises = promises_of(replace(given, tolerance=tolerance)) | {"heartbeat": given.heartbeat}
    spacing, axes = estimate.spacing or 0, estimate.dimensions
    low, high = estimate.settings.circular or (0, math.inf)
    spec, triggers = given.spec if "spec" in promises else None, True
    if question.system == "tasmota":
        # Tasmota reports at least once an hour, and on a change of active power alone.
        promises["heartbeat"] = min(given.heartbeat or math.inf, TASMOTA_RANGE[1])
        triggers = re.split("[./]", name)[-1].lower() == "power"
    return Field(advice, spacing, promises, (), axes, high - low, spec, triggers)


def _answer(estimate: Estimate, question: Question) -> tuple[Advice, Plan]:
    kept, advice = estimate.settings, estimate.advice
    if question.n:
        return advice, estimate.budget_plan(question.n)
    if question.error and not question.period:
        return advice, estimate.accuracy_plan(question.error)
    if question.period in (None, kept.period) and question.error in (None, kept.error):
        return advice, estimate.period_plan
    was = f"--period {kept.period:g} --error {kept.error:g}" if kept.period else "no period"
    reason = (
        f"This series was saved with {was}, and its readings are gone. Leave out --period, plan "
        "from a recording, or reset it and run with these flags."
    )
    return Advice(reason=reason, readings=advice.readings), Plan(question="period", reason=reason)

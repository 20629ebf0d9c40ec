"""Puts a question to each series of a recording, or of the service's saved state."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

import msgspec

from stream_kde.adapters.audit.totals import traffic_of
from stream_kde.adapters.audit.tracks import tracking
from stream_kde.adapters.files.replay import feed_into
from stream_kde.adapters.files.stored import Stored
from stream_kde.adapters.names import fields_of, selects
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.readings import Traffic
from stream_kde.adapters.storage.recovery import saved_pipeline
from stream_kde.adapters.storage.store import StoreError
from stream_kde.plans.advice import Advice, Deadband, Plan
from stream_kde.plans.thinning import try_deadband, try_plan_on
from stream_kde.state import StateError

if TYPE_CHECKING:
    from stream_kde import Estimate


class Question(NamedTuple):
    """With `n`, a budget. With `error` but no `period`, an accuracy. Otherwise the advice."""

    n: int | None = None
    period: float | None = None
    error: float | None = None
    tolerances: tuple[tuple[str, float], ...] = ()  # by a glob of the field's name
    trial: bool = False

    @property
    def is_audit(self) -> bool:
        return not self.n and bool(self.period or not self.error)

    def tolerance(self, series: str) -> float | None:
        """That of the last glob to match."""
        field = unquote(fields_of(series) or series)
        matching = [units for glob, units in self.tolerances if fnmatchcase(field, glob)]
        return matching[-1] if matching else None


class Finding(NamedTuple):
    advice: Advice
    plan: Plan
    traffic: Traffic | None = None  # of its topic, or else of its file, which has no messages
    deadband: Deadband | None = None


def in_recording(
    pipeline: Pipeline, recording: Stored, question: Question
) -> Iterator[tuple[str, Finding]]:
    def is_tried(name: str) -> bool:
        return question.trial or question.tolerance(name) is not None

    with tracking(pipeline, is_tried) as tracks:
        feed_into(pipeline, recording)
        readings = sum(pipeline.estimator(name).readings for name in pipeline.series)
        in_files = Traffic(0, readings, recording.size)
        for report in pipeline.reports():
            name, estimate = report.series, report.estimate
            estimator = pipeline.estimator(name)
            plan, deadband, settings = _answer(estimate, question), None, estimate.settings
            if question.trial:
                trial = try_plan_on(partial(tracks[name].held, estimator), plan, settings)
                plan = msgspec.structs.replace(plan, trial=trial)
            if (tolerance := question.tolerance(name)) is not None:
                deadband = try_deadband(tracks[name].held(estimator), tolerance, settings)
            yield (
                name,
                Finding(
                    estimate.advice, plan, traffic_of(name, pipeline.traffic) or in_files, deadband
                ),
            )
    pipeline.tally.troubles.raise_if_failed()


def in_state(folder: Path, pattern: str, question: Question) -> Iterator[tuple[str, Finding]]:
    with saved_pipeline(folder) as pipeline:
        for name in pipeline.series:
            if selects((pattern,), name):
                try:
                    estimate = pipeline.estimator(name).estimate()
                except StateError as error:
                    raise StoreError(f"{folder}: {error}") from None
                pipeline.release(name)
                plan = _answer(estimate, question)
                advice = estimate.advice
                if not _was_kept(estimate, question):
                    advice = Advice(reason=plan.reason, readings=advice.readings)
                yield name, Finding(advice, plan, traffic_of(name, pipeline.traffic))


def _answer(estimate: "Estimate", question: Question) -> Plan:
    if question.n:
        return estimate.budget_plan(question.n)
    if question.error and not question.period:
        return estimate.accuracy_plan(question.error)
    if _was_kept(estimate, question):
        return estimate.period_plan
    kept = estimate.settings
    was = f"--period {kept.period:g} --error {kept.error:g}" if kept.period else "no period"
    return Plan(
        question="period",
        reason=f"This series was saved with {was}, and its readings are gone. Leave out --period, "
        "plan from a recording, or reset it and run with these flags.",
    )


def _was_kept(estimate: "Estimate", question: Question) -> bool:
    kept = estimate.settings
    same = question.period == kept.period and question.error in (None, kept.error)
    return same or not question.period

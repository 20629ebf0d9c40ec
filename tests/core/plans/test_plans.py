import runpy

import numpy as np
import pytest
from msgspec.structs import astuple
from scipy.stats import kstest, norm
from support import ROOT, cycles, halves

from stream_kde import StreamKDE
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.settings import Settings
from stream_kde.clock.timeline import Timeline
from stream_kde.plans import budgets
from stream_kde.plans.advice import Plan
from stream_kde.plans.thinning import try_plan, try_plan_on
from stream_kde.simulators import diffusion, ornstein_uhlenbeck

STEP = 0.02
PLAIN = StreamKDE().settings
VALUES = ornstein_uhlenbeck(200_000, STEP, seed=1)
TIMES = STEP * np.arange(VALUES.size)


def fed(values=VALUES, times=TIMES, **settings):
    kde = StreamKDE(**settings)
    kde.update_many(values, times[: len(values)])
    return kde


def test_a_budget_s_promises_hold_on_fresh_runs():
    plan = fed().estimate().budget_plan(1_000)
    assert 0.56 / 1.5 < plan.interval < 0.56 * 1.6
    assert (plan.duration, plan.saving) == pytest.approx(
        (1e3 * plan.interval, plan.interval / STEP)
    )
    runs = [ornstein_uhlenbeck(1_000, plan.interval, seed) for seed in range(200)]
    assert 0.8 < np.mean([kstest(run, "norm").statistic <= plan.error for run in runs]) < 0.995
    grid = np.linspace(-5, 5, 201)
    errors = [fed(run).estimate().pdf(grid) - norm.pdf(grid) for run in runs[:30]]
    real = np.sqrt(np.mean(np.square(errors)) / np.mean(norm.pdf(grid) ** 2))
    assert real / 1.6 < plan.density_error < real * 1.6


def test_a_budget_s_error_holds_nine_times_in_ten_over_many_calibrations():
    held, ranks = [], (np.arange(1_000) + 0.5) / 1_000
    for seed in range(12):
        plan = fed(ornstein_uhlenbeck(20_000, STEP, seed)).estimate().budget_plan(1_000)
        runs = np.sort([ornstein_uhlenbeck(1_000, plan.interval, 99 + k) for k in range(200)])
        held += list(np.abs(norm.cdf(runs) - ranks).max(axis=1) + 5e-4 <= plan.error)
    assert np.mean(held) == pytest.approx(0.9, abs=0.04)


def test_only_a_clear_rise_of_the_inflation_is_named_as_a_resonance():
    curve = [(1, 9), (2, 4), (3, 4.5), (4, 8), (5, 1), (6, 1.9)]
    assert budgets.resonant(curve, limit=2) == (4,)


def test_an_accuracy_is_reached_and_not_by_a_needless_margin():
    plan = fed().estimate().accuracy_plan(0.03)
    runs = (ornstein_uhlenbeck(plan.readings, plan.interval, seed) for seed in range(200))
    assert 0.022 < np.quantile([kstest(run, "norm").statistic for run in runs], 0.9) < 0.034


@pytest.mark.parametrize("values", [np.empty(0), np.ones(5_000), VALUES[:3]])
def test_without_evidence_there_is_a_reason_and_no_interval(values):
    estimate = fed(values).estimate()
    for plan in (estimate.budget_plan(100), estimate.accuracy_plan(0.05), estimate.period_plan):
        assert plan.interval is None
        assert plan.reason
        assert try_plan(plan, values, TIMES[: values.size]) is None


@pytest.mark.parametrize(
    "settings", [{"period": "soon"}, {"period": 0}, {"period": 60, "error": 5}, {"period": np.nan}]
)
def test_impossible_settings_are_refused(settings):
    with pytest.raises(ValueError, match=r"period|error|duration"):
        StreamKDE(**settings)


@pytest.mark.parametrize(("period", "error"), [(20, 0.05), (200, 0.05), (400, 0.01)])
def test_the_period_plan_holds_on_fresh_readings_and_is_not_timid(period, error):
    plan = fed(period=period, error=error).estimate().period_plan
    fresh = ornstein_uhlenbeck(1_000_000, STEP, seed=2), STEP * np.arange(1_000_000)
    slower = Plan(
        question="period", reason="", interval=2.5 * plan.interval, duration=period, error=error
    )
    assert try_plan(plan, *fresh).held >= 0.9 > try_plan(slower, *fresh).held


def test_a_ramp_needs_no_stationarity():
    # n even readings of a ramp are off by up to 1/n, so 5% takes 10 to 20 of them.
    estimate = fed(1e9 + TIMES, period=100).estimate()
    assert estimate.status == "drifting"
    assert 10 <= estimate.period_plan.readings <= 30


def test_the_period_plan_follows_the_most_demanding_axis():
    both = np.column_stack([TIMES, diffusion(TIMES.size, STEP, seed=3, d=1)])[:50_000]
    joint, alone = (fed(x, period=100).estimate().period_plan for x in (both, both[:, 1]))
    assert joint.interval == pytest.approx(alone.interval, rel=0.2)


def test_the_period_plan_names_a_resonance_and_keeps_clear_of_it():
    cycle = 100 / 2**8.125
    values = np.sin(2 * np.pi * TIMES / cycle) + 0.05 * VALUES
    plan = fed(values, period=100).estimate().period_plan
    assert plan.saving > 10
    assert any(each == pytest.approx(cycle) for each in plan.avoid)
    assert try_plan(plan, values, TIMES).held >= 0.9


@pytest.mark.parametrize("period", [1e-300, 1e-3, 1e15])
def test_a_period_out_of_all_proportion_gets_a_reason(period):
    plan = fed(VALUES[:5_000], period=period).estimate().period_plan
    assert (plan.interval, "no whole period" in plan.reason) == (None, True)


def test_advice_to_keep_uneven_readings_is_not_tried_as_an_even_interval():
    random = np.random.default_rng(0)
    values, times = random.normal(size=2_000), random.uniform(1, 9, 2_000).cumsum()
    plan = fed(values, times, period=100).estimate().period_plan
    trial = try_plan(plan, values, times)
    assert (plan.saving, plan.settled, trial.kept, trial.held) == (1, True, 2_000, 1)


def test_the_trial_agrees_with_a_naive_thinning():
    plan = Plan(question="period", reason="", interval=5.0, duration=100.0, error=0.1)
    days = VALUES[::25][:3_000].reshape(30, 100)
    gaps = [kstest(day[2::5], day, method="asymp").statistic for day in days]
    trial = try_plan(plan, days.ravel(), np.arange(3_000.0))
    assert (trial.stretches, trial.kept) == (30, 600)
    assert (trial.typical_error, trial.worst_error) == pytest.approx((np.median(gaps), max(gaps)))


@pytest.mark.parametrize("name", ["sine of 0.5 s in slow noise", "on and off, 2 s"])
def test_the_advised_cadence_does_not_resonate(name):
    signal = cycles.SIGNALS[name]
    plan = cycles.advised(signal, seed=0)
    assert cycles.true_inflation(signal, plan.interval) <= 2.5
    assert max(cycles.true_inflation(signal, each) for each in plan.avoid) > 2.5


def test_advice_from_half_of_each_real_recording_holds_on_the_other_half(shared):
    paths = sorted(path for path in (shared / "recordings").iterdir() if path.suffix != ".tsv")
    series = [each[1:] for path in paths for each in halves.series_in(path)]
    trials = [halves.trial(x, t, x.size // 2) for x, t in series if x.size > 1_000 and np.ptp(x)]
    assert np.mean([each.settled for each in trials]) >= 0.95
    assert np.mean([each.held for each in trials if each.held is not None]) >= 0.93
    assert np.mean(np.log([each.saving for each in trials])) > np.log(3)


def test_the_running_report_carries_the_period_plan():
    for period, expected in ((None, None), (100.0, fed(period=100).estimate().period_plan)):
        pipeline = Pipeline(Settings().overridden(period=period))
        pipeline.extend("tank", VALUES, TIMES)
        report = pipeline.report("tank")
        assert report.from_json(report.to_json()).plan == expected


@pytest.mark.parametrize("question", ["period", "budget"])
def test_a_trial_is_the_same_in_pieces(question):
    plan = Plan(question=question, reason="", interval=0.7, duration=70.0, error=0.1)
    values, times = np.column_stack([VALUES, VALUES[::-1].round()])[:30_000], TIMES[:30_000]
    timeline, pieces = Timeline.new(), (np.array_split(each, 23) for each in (values, times))
    record = filter(None, [*map(timeline.push, *pieces), timeline.finish()])
    whole = astuple(try_plan(plan, values, times))
    assert astuple(try_plan_on(record, plan, PLAIN)) == pytest.approx(whole)


@pytest.mark.parametrize("first", [1.0, (1.0, 2.0)])
def test_a_counter_is_reported_on_before_it_has_a_rate(first):
    pipeline = Pipeline(Settings().overridden(counter=True))
    pipeline.extend("meter", [first], [0.0])
    report = pipeline.report("meter")
    assert (report.readings, report.advice.interval, report.grid) == (1, None, None)


def test_the_example_calibrates_a_device(capsys):
    runpy.run_path(str(ROOT / "examples" / "calibrate_device.py"))
    share = capsys.readouterr().out.rpartition(" for ")[2].partition("%")[0]
    assert float(share) / 100 == pytest.approx(norm.cdf(-1), abs=0.03)

import numpy as np
import pytest
from support.paced import START, Device, room

from stream_kde import StreamKDE
from stream_kde.plans import pacing
from stream_kde.plans.pacing import Pacer, Policy
from stream_kde.settings import Settings
from stream_kde.simulators import Sensor

DAY, STEP = 86_400, 120
POLICY = Policy(minimum=10, maximum=DAY)


def drive(device, pacer=None, *, obey=True, restarts=False):
    """Returns the pacer, and the intervals that it sent."""
    pacer, sent = pacer or Pacer(POLICY), []
    while readings := device.read(10):
        for time, values in readings:
            for name, value in values.items():
                if value == value:
                    pacer.add(name, value, time)
        if interval := pacer.command(device.now):
            sent.append(interval)
            if obey:
                device.obey(interval)
        if restarts and len(device.sent) % 500 == 0:
            pacer = pacing.decode(pacing.encode({"": pacer}))[""]
    return pacer, sent


def a_room(days, **more):
    times, fields = room(days, STEP)
    return Device(times, **fields, **{name: make(times) for name, make in more.items()})


def noise(times):
    return np.random.default_rng(2).standard_normal(times.size)


def test_a_drifting_room_is_paced_by_its_most_demanding_field_and_checked_rarely():
    device = a_room(110, energy=np.sqrt, setpoint=lambda times: 20.0 + (times > DAY / 100))
    pacer, sent = drive(device)
    starts = np.array([time - device.times[0] for time, _ in device.commands]) / DAY
    assert (3 < starts[0] < 3.5, sent[1::2], pacer.reason) == (
        True,
        [STEP, STEP],
        "humidity allows no slower",
    )
    assert np.diff(starts)[1::2].sum() / (110 - starts[0]) == pytest.approx(0.02, abs=0.005)
    assert min(sent[::2]) > 4 * STEP
    assert np.mean(device.gaps(DAY)[:, :2] <= 0.05) >= 0.9


def test_neither_the_interval_nor_delta_star_creeps_up_with_pacing():
    times, values = Sensor(interval=0.05, seed=2).read(400_000)
    policy = Policy(minimum=0.05, maximum=60, rest=1, checking=0.25)
    pacer, sent = drive(Device(times, level=values), Pacer(policy))
    assert (len(sent) > 6, set(sent[1::2]), len(set(sent[::2]))) == (True, {0.05}, 1)
    assert 0.37 < sent[0] < 0.84
    assert pacer.estimators["level"].estimate().delta_star == pytest.approx(sent[0], rel=0.01)


def test_a_check_speeds_up_a_device_whose_signal_has_grown_rougher():
    times, fields = room(20, STEP)
    rough = fields["temperature"] + 0.5 * noise(times) * (times > 4 * DAY)
    _, sent = drive(Device(times, level=rough), Pacer(POLICY._replace(checking=0.2)))
    assert sent[2] < sent[0] / 2


def test_a_signal_that_grows_rougher_brings_its_check_forward():
    times, fields = room(24, STEP)
    rough = fields["temperature"] + noise(times) * (times > 8 * DAY)
    _, sent = drive(device := Device(times, level=rough))
    checked = device.commands[1][0] - device.times[0]
    assert (8 < checked / DAY < 12, sent[1], sent[-1] < sent[0] / 3) == (True, STEP, True)
    assert np.mean(device.gaps(DAY)[-5:] <= 0.05) >= 0.8


def test_a_check_measures_delta_star_anew():
    times, values = Sensor(interval=0.05, seed=2).read(100_000)
    values[30_000:] = Sensor(interval=0.2, seed=3).read(70_000)[1]  # four times as quick
    policy = Policy(minimum=0.05, maximum=60, rest=1, checking=0.25)
    pacer, sent = drive(Device(times, level=values), Pacer(policy))
    assert sent[0] > 2 * sent[-1] or sent[0] > 2 * sent[-2]
    assert 0.09 < pacer.estimators["level"].estimate().delta_star < 0.22


def test_a_tank_that_fills_and_is_dumped_has_its_say():
    plain, tank = (drive(a_room(4, **more))[1] for more in ({}, {"tank": lambda t: t % 7_100}))
    assert tank[0] < plain[0]


def test_the_field_that_holds_a_device_back_is_named():
    pacer, sent = drive(a_room(4, hiss=noise))
    assert (sent, pacer.held_back) == ([], ("hiss", "No readings can be spared."))


@pytest.mark.parametrize("before", [np.nan, 0.0], ids=["new", "was constant"])
def test_a_field_that_wakes_brings_a_check(before):
    pacer, sent = drive(a_room(9, hiss=lambda t: np.where(t > 5 * DAY, noise(t), before)))
    assert (sent[1], sent[-1] < 2 * STEP, "hiss" in pacer.reason) == (STEP, True, True)


def test_a_rare_field_keeps_no_check_waiting():
    assert drive(a_room(4, alarm=lambda t: np.where(t % 36_000 == 0, noise(t), np.nan)))[1]


def test_a_window_too_short_for_days_does_not_wait_for_them():
    times = np.arange(0.0, 30_000, 2)
    pacer, level = Pacer(Policy(minimum=2, maximum=600)), noise(times).cumsum()
    pacer.add("level", 0.0, START - 2, Settings(window=20_000))
    assert drive(Device(times, level=level), pacer)[1]


def test_a_check_that_finds_little_change_keeps_the_interval():
    times, fields = room(11, STEP, seed=2)
    policies = (POLICY._replace(checking=0.4, hysteresis=factor) for factor in (1.25, 1))
    steady, free = (drive(Device(times, level=fields["humidity"]), Pacer(p))[1] for p in policies)
    assert (len(set(steady[::2])), len(set(free[::2])) > 1) == (1, True)


def test_lost_messages_are_allowed_for():
    times, fields = room(4, STEP)
    arrives = np.random.default_rng(3).random(times.size) < 0.7
    device = Device(times[arrives], level=fields["temperature"][arrives])
    pacer, (interval,) = drive(device)
    advice = pacer.estimators["level"].estimate().advice
    assert interval == pytest.approx(0.7 * advice.interval, rel=0.2)  # advice moves by 19% a step


def test_a_limit_does_not_put_a_device_in_step_with_its_cycle():
    times = np.arange(0.0, 6 * DAY, 30)
    device = Device(times, level=np.sin(2 * np.pi * times / 600) + 0.05 * noise(times))
    settings, pacer = Settings(period=DAY, error=0.1), Pacer(Policy(minimum=30, maximum=300))
    pacer.add("level", 0.0, device.times[0] - 30, settings)
    _, (interval,) = drive(device, pacer)
    assert (250 < interval < 300, device.gaps(DAY).max() < 0.1) == (True, True)


def test_limits_and_steps_bind():
    assert drive(a_room(4), Pacer(POLICY._replace(maximum=200)))[1] == [200]
    policy = Policy(minimum=10, maximum=3600, step=1)
    assert [policy.allowed(each) for each in (0.4, 1.0, 59.9, 1e6)] == [10, 10, 59, 3600]


def test_a_deaf_device_hears_ever_fewer_commands():
    _, sent = drive(a_room(6), obey=False)
    assert (len(set(sent)), 4 < len(sent) < 10) == (1, True)


def test_a_restart_changes_no_decision():
    policy = POLICY._replace(checking=0.3)
    plain, restarted = (drive(a_room(9), Pacer(policy), restarts=r)[1] for r in (False, True))
    assert (len(plain) >= 3, restarted) == (True, plain)


def test_a_paced_device_says_what_it_has_saved_and_claims_no_more():
    pacer, (interval,) = drive(a_room(6))
    advice = pacer.estimators["humidity"].estimate().advice
    assert (advice.saving, advice.saved) == (1, pytest.approx(interval / STEP))
    assert advice.interval == pytest.approx(interval, rel=0.01)


def test_an_idle_machine_is_not_paced_until_its_work_has_been_seen():
    times = np.arange(0.0, 9 * DAY, 60)
    working = 5 + 0.1 * noise(times) + 900 * (times % 1_900 < 300)
    power = np.select([times < 7_200, times < 3.5 * DAY], [5 + 0.02 * noise(times), 0], working)
    drive(device := Device(times, power=power.round(2)))
    assert all(time - device.times[0] > 5 * DAY for time, _ in device.commands)


def test_a_paced_device_that_gets_stuck_is_checked_and_left_at_its_own_rate():
    times, fields = room(12, STEP)
    pacer, sent = drive(Device(times, level=fields["humidity"] * (times < 5 * DAY)))
    assert (sent[1:], pacer.parting()) == ([STEP], None)


@pytest.mark.parametrize(
    ("silences", "timer"),
    [
        ([300, 2, 2, 2, 294] * 20, 300),
        ([2, 2, 2, 294] * 25, 300),
        ([59.7, 60.4, 120.1, 59.9] * 25, 60),
        (np.repeat(600 * np.arange(1, 8), [38, 30, 16, 6, 4, 4, 2]).tolist(), 1_200),
        ([437] * 100, 437),
        (np.linspace(56, 64, 100).tolist(), 64),
        ([2] * 96 + [250] * 4, None),
        (np.random.default_rng(0).exponential(60, 100).tolist(), None),
    ],
    ids=[
        "bursts",
        "a burst each time",
        "jitter and loss",
        "most lost",
        "odd",
        "wide jitter",
        "long bursts",
        "on change",
    ],
)
def test_a_device_s_own_interval_is_that_of_its_timer(silences, timer):
    assert pacing.timer_of(silences) == timer


def test_a_long_burst_is_not_taken_for_the_timer():
    times, pacer = np.append(300.0 * np.arange(1_200), 360_000 + np.arange(150.0)), Pacer(POLICY)
    (kde := StreamKDE()).update_many(np.sin(times / 13_751), times)
    for time in times:
        pacer.hear("level", 0.0, time)
    pacer.consider("level", kde.estimate())
    assert (pacer.command(0), "regular interval" in pacer.held_back[1]) == (None, True)


@pytest.mark.parametrize("seed", range(8))
def test_the_invariants_hold_through_bursts_loss_restarts_edits_and_sleep(seed):
    random = np.random.default_rng(seed)
    own, loss = random.choice([120, 137, 300]), random.choice([0, 0.1, 0.25])
    bursts, asleep_from = random.choice([0, 0.1, 0.5]), random.choice([np.inf, 12 * DAY])
    idle_from = random.uniform(2, 30) * DAY

    def policy():
        limits = random.choice([10, 60]), random.choice([100, 900, 3_600], p=[0.1, 0.3, 0.6])
        return Policy(*map(float, limits), step=[None, 1.0, 10.0][random.integers(3)], checking=0.3)

    def level(time):
        idle = idle_from < time < idle_from + 2 * DAY
        return 0.0 if idle else 20 + 3 * np.sin(time / 13_751) + random.normal(0, 0.02)

    pacer, interval, now, paced_since = Pacer(policy()._replace(maximum=3_600.0)), own, 0.0, None
    estimator, commands = StreamKDE(), []
    while now < 20 * DAY:
        now += interval
        times = now + 2.0 * np.arange(4 if random.random() < bursts else 1)
        for time in times[random.random(times.size) >= loss].tolist():
            estimator.update(value := level(time), time)
            pacer.hear("level", value, time)
        if random.random() < interval / (4 * 3_600):
            pacer.consider("level", estimate := estimator.estimate())
            pacer.fields["level"].mark(estimator)
            assert pacer.checking or estimate.advice.settled or pacer.fields["level"].readings < 16
        pacer.asleep = bool(now > asleep_from)
        command = pacer.command(now)
        if random.random() < interval / (3 * DAY):  # the service restarts, perhaps with an edit
            command = pacer.parting() or command
            pacer = pacing.decode(pacing.encode({"": pacer}))[""]
            if random.random() < 0.5:
                pacer.revise(policy())
        if random.random() < interval / (8 * DAY):  # the device restarts
            interval = own
        if command:
            assert own <= command
            assert not pacer.asleep
            commands.append(command)
            interval = command if random.random() >= loss else interval
        paced_since = (paced_since or now) if interval > 1.25 * own else None
        # A check is due after 2.4 days, and its command may be lost.
        assert pacer.asleep or now - (paced_since or now) < 6 * DAY
    assert max(commands) > 1.25 * own

import math
import sys

import pytest

from stream_kde.adapters.cli import main
from stream_kde.adapters.demo import Demo


@pytest.mark.parametrize(
    ("terminal", "flags", "seconds"),
    [(True, [], math.inf), (False, [], 20), (True, ["--duration", "3"], 3)],
)
def test_the_demo_stays_up_only_in_a_terminal(monkeypatch, terminal, flags, seconds):
    durations = []

    async def run(_, duration, listeners):
        durations.append(duration)

    monkeypatch.setattr(Demo, "run", run)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    main(["demo", "--json", *flags], standalone_mode=False)
    assert durations == [seconds]


async def test_the_demo_s_relay_thins_a_sensor():
    demo = Demo()
    await demo.run(3)
    relay = demo.reports["demo/office/temperature"].relay
    assert 0 < relay.messages_out < relay.messages_in
    assert f"sent on {relay.messages_out:,} of the" in demo.savings()[-1]

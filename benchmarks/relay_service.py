"""`stream-kde relay` between two Mosquittos: CPU a message, added delay, and kills.

    python benchmarks/relay_service.py [cost] [delay] [kills]

The cost is beside that of `stream-kde run` on the same burst of wandering sensors. The delay is
from the near broker to a subscriber of the far one, for a message that is due among many others.
`kills` takes about ten minutes, and a broken promise ends it with an AssertionError.
"""

import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import ordeals
from support.brokers import Mosquitto, wait_until
from support.fleet import START, Receiver, ServiceProcess, publish

from stream_kde.simulators import ornstein_uhlenbeck

TOPICS = 100


@contextmanager
def two_brokers():
    with (
        tempfile.TemporaryDirectory() as one,
        tempfile.TemporaryDirectory() as other,
        Mosquitto(one) as near,
        Mosquitto(other) as far,
    ):
        yield near, far


def wandering(messages, fields=1):
    """A message a minute on each topic."""
    steps = messages // TOPICS
    values = 20 + ornstein_uhlenbeck(messages * fields, 0.005, seed=0).reshape(-1, steps).T
    template = b'{"ts": %d' + b"".join(b', "x%d": %%.2f' % k for k in range(fields)) + b"}"
    return [
        (f"plant/{topic}", template % (START + 60 * step, *own))
        for step, row in enumerate(values.reshape(steps, TOPICS, fields).tolist())
        for topic, own in enumerate(row)
    ]


def cost(messages=200_000):
    for fields in 1, 3:
        burst = wandering(messages, fields)
        (plain, _), (relaying, saving) = _cost_of(burst, False), _cost_of(burst, True)
        print(
            f"{fields} field(s): {relaying:.1f} µs a message, run {plain:.1f}; {saving:.1f}× fewer"
        )


def _cost_of(burst, relaying):
    with two_brokers() as (near, far):
        config = f'[relay.to]\nurl = "{far.url}"' * relaying
        with ServiceProcess(near.folder, near.url, config) as service:
            service.wait_for("healthy")
            before = service.metrics()["process_cpu_seconds_total"]
            publish(near, burst)
            while True:
                time.sleep(1)  # asked seldom, since answering costs CPU too
                now = service.metrics()
                if now["messages_total"] >= len(burst) and not now.get("relay_waiting"):
                    seconds = now["process_cpu_seconds_total"] - before
                    sent = now.get("relay_messages_out_total", len(burst))
                    return 1e6 * seconds / len(burst), len(burst) / sent


def delay(seconds=30, rate=1000):
    """One message in every batch crosses its limits, and carries the time at which it left."""
    batches = 20 * seconds
    burst, size = wandering(seconds * rate), rate // 20
    with two_brokers() as (near, far), Receiver(far, "plant/alarm") as receiver:
        config = f'[relay.to]\nurl = "{far.url}"\n[topic."plant/alarm"]\nspec = [0, 1]'
        with ServiceProcess(near.folder, near.url, config) as service:
            service.wait_for("healthy")
            left = []
            for turn in range(batches):
                publish(near, burst[turn * size : (turn + 1) * size])
                time.sleep(np.random.default_rng(turn).uniform(0, 0.1))
                left.append(time.time())
                publish(near, [("plant/alarm", b"%d" % (turn % 2 * 2))])
            wait_until(lambda: len(receiver.got) == batches)
    delays = 1000 * (np.array([arrival for arrival, _, _ in receiver.got]) - left)
    median, high, worst = np.quantile(delays, [0.5, 0.99, 1])
    print(f"Delay: median {median:.1f} ms, 99% within {high:.1f}, worst {worst:.1f}")


def kills(times=300):
    with two_brokers() as (near, far):
        print(ordeals.relay_kills(near.folder, near, far, times=times, series=5, readings=20_000))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cost, delay, kills)}
    for name in sys.argv[1:] or parts:
        parts[name]()

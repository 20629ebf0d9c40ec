"""CPU per message of `stream-kde run`, beside a plain aiomqtt consumer; and the time to recover.

    python benchmarks/service_speed.py [listeners | fleet [SERIES]]

Each consumer is its own process and takes the same QoS 1 burst on 100 topics from Mosquitto.
The service has its journal on, and its cost includes a first and a last report on every series.
With `listeners` it times instead each of those, on a small and a large fleet of wandering sensors.
With `fleet` it times the reports on 20,000 series, which takes five minutes and 3 GB of disk.
"""

import asyncio
import json
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import ordeals
from support.brokers import Mosquitto
from support.fleet import START, ServiceProcess, publish, stream

TOPICS = 100
FLEETS = (30, 1500), (1000, 45)  # devices of three fields, and the messages of each
LISTENERS = {
    "history and metrics": "",
    "page": "[page]\nenabled = true",
    "events": "[events]\nenabled = true",
    "Home Assistant": "[home_assistant]\nenabled = true",
    "gauges": "[gauges]\nenabled = true",
    "control": '[[control]]\nsensors = "plant/$device"\ntopic = "cmd/$device"\n'
    "minimum = 30\nmaximum = 3600",
}


def service_costs(messages=200_000):
    """Seconds of CPU per message: (the service, aiomqtt + json + river's Histogram)."""
    burst = stream(TOPICS, messages // TOPICS)
    return _service_cost(burst), _peer_cost(burst)


def recovery_times(messages=150_000):
    """Seconds from starting to healthy: (with no state, with so many messages to replay)."""
    with tempfile.TemporaryDirectory() as folder, Mosquitto(folder) as broker:
        began = time.monotonic()
        with ServiceProcess(folder, broker.url, cold=True) as service:
            service.wait_for("healthy")
            fresh = time.monotonic() - began
            publish(broker, stream(TOPICS, messages // TOPICS))
            service.wait_for("messages_total", messages)
            service.stop(signal.SIGKILL)
            began = time.monotonic()
            service.start()
            service.wait_for("healthy")
            return fresh, time.monotonic() - began


def listener_costs(config):
    """For each fleet: seconds of CPU per message, until all have been taken."""
    template = b'{"ts": %d, "power": %.1f, "temperature": %.2f, "voltage": %d}'
    for devices, messages in FLEETS:
        walks = np.random.default_rng(5).normal(size=(messages, devices, 3)).cumsum(axis=0)
        burst = [
            (f"plant/{device}", template % (START + 30 * step, *fields))
            for step, row in enumerate((walks * (1, 0.1, 0.3) + (100, 20, 230)).tolist())
            for device, fields in enumerate(row)
        ]
        yield _service_cost(burst, config, reported=False)


def fleet_reports(series=20_000, rounds=4, spacing=30):
    """Every series has two days of readings, and hears another each `spacing` seconds.

    Gives the reports a second while all are due, and the CPU seconds of each. Then, once those are
    made, the share of a core that the service uses and the seconds by which reports lag.
    """
    with tempfile.TemporaryDirectory() as folder, Mosquitto(folder) as broker:
        service = ServiceProcess(folder, broker.url, cold=True)
        values, step = ordeals.save_fleet(service.state, series, spacing), 0

        def hear():
            nonlocal step
            payload = b'{"ts": %d, "value": %.3f}' % (START + spacing * (5000 + step), values[step])
            step += 1
            for numbers in np.array_split(np.arange(series), spacing):
                publish(broker, ((f"plant/{number}", payload) for number in numbers))
                time.sleep(1)
                yield time.monotonic(), service.metrics()

        with service:
            service.wait_for("healthy")
            first = []
            while not first or first[-1][1]["reports_total"] < series:
                first += hear()
            later = [sample for _ in range(rounds) for sample in hear()]
    due = [sample for sample in first if sample[1]["reports_total"] < series]
    lag = max(metrics["report_delay_seconds"] for _, metrics in later)
    rate, cpu = _rate(due, "reports_total"), "process_cpu_seconds_total"
    return rate, _rate(due, cpu) / rate, _rate(later, cpu), lag


def _rate(samples, metric):
    (began, first), (ended, last) = samples[0], samples[-1]
    return (last[metric] - first[metric]) / (ended - began)


def _service_cost(burst, config="", reported=True):
    with (
        tempfile.TemporaryDirectory() as folder,
        Mosquitto(folder) as broker,
        ServiceProcess(folder, broker.url, config) as service,
    ):
        service.wait_for("healthy")
        before = service.metrics()["process_cpu_seconds_total"]
        publish(broker, burst)
        # Asked seldom, since answering costs the service CPU too.
        while True:
            time.sleep(1 if reported else 0.2)
            now = service.metrics()
            if now["messages_total"] >= len(burst) and not (reported and now["series_unreported"]):
                return (now["process_cpu_seconds_total"] - before) / len(burst)


def _peer_cost(burst):
    with tempfile.TemporaryDirectory() as folder, Mosquitto(folder) as broker:
        command = [sys.executable, __file__, "peer", str(broker.port), str(len(burst))]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as peer:
            peer.stdout.readline()
            publish(broker, burst)
            return float(peer.stdout.readline()) / len(burst)


async def _peer(port, count):
    import aiomqtt
    from river.sketch import Histogram

    histograms = defaultdict(Histogram)
    async with aiomqtt.Client("127.0.0.1", port) as client:
        await client.subscribe("plant/#", qos=1)
        print("subscribed", flush=True)
        began = time.process_time()
        async for message in client.messages:
            histograms[message.topic.value].update(json.loads(message.payload)["value"])
            count -= 1
            if not count:
                break
        print(time.process_time() - began, flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["peer"]:
        asyncio.run(_peer(*map(int, sys.argv[2:])))
    elif sys.argv[1:2] == ["fleet"]:
        rate, cost, share, lag = fleet_reports(*map(int, sys.argv[2:]))
        print(f"While all are due: {rate:.0f} reports a second, at {1000 * cost:.1f} ms of CPU")
        print(f"Afterwards: {share:.0%} of a core, lagging by {lag:.0f} s at most")
    elif sys.argv[1:2] == ["listeners"]:
        print(f"{'µs of CPU a message':22}", *(f"{3 * count:>7,} series" for count, _ in FLEETS))
        for name, config in LISTENERS.items():
            print(f"{name:22}", *(f"{1e6 * cost:14.0f}" for cost in listener_costs(config)))
    else:
        ours, peer = service_costs()
        print(f"CPU per message: {ours * 1e6:.1f} µs, peer {peer * 1e6:.1f} µs, {peer / ours:.1f}×")
        fresh, recovering = recovery_times()
        print(f"Start to healthy: {fresh:.2f} s; replaying 150,000 messages, {recovering:.2f} s")

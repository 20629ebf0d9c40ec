"""What the service must come through. Tests run these small, benchmarks/endurance.py in full."""

import json
import random
import resource
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import psutil

from stream_kde import state
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.storage.checkpointer import Checkpointer
from stream_kde.adapters.storage.recovery import saved_pipeline, saved_reports
from stream_kde.adapters.storage.store import Row
from stream_kde.simulators import ornstein_uhlenbeck
from support.brokers import wait_until
from support.fleet import (
    START,
    Cable,
    Receiver,
    ServiceProcess,
    comparable,
    publish,
    stream,
    undisturbed,
)
from support.promises import errors_of_mask

MIB = 1 << 20


def saved(service):
    return comparable(report.to_json() for report in saved_reports(service.state, ["#"]))


def with_untimed(timed):
    """Beside each series runs one with no times, whose messages repeat each other."""
    return [
        each
        for number, message in enumerate(timed)
        for each in (message, (f"{message[0]}/untimed", b"%d" % (number // 500 % 3)))
    ]


def assert_counted_once(service, messages):
    reports, untimed = saved(service), Counter(topic for topic, _ in messages[1::2])
    assert {topic: reports.pop(topic)["readings"] for topic in untimed} == untimed
    assert reports == undisturbed(messages[::2])


def drain(service, broker):
    """Wait until the service has applied all that the broker had for it."""
    before = wait_until(service.metrics).get("empty", 0)
    publish(broker, [("plant/end", b"")])
    service.wait_for("empty", before + 1)


def kills(folder, broker, *, times, series, readings, seed=0):
    """`kill -9` at random moments of a stream, with checkpoints running nearly all the time."""
    messages, chance = with_untimed(stream(series, readings, seed)), random.Random(seed)
    share, pending = -(-len(messages) // times), 0
    config = "[service]\ncheckpoint = 0.01\nevery = 1"

    def trickle(part):
        for start in range(0, len(part), step := -(-len(part) // 20)):
            publish(broker, part[start : start + step])
            time.sleep(0.01)

    with (
        Cable(broker) as cable,
        ServiceProcess(folder, cable.url, config) as service,
        ThreadPoolExecutor(1) as pool,
    ):
        service.wait_for("healthy")
        for turn in range(times):
            # One kill in four falls in start-up or recovery, the rest in full flow.
            if turn % 4 != 3:
                service.wait_for("healthy")
            sending = pool.submit(trickle, messages[turn * share : (turn + 1) * share])
            time.sleep(chance.uniform(0, 0.2))
            if turn % 2 == 0:  # the last acknowledgements are lost with the process
                cable.deaf = True
                time.sleep(0.03)
            service.stop(signal.SIGKILL)
            cable.cut()
            cable.deaf = False
            # A checkpoint or a restart begins a new file, and only a finished one deletes the old.
            pending += len(list(service.state.glob("*.journal"))) > 1
            sending.result()
            service.start()
        service.wait_for("healthy")
        drain(service, broker)
        redelivered = service.metrics().get("duplicate", 0)
        assert service.stop() == 0
    assert_counted_once(service, messages)
    return {"readings": len(messages), "checkpoint pending": pending, "redelivered": redelivered}


def relay_kills(folder, near, far, *, times, series, readings, seed=0):
    """`kill -9` of the relay and of the far broker by turns, at random moments of a stream."""
    messages, chance, period = stream(series, readings, seed), random.Random(seed), 100
    messages = [(topic, _smoothed(payload)) for topic, payload in messages]
    share = -(-len(messages) // times)
    config = f'[relay.to]\nurl = "{far.url}"\n[override]\nperiod = {period}\n'
    config += "[service]\ncheckpoint = 0.1"

    def trickle(part):
        for start in range(0, len(part), step := -(-len(part) // 20)):
            publish(near, part[start : start + step])
            time.sleep(0.01)

    with Receiver(far) as receiver, ThreadPoolExecutor(1) as pool:
        far.restart("queue_qos0_messages true")  # which saves the receiver's session
        with ServiceProcess(folder, near.url, config) as relay:
            for turn in range(times):
                relay.wait_for("healthy")
                wait_until(lambda: receiver.connections > 1 + turn // 2)  # noqa: B023
                sending = pool.submit(trickle, messages[turn * share : (turn + 1) * share])
                time.sleep(chance.uniform(0, 0.2))
                if turn % 2:
                    far.process.kill()
                    far.process.wait()
                    sending.result()
                if turn % 4 != 1:  # so one time in four, both are down together
                    relay.stop(signal.SIGKILL)
                    relay.start()
                if turn % 2:
                    far.start()
                sending.result()
            relay.wait_for("healthy")
            drain(relay, near)
            assert relay.metrics()["relay_dropped_total"] == 0
            assert relay.stop() == 0
        publish(far, [("end", b"")])
        wait_until(lambda: receiver.got[-1][1] == "end")

    got = [(topic, payload) for _, topic, payload in receiver.got if payload]
    arrived, worst = dict.fromkeys(got), np.zeros(4)
    for number in range(series):
        own = messages[number::series]
        assert [each for each in arrived if each[0] == own[0][0]] == [
            each for each in own if each in arrived
        ]
        stamps, values = np.array([[*json.loads(payload).values()] for _, payload in own]).T
        sent = np.array([each in arrived for each in own])
        worst = np.maximum(worst, errors_of_mask(values, stamps, sent, period))
    assert (worst <= np.array([0.05, 0.02, 0.05, 0.25]) + 1e-6).all(), worst
    return {
        "messages": len(messages),
        "saving": round(len(messages) / len(arrived), 1),
        "sent twice": len(got) - len(arrived),
        "worst errors": worst.round(4).tolist(),
    }


def _smoothed(payload):
    """The reading as a little noise on a slow swing, so that there is something to save."""
    stamp, noise = json.loads(payload).values()
    return b'{"ts": %.2f, "value": %.3f}' % (stamp, 20 + np.sin(stamp / 30) + noise / 20)


def broker_crash(folder, broker, *, series, readings):
    """The broker saves a backlog, delivers it and more, is killed, and starts from that save."""
    messages = with_untimed(stream(series, readings))
    first, backlog, later, last = np.array_split(np.arange(len(messages)), 4)
    with ServiceProcess(folder, broker.url) as service:

        def send(part):
            publish(broker, messages[part[0] : part[-1] + 1])

        service.wait_for("healthy")
        send(first)
        assert service.stop() == 0
        send(backlog)
        broker.restart()
        service.start()
        send(later)
        drain(service, broker)
        broker.process.kill()
        broker.process.wait()
        broker.start()
        send(last)
        drain(service, broker)
        resent = service.metrics()["messages_total"] - len(messages)
        assert service.stop() == 0
    assert resent >= len(backlog)
    assert_counted_once(service, messages)
    return {"readings": len(messages), "sent again": len(backlog)}


def outages(folder, broker, *, rounds, series, readings):
    """Broker restarts, closed connections and silent ones, each with messages in flight."""
    messages = stream(series, readings)
    with Cable(broker) as cable:
        faults = [broker.restart, cable.cut, cable.mute] * rounds
        share = -(-len(messages) // len(faults))
        with ServiceProcess(folder, cable.url, "[broker]\nkeepalive = 1") as service:
            service.wait_for("healthy")
            for turn, fault in enumerate(faults):
                part = messages[turn * share : (turn + 1) * share]
                connections = service.metrics()["connections_total"]
                publish(broker, part[: share // 2])
                fault()
                publish(broker, part[share // 2 :])
                service.wait_for("connections_total", connections + 1)
            drain(service, broker)
            redelivered = service.metrics().get("duplicate", 0)
            assert service.stop(signal.SIGINT) == 0
    assert saved(service) == undisturbed(messages)
    return {"faults": len(faults), "readings": len(messages), "redelivered": redelivered}


def crowd(folder, broker, *, series, seconds, rounds, batch, checkpoint):
    """Each round sends every series a batch. By half time all have their full state."""
    noise, history = np.random.default_rng(0), []
    template = b"[%b]" % b",".join([b'{"ts":%d,"value":%.3f}'] * batch)

    def batches(turn, numbers):
        times = START + turn * batch + np.arange(batch)
        for number in numbers:
            values = np.sin(times / 7 + number) + noise.normal(0, 0.3, batch)
            yield f"plant/{number}", template % tuple(np.c_[times, values].ravel().tolist())

    config = f"[service]\ncheckpoint = {checkpoint}"
    with ServiceProcess(folder, broker.url, config, cold=True) as service:
        service.wait_for("healthy")
        base, began = service.peak_memory(), time.monotonic()
        for turn in range(rounds):
            for part, numbers in enumerate(np.array_split(np.arange(series), 10), 1):
                publish(broker, batches(turn, numbers))
                due = began + seconds * (turn + part / 10) / rounds
                time.sleep(max(due - time.monotonic(), 0))
                history.append(service.metrics())
        service.wait_for("messages_total", series * rounds)
        last, peak = service.metrics(), service.peak_memory()
        service.stop(signal.SIGKILL)
        began = time.monotonic()
        service.start()
        service.wait_for("healthy")
        recovery = time.monotonic() - began
    with saved_pipeline(service.state) as pipeline:
        assert len(pipeline.series) == series
        for name in pipeline.series:
            assert pipeline.snapshot(name).estimate.readings == rounds * batch
            pipeline.release(name)
    fifths = np.array_split(np.array(history), 5)

    def most_by_fifth(metric):
        return [round(max(each[metric] for each in fifth) / MIB) for fifth in fifths]

    return {
        "readings": series * rounds * batch,
        "base MiB": round(base / MIB),
        "peak MiB": round(peak / MIB),
        "KiB a series": round((peak - base) / series / 1024),
        "memory MiB by fifth": most_by_fifth("process_resident_memory_bytes"),
        "journal MiB by fifth": most_by_fifth("journal_bytes"),
        "checkpoints": last["checkpoints_total"],
        "reports": last["reports_total"],
        "CPU seconds": last["process_cpu_seconds_total"],
        "seconds to recover": round(recovery, 1),
    }


def save_fleet(folder, series, spacing=1):
    """Save so many series on plant/N, each with the 5,000 readings that are returned."""
    values, pipeline = ornstein_uhlenbeck(5000, 0.1, seed=0), Pipeline(history=True, archived=True)
    pipeline.extend("model", values, START + spacing * np.arange(5000))
    rest, sums = pipeline.export_parts("model")
    model = state.decode(rest, dict)
    with closing(Checkpointer(folder, Settings())) as checkpointer:
        for numbers in np.array_split(np.arange(series), series // 100):
            names = [f"plant/{number}" for number in numbers]
            rows = [Row("series", name, 0, state.encode(model | {"name": name})) for name in names]
            checkpointer.store.write([*rows, *(Row("sums", name, 0, sums) for name in names)])
    return values


def multitude(folder, broker, *, series, active, readings):
    """So many series with a full state. All are heard twice, and then some many times."""
    service = ServiceProcess(folder, broker.url, cold=True)
    values = save_fleet(service.state, series)

    def hear(steps, count):
        """The service's CPU time and writes to the disk, for each message."""
        process, before = psutil.Process(service.process.pid), service.metrics()
        written, total = process.io_counters().write_bytes, len(steps) * count
        for step in steps:
            payload = b'{"ts": %d, "value": %.3f}' % (START + 5000 + step, values[step])
            publish(broker, ((f"plant/{number}", payload) for number in order[:count]))
        # Asked seldom, since answering costs the service CPU too.
        while (now := service.metrics())["messages_total"] < before["messages_total"] + total:
            time.sleep(0.5)
        seconds = now["process_cpu_seconds_total"] - before["process_cpu_seconds_total"]
        written = process.io_counters().write_bytes - written
        return f"{1e6 * seconds / total:.0f} µs, {written / total / 1024:.1f} KiB"

    def crash():
        """From a kill to health."""
        peaks.append(service.peak_memory())
        journal = service.metrics()["journal_bytes"]
        service.stop(signal.SIGKILL)
        began = time.monotonic()
        service.start()
        wait_until(lambda: time.sleep(0.1) or service.metrics().get("healthy"), 300)
        seconds, cpu = time.monotonic() - began, service.metrics()["process_cpu_seconds_total"]
        return f"{seconds:.1f} s, {cpu:.1f} s of CPU, with {journal / MIB:.0f} MiB of journal"

    peaks, figures, order = [], {}, np.random.default_rng(0).permutation(series).tolist()
    with service:
        service.wait_for("healthy")
        figures["a message, all in turn"] = hear(range(2), series)
        figures["to recover"] = crash()
        figures[f"a message, {active} in turn"] = hear(range(2, 2 + readings), active)
        figures["to recover again"] = crash()
        reports = service.metrics()["reports_total"]
        time.sleep(20)
        figures["reports a second"] = round((service.metrics()["reports_total"] - reports) / 20)
        peaks.append(service.peak_memory())
        assert service.stop() == 0
    with saved_pipeline(service.state) as pipeline:
        assert pipeline.size == series
        for place, number in enumerate(order):
            counted = pipeline.estimator(f"plant/{number}").readings
            assert counted == 5002 + readings * (place < active)
            pipeline.release(f"plant/{number}")
    disk = sum(path.stat().st_size for path in service.state.iterdir())
    return {"peak MiB": round(max(peaks) / MIB), "disk MiB": round(disk / MIB), **figures}


def flood(folder, broker, *, rounds, oversized, new_topics, cap=1000, headroom=128 * MIB):
    """Bad messages between good ones, while the kernel refuses the service more memory."""
    good = stream(5, 20 * rounds)
    too_large, too_deep = b"7" * oversized, b"[" * 50_000 + b"1" + b"]" * 50_000
    with ServiceProcess(folder, broker.url, f"[limits]\nseries = {cap}") as service:
        service.wait_for("healthy")
        publish(broker, good[:100])
        service.wait_for("reports_total", 5)
        base, began = service.peak_memory(), service.metrics()
        # Not the address space, of which each new thread reserves 64 MiB that it never uses.
        limit = psutil.Process(service.process.pid).memory_info().data + 4 * headroom
        resource.prlimit(service.process.pid, resource.RLIMIT_DATA, (limit, limit))
        for turn in range(1, rounds):
            publish(broker, [("plant/large", too_large), *[("plant/deep", too_deep)] * 20])
            publish(broker, ((f"plant/new/{turn}/{n}", b"1") for n in range(new_topics)))
            publish(broker, good[100 * turn : 100 * (turn + 1)])
        drain(service, broker)
        metrics, growth = service.metrics(), service.peak_memory() - base
        assert service.stop() == 0
    bad = rounds - 1
    assert (metrics["too_large"], metrics["too_deep"]) == (bad, 20 * bad)
    assert metrics["too_many_series"] == bad * new_topics - (cap - 5)
    assert growth < headroom
    reports = saved_reports(service.state, ["plant/+"])
    assert comparable(report.to_json() for report in reports) == undisturbed(good)
    return {
        "bad messages": bad * (21 + new_topics),
        "MiB sent": round(bad * (oversized + 20 * len(too_deep)) / MIB),
        "growth MiB": round(growth / MIB),
        "CPU seconds": metrics["process_cpu_seconds_total"] - began["process_cpu_seconds_total"],
    }

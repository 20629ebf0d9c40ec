"""Microseconds of CPU to decode a message: a topic's first, its next 600, and any later one.

python benchmarks/decoding.py
"""

import json
import random
import time

from stream_kde.adapters.decoding.decoder import Decoder
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Settings

START, OPENING = 1.79e9, 600
RANDOM = random.Random(1)


def near(level):
    return round(RANDOM.gauss(level, 1), 2)


PAYLOADS = {
    "a number": lambda n: near(20),
    "a time and a value": lambda n: {"ts": START + n, "value": near(20)},
    "six fields": lambda n: {
        **{"battery": 90, "humidity": near(50), "state": "ON", "temperature": near(20)},
        **{"rssi": RANDOM.randint(-80, -60), "seq": n},
    },
    "Tasmota": lambda n: {
        "Time": time.strftime("%FT%TZ", time.gmtime(START + n)),
        "BME280": {"Temperature": near(20), "Humidity": near(50)},
        "TempUnit": "C",
    },
    "devices with quality": lambda n: {
        **{"ts": START + n, "device_id": f"d{n % 5}", "value": near(20), "quality": 192}
    },
    "a batch of 20": lambda n: [{"ts": START + n + k / 20, "x": near(3)} for k in range(20)],
    "a block of 100": lambda n: {"t0": START + n, "dt": 0.01, "x": [near(3) for _ in range(100)]},
}


def cost(decoder, messages):
    began = time.process_time()
    for message in messages:
        decoder.decode(message)
    return 1e6 * (time.process_time() - began) / len(messages)


if __name__ == "__main__":
    print(f"{'':22}{'first':>9}{'opening':>9}{'settled':>9}")
    for name, make in PAYLOADS.items():
        decoder = Decoder(Settings(), lambda *_: None)
        sent = [Message("a", json.dumps(make(n)).encode(), START + n) for n in range(5 * OPENING)]
        first = cost(decoder, [Message(f"b/{n}", sent[0].payload, START) for n in range(200)])
        opening, *later = (
            cost(decoder, sent[n : n + OPENING]) for n in range(0, len(sent), OPENING)
        )
        print(f"{name:22}{first:9.0f}{opening:9.1f}{min(later):9.2f}")

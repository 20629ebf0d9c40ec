"""A sensor loop for MicroPython that sends only what the relay's promises need.

Copy stream_kde/relay/rule.py to the device, beside this file. Put your own sensor and MQTT client
in place of the first two functions, and let the loop sleep instead of counting.
"""

import math
import random

from rule import Gate, new_account

SPACING = 10  # seconds between readings


def measure(seconds):
    return round(21 + 2 * math.sin(seconds / 13_751) + random.uniform(-0.1, 0.1), 1)


def publish(message):
    print(message)


# The messages carry no time, so the receiver holds each from its arrival.
gate = Gate([new_account(period=86_400, heartbeat=3_600)], stamped=False)
# Seconds since the start, not since 1970: many boards have floats of only seven digits.
for seconds in range(0, 2 * 86_400, SPACING):
    temperature = measure(seconds)
    for message in gate.offer([temperature], seconds, temperature):
        publish(message)

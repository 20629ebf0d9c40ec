"""Calibrate a device once at a fast rate, then sample it at the advised one."""

from stream_kde import StreamKDE
from stream_kde.simulators import Sensor

device = Sensor("tank/level", interval=0.02, mean=40, spread=3, seed=1)

calibration = StreamKDE()
while (estimate := calibration.estimate()).status != "ready" or estimate.observed < 1_000:
    times, values = device.read(5_000)
    calibration.update_many(values, times)

plan = estimate.accuracy_plan(error=0.02)
print(f"After {estimate.readings:,} fast readings: one every {plan.interval:.2f} s will do,")
print(f"and {plan.readings:,} of them give the distribution to {plan.error:.0%}.")

device.interval = plan.interval
times, values = device.read(plan.readings)
survey = StreamKDE()
survey.update_many(values, times)
print(f"The level is below 37 for {survey.estimate().cdf(37.0):.1%} of the time.")

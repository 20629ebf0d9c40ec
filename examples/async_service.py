"""Estimate inside your own asyncio program, and act on the reports.

    python examples/async_service.py

For MQTT, write `watch("mqtt://localhost", "plant/#")` instead.
"""

import asyncio

from stream_kde.adapters.aio import Reading, watch
from stream_kde.simulators import Sensor


async def thermometer():
    """Stands in for your device, on a fast clock."""
    sensor = Sensor("boiler", "ou", interval=0.05, mean=74, spread=1.5, seed=1)
    while True:
        times, values = sensor.read(500)
        for time, value in zip(times, values, strict=True):
            yield Reading("boiler/temperature", value, time)
        await asyncio.sleep(0.01)


async def main():
    async with watch(thermometer(), every=0.1) as reports:
        async for report in reports:
            print(f"{report.series}: {report.status} after {report.readings:,} readings")
            # The advice keeps longer periods as the record grows, so give it ten minutes.
            if report.observed > 600 and report.advice.settled:
                print(f"Above 76 °C for {1 - report.estimate.cdf(76):.0%} of the time.")
                print(report.summary[0])
                break


if __name__ == "__main__":
    asyncio.run(main())

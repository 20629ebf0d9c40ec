"""`stream-kde run`: the service."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from stream_kde.adapters.cli.options import (
    BROKER,
    DURATION,
    ESTIMATOR,
    STATE,
    TOPIC,
    setting,
    with_settings,
)
from stream_kde.adapters.settings.listeners import PAGE_PORT

if TYPE_CHECKING:
    from stream_kde.adapters.settings import Settings


AS_JSON = click.option("--json", "as_json", is_flag=True, help="Print every report as a JSON line.")
SERVICE_FLAGS = (
    TOPIC,
    *BROKER,
    STATE,
    setting(
        "--every",
        "service.every",
        type=DURATION,
        help="Publish a series' news this often.  [default: when its answer changes]",
    ),
    setting(
        "--trial",
        "service.trial",
        is_flag=True,
        help="Leave nothing on disk or on the broker, and send devices no command.",
    ),
    setting(
        "--http",
        "service.http",
        metavar="[HOST:]PORT",
        help="Serve /metrics and /health, on loopback unless a host and a token are given.",
    ),
    setting(
        "--web",
        "page.enabled",
        is_flag=True,
        help=f"Serve the live page too, on port {PAGE_PORT} unless --http gives another.",
    ),
    setting(
        "--events", "events.enabled", is_flag=True, help="Publish incidents as they open and close."
    ),
    setting("--gauges", "gauges.enabled", is_flag=True, help="Add each series to /metrics."),
    setting(
        "--home-assistant",
        "home_assistant.enabled",
        is_flag=True,
        help="Announce each series to Home Assistant.",
    ),
)


@click.command()
@AS_JSON
@with_settings(*SERVICE_FLAGS, *ESTIMATOR)
def run(*, settings: "Settings", as_json: bool) -> None:
    """Follow MQTT topics, and publish a report on each series.

    Reports are retained on stream_kde/<series>/estimate. State is kept on disk, so a restart
    carries on where the last run stopped.
    """
    run_service(settings, as_json)


def run_service(settings: "Settings", as_json: bool) -> None:
    import asyncio
    import gc

    from stream_kde.adapters.listeners.configured import configured_listeners
    from stream_kde.adapters.listeners.console import display
    from stream_kde.adapters.mqtt.connection import run_loop, until_signalled
    from stream_kde.adapters.runtime.output import spooled_output
    from stream_kde.adapters.service.service import Service

    async def serve() -> None:
        loop = asyncio.get_running_loop()

        def stop() -> None:
            with suppress(RuntimeError):  # it has ended already
                loop.call_soon_threadsafe(lambda: service.stop())

        with spooled_output(stop), display(as_json=as_json) as listener:
            service = Service(settings, listeners=[*configured_listeners(settings), listener])
            await until_signalled(service.run())

    # A large fleet is millions of long-lived objects, which the collector would scan too often.
    gc.set_threshold(50_000)
    # While a thread makes a report, the event loop waits this long for the GIL after each system
    # call. Python's default of 5 ms would delay messages.
    sys.setswitchinterval(0.001)
    run_loop(serve())

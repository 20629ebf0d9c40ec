"""Connect to a broker, wait for one that is down, and come back after a cut."""

import asyncio
import logging
import math
import random
import signal
import socket
import ssl
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from itertools import count
from typing import Any, TypeVar

import aiomqtt
from aiomqtt.exceptions import MqttConnectError
from msgspec.structs import replace

from stream_kde.adapters.errors import UserError
from stream_kde.adapters.mqtt.session import Session
from stream_kde.adapters.settings.broker import BrokerSettings

Result = TypeVar("Result")
Connection = TypeVar("Connection")
log = logging.getLogger("stream_kde")

_FIRST_WAIT, _LONGEST_WAIT = 0.1, 15.0
_SUSPICIOUS_CUTS = 5


class BrokerError(UserError):
    """The broker refused something that trying again will not fix."""


def run_loop(main: Coroutine[Any, Any, Result]) -> Result:
    """`asyncio.run` on a loop that suits aiomqtt, which Windows' default loop does not."""
    if sys.platform == "win32":
        factory = asyncio.SelectorEventLoop
    else:
        from uvloop import new_event_loop as factory
    with asyncio.Runner(loop_factory=factory) as runner:
        return runner.run(main)


async def until_signalled(job: Coroutine[Any, Any, object]) -> None:
    """Run a job until SIGINT or SIGTERM cancels it. A second signal interrupts its clean-up."""
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(job)
    for number in (signal.SIGINT, signal.SIGTERM):
        if sys.platform == "win32":
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(task.cancel))
        else:
            loop.add_signal_handler(number, task.cancel)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()


def connected(broker: BrokerSettings) -> AbstractAsyncContextManager[aiomqtt.Client]:
    """An ordinary client, as a simulated device would have."""
    return connected_by(_Client, broker)


async def stay_connected(
    broker: BrokerSettings,
    make: Callable[..., AbstractAsyncContextManager[Session]],
    use: Callable[[Session], Awaitable[None]],
) -> None:
    """Run `use` on a session from `make`, and on a new one after each cut, until cancelled."""
    cuts = 0
    while True:
        async with connected_by(make, broker) as session:
            began = time.monotonic()
            try:
                await use(session)
            except aiomqtt.MqttError as error:
                log.warning("Lost the broker at %s (%s); reconnecting.", broker.address, error)
        cuts = 1 if time.monotonic() - began > 2 * _LONGEST_WAIT else cuts + 1
        if cuts == _SUSPICIOUS_CUTS:
            log.error(
                "The broker keeps hanging up. It does so when two programs have the same client "
                "id, as a service and one on a copy of its state folder have."
            )
        await _back_off(cuts)


async def are_one_broker(first: BrokerSettings, second: BrokerSettings) -> bool:
    """Whether two addresses lead to one broker. False too if it takes only known client ids.

    A broker ends a connection when another brings the same client id, whatever its access list.
    """
    same_id: dict[str, Any] = {"identifier": replace(first, exact_id=False).passing_id()}
    taken_over = False
    with suppress(aiomqtt.MqttError):
        async with (
            Session(**await _keywords(first) | same_id) as earlier,
            Session(**await _keywords(second) | same_id),
        ):
            taken_over = True
            await earlier.ping()
            taken_over = False
    return taken_over


class _Client(aiomqtt.Client):
    async def publish(self, *arguments: Any, **keywords: Any) -> None:
        self.pending_calls_threshold = sys.maxsize  # or aiomqtt warns of many calls at once
        # Before Python 3.12, aiomqtt's own timeout loses a Ctrl-C that comes with the answer.
        keywords["timeout"] = math.inf
        try:
            async with asyncio.timeout(self.timeout):
                await super().publish(*arguments, **keywords)
        except TimeoutError:
            raise aiomqtt.MqttError("it did not answer in time") from None


@asynccontextmanager
async def connected_by(
    make: Callable[..., AbstractAsyncContextManager[Connection]], broker: BrokerSettings
) -> AsyncIterator[Connection]:
    """One connection, waiting for the broker if it is down. `make` takes aiomqtt's keywords."""
    async with AsyncExitStack() as stack:
        for failures in count(1):
            try:
                client = await stack.enter_async_context(make(**await _keywords(broker)))
                break
            except aiomqtt.MqttError as error:
                _raise_if_refused(broker, error)
                if failures == 1:
                    log.warning("Waiting for the broker at %s (%s).", broker.address, error)
            await _back_off(failures)
        yield client


async def _keywords(broker: BrokerSettings) -> dict[str, Any]:
    address = broker.address
    try:
        password = broker.password()
        context = await asyncio.to_thread(_tls_context, broker) if address.secure else None
    except (OSError, UnicodeError) as error:
        raise BrokerError(f"cannot read the password or certificate files: {error}") from None
    return {
        "hostname": address.host,
        "port": address.port,
        "identifier": broker.passing_id(),
        "username": broker.user,
        "password": password,
        "keepalive": broker.keepalive,
        "tls_context": context,
        "transport": "websockets" if address.websocket else "tcp",
        "websocket_path": address.path,
        "socket_options": [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
    }


def _tls_context(broker: BrokerSettings) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=broker.ca_file)
    if broker.ca_file:
        # Python 3.13 would refuse the authorities that Mosquitto's recipe makes, for the
        # extensions that they lack. The chain and the name are verified all the same.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if broker.cert_file:
        context.load_cert_chain(broker.cert_file, broker.key_file, password="")
    return context


def _raise_if_refused(broker: BrokerSettings, error: aiomqtt.MqttError) -> None:
    if isinstance(cause := error.__context__, ssl.SSLCertVerificationError):
        advice = "name its authority with --ca-file"
        if "mismatch" in cause.verify_message:
            advice = "connect by the name that the certificate holds"
        elif broker.ca_file:
            advice = f"check that it is current, and signed by the authority in {broker.ca_file}"
        raise BrokerError(
            f"the certificate of {broker.address} is not trusted ({cause.verify_message}); {advice}"
        ) from None
    if isinstance(error, MqttConnectError) and error.rc != "Server unavailable":
        raise BrokerError(
            f"{broker.address} refused the connection ({error.rc}); check the username, "
            f"the password in {broker.password_variable} or the password file, and --client-id"
        ) from None


async def _back_off(failures: int) -> None:
    """The wait doubles with each failure. Jitter keeps a fleet from returning all at once."""
    wait = min(_FIRST_WAIT * 2 ** min(failures - 1, 10), _LONGEST_WAIT)
    await asyncio.sleep(wait * random.uniform(0.5, 1))

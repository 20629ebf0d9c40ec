"""The HTTP server, to which listeners add their pages."""

import base64
import logging
import os
import secrets
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from stream_kde.adapters.errors import UserError
from stream_kde.adapters.service.listener import Listener
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.service import listen_address

log = logging.getLogger("stream_kde")

TOKEN_VARIABLE = "STREAM_KDE_TOKEN"


@asynccontextmanager
async def serving(listeners: Iterable[Listener], settings: Settings) -> AsyncIterator[str]:
    """Yields the server's URL, which has the real port if the settings ask for port 0."""
    host, port = listen_address(settings.service.http or 0)
    token = _token(settings.service.token_file)
    if not (token or _is_loopback(host)):
        raise UserError(
            f"other machines can reach {host}, so it needs a token: put a long random one in "
            f"{TOKEN_VARIABLE}, or in the file that token_file names under [service]"
        )
    app = web.Application(middlewares=[_requiring(token)] if token else [])
    if _is_loopback(host) and (settings.page.enabled or settings.gauges.enabled):
        app.middlewares.append(_loopback_hosts_only)
    for listener in listeners:
        listener.add_routes(app)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise UserError(f"cannot answer HTTP on {host}, port {port}: {error}") from None
        url = f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
        log.info("Serving %s/metrics and /health.", url)
        yield url
    finally:
        await runner.cleanup()


def _token(file: str | None) -> str | None:
    """An empty token is refused: it usually means that a secret failed to mount."""
    try:
        text = os.getenv(TOKEN_VARIABLE) if file is None else Path(file).read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UserError(f"cannot read the token: {error}") from None
    if text is not None and not text.strip():
        raise UserError(f"{file or TOKEN_VARIABLE} is empty; put a token in it, or do not set it")
    return text and text.strip()


def _requiring(token: str) -> Middleware:
    """Require the token: as a bearer token, or as the password of basic authentication."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        offered = given.encode(errors="surrogateescape")
        if scheme.lower() == "basic":
            with suppress(ValueError):
                offered = base64.b64decode(offered).partition(b":")[2]
        if request.path != "/health" and not secrets.compare_digest(offered, token.encode()):
            raise web.HTTPUnauthorized(
                headers={"WWW-Authenticate": 'Basic realm="stream-kde", charset="UTF-8"'},
                text="Give the token as the password, with any user name.",
            )
        return await handler(request)

    return guard


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


@web.middleware
async def _loopback_hosts_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Protects pages that name series from DNS rebinding.

    A web site can point its own name at 127.0.0.1, and a browser would then let it read the
    answers. Such requests still carry the site's name in their Host header.
    """
    try:
        host = request.url.host or ""
    except ValueError:
        host = ""
    if not _is_loopback(host):
        raise web.HTTPForbidden(text="This server answers only as localhost or 127.0.0.1.")
    return await handler(request)

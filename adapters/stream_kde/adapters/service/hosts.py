"""Protects a server on loopback from DNS rebinding.

A web site can point its own name at 127.0.0.1, and a browser would then let it read the answers.
Such requests still carry the site's name in their Host header, so they can be refused.
"""

from ipaddress import ip_address

from aiohttp import web
from aiohttp.typedefs import Handler

from stream_kde.adapters.settings.service import listen_address


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def guard_loopback(app: web.Application, address: str | int | None) -> None:
    """Refuse foreign Host headers, if the server is on loopback. For pages that name series."""
    if is_loopback(listen_address(address or 0)[0]):
        app.middlewares.append(_loopback_hosts_only)


@web.middleware
async def _loopback_hosts_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        host = request.url.host or ""
    except ValueError:
        host = ""
    if not is_loopback(host):
        raise web.HTTPForbidden(text="This server answers only as localhost or 127.0.0.1.")
    return await handler(request)

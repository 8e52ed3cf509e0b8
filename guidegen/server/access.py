"""Access control: the checks of the Host header, the Origin header and the API key."""

import hmac
import ipaddress
import socket
from urllib.parse import urlsplit

from fastapi import Request

from guidegen.server.errors import ApiError
from guidegen.server.settings import Settings


def check_access(request: Request, settings: Settings) -> None:
    """Raise ApiError if the request's host, origin or API key is not allowed."""
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    # Against DNS rebinding: a site can point its name at this server, and only Host shows that.
    if not _is_our_host(host, settings):
        raise ApiError(
            f"This server does not answer to the host {host!r}. Start it with --allow-host.",
            403,
            code="host_not_allowed",
        )
    own = (f"http://{host}", f"https://{host}")
    if origin is not None and not _is_listed(origin, (*own, *settings.allowed_origins)):
        raise ApiError(
            f"Pages from {origin!r} may not call this server. Start it with --allow-origin.",
            403,
            code="origin_not_allowed",
        )
    if settings.api_key and _needs_key(request) and not _has_key(request, settings.api_key):
        raise ApiError(
            'The API key is missing or wrong. Send it as "Authorization: Bearer KEY".',
            401,
            code="invalid_api_key",
        )


def is_loopback(name: str) -> bool:
    """Return whether a host name or an IP address is `localhost` or a loopback address."""
    address = _address(name)
    return address.is_loopback if address else name.lower() == "localhost"


def _is_our_host(header: str, settings: Settings) -> bool:
    """Return whether a Host header names this server.

    A server that listens beyond loopback also answers to any IP address and to its host's name.
    """
    try:
        name = urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return False
    if is_loopback(name) or _is_listed(name, (settings.host, *settings.allowed_hosts)):
        return True
    is_this_machine = _address(name) is not None or name == socket.gethostname().lower()
    return is_this_machine and not is_loopback(settings.host)


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_listed(value: str, allowed: tuple[str, ...]) -> bool:
    return any(entry.lower() in ("*", value.lower()) for entry in allowed)


def _needs_key(request: Request) -> bool:
    """Return False for the playground's files and `/health`.

    They hold nothing private, and a browser fetches them without the key.
    """
    is_private = request.scope["path"].startswith(("/v1", "/metrics"))
    return is_private or request.method not in ("GET", "HEAD")


def _has_key(request: Request, key: str) -> bool:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    is_same = hmac.compare_digest(given.strip().encode("latin-1"), key.encode())
    return is_same and scheme.lower() == "bearer"

"""Who may use the server: those who have its key or, with no key, anyone but other web sites."""

import hmac
import ipaddress
import socket
from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from pairtune.serving.responses import HttpError

_LOCAL_NETWORK_SUFFIXES = (".local", ".internal")
"""Endings that public DNS never gives out."""


def require_key(headers: Headers, key: str | None) -> None:
    """Refuse a request that lacks the server's key, if it has one."""
    if key is None:
        return
    scheme, _, given = headers.get("authorization", "").partition(" ")
    given = given.strip(" \t")
    if scheme.lower() != "bearer" or not given:
        raise HttpError(401, "unauthorized", "Send the key, as `Authorization: Bearer KEY`.")
    # Starlette reads a header's bytes as Latin-1. Some clients write a key in that, some in UTF-8.
    wanted = key.encode(errors="surrogateescape")
    if not any(hmac.compare_digest(given.encode(each), wanted) for each in ("latin-1", "utf-8")):
        raise HttpError(401, "unauthorized", "That is not this server's key.")


class RefuseOtherSites:
    """ASGI middleware that keeps other web sites from using a server that has no key.

    Any page in the user's browser can post to 127.0.0.1, and its Origin header gives it away. It
    can also point its own name at 127.0.0.1 and read the answers (DNS rebinding), and then its Host
    header does.

    `host` is the name that the server listens on, and `trusted` are those of --allow_host.
    """

    def __init__(
        self,
        app: ASGIApp,
        trusted: Iterable[str],
        host: str,
        on_network: bool,
        advice: str = "Start the server with --allow_host NAME, or set PAIRTUNE_API_KEY.",
    ) -> None:
        self._app, self._advice = app, advice
        self._trusted = {_host_name(name) for name in trusted} - {""}
        self._own_names = {"localhost", host.lower(), socket.gethostname().lower(), *self._trusted}
        self._on_network = on_network

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        problem = self._problem(Headers(scope=scope))
        if problem is None:
            await self._app(scope, receive, send)
            return
        message = f"{problem} {self._advice}"
        await HttpError(403, "forbidden", message).response(scope["path"])(scope, receive, send)

    def _problem(self, headers: Headers) -> str | None:
        host, origin = headers.get("host"), headers.get("origin")
        if host is not None and not self._is_own_name(_host_name(host)):
            return f"This server does not answer to the name {host!r:.100}."
        if origin is None or _host_name(origin) in self._trusted:
            return None
        if origin.partition("://")[2].lower() != (host or "localhost").lower():
            return f"This server does not answer pages from {origin!r:.100}."
        return None

    def _is_own_name(self, name: str) -> bool:
        """Whether the name is trusted, or is one that no web site can have."""
        if not name:
            return False
        if name in self._own_names or name.endswith(".localhost") or _is_address(name):
            return True
        # Containers and machines on one network call each other by such names.
        return self._on_network and ("." not in name or name.endswith(_LOCAL_NETWORK_SUFFIXES))


def _host_name(address: str) -> str:
    """The lower-case name in a URL or in HOST:PORT. It is empty if there is none."""
    try:
        return urlsplit(address if "//" in address else f"//{address}").hostname or ""
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True

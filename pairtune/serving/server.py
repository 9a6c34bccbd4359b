"""Listening on a port, and running an ASGI application there until it is stopped."""

import ipaddress
import socket
from concurrent.futures import ThreadPoolExecutor, wait

import uvicorn
from starlette.types import ASGIApp

from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger
from pairtune.utils.signals import StopRequest

_SECONDS_TO_FINISH = 120


def listen(host: str, port: int) -> socket.socket:
    """A listening socket. Open it before the model, so that a port in use is reported at once."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise PairtuneError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --port, or address."
        ) from error
    # Connections inherit this. Without it, each small answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def is_on_network(listener: socket.socket) -> bool:
    """Whether other machines may reach this socket."""
    return not ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def run_until_stopped(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until Ctrl-C or SIGTERM, and then finish the requests in hand."""
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    server, url = uvicorn.Server(config), _url(listener)
    # In a thread of its own, since a notebook's main thread already runs an event loop.
    with StopRequest() as stop, ThreadPoolExecutor(1) as pool:
        serving = pool.submit(server.run, [listener])
        logger.info(f"Serving on {url}. Ctrl-C stops it.")
        try:
            while not wait([serving], timeout=0.1).done:
                server.should_exit = bool(stop.signal)
        except KeyboardInterrupt:
            server.should_exit = server.force_exit = True
            raise
        serving.result()


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    is_ipv6 = ":" in host
    return f"http://[{host}]:{port}" if is_ipv6 else f"http://{host}:{port}"

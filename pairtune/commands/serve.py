"""`pairtune serve`: a checkpoint behind HTTP, until it is stopped."""

import ipaddress
import os
import socket
from concurrent.futures import ThreadPoolExecutor, wait
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from pairtune.config import Scoring
from pairtune.data.pairs import Pairs
from pairtune.runs.checkpoint import Checkpoint
from pairtune.utils.errors import PairtuneError, require
from pairtune.utils.log import logger
from pairtune.utils.result import Result
from pairtune.utils.settings import Count, settings
from pairtune.utils.signals import StopRequest
from pairtune.utils.wording import count

_KEY = "PAIRTUNE_API_KEY"
_SECONDS_TO_FINISH = 120


@settings
class Settings(Scoring):
    """Answer HTTP requests, in the formats of text-embeddings-inference and Cohere."""

    checkpoint: str | Path
    """A run folder, its best/, an exported folder, or any transformers classifier."""
    host: str = "127.0.0.1"
    """The address to listen on. For any other, set a key in PAIRTUNE_API_KEY."""
    port: Annotated[int, Field(ge=0, lt=2**16)] = 8000
    """0 takes any that is free."""
    max_texts: Count = 2048
    """The most texts or pairs in a request."""
    max_body_mb: Annotated[float, Field(gt=0, le=4096)] = 10
    """The largest request, in megabytes."""
    max_queue: Count = 512
    """The most requests in hand at once."""


def serve(checkpoint: str | PathLike[str], **settings: Any) -> "Served":
    """Serve until Ctrl-C or SIGTERM, and then finish the requests in hand."""
    options = Settings(checkpoint=fspath(checkpoint), **settings)
    require("starlette", "serve", "Serving")
    uvicorn = require("uvicorn", "serve", "Serving")
    from pairtune.serving.app import Guard, make_app
    from pairtune.serving.batcher import Batcher
    from pairtune.serving.formats import Service

    key = os.environ.get(_KEY, "").strip() or None
    with _bound(options.host, options.port) as listener:
        predictor = Checkpoint.find(options.checkpoint).predictor(options)
        predictor.announce()
        calibration, batcher = predictor.calibration, Batcher(predictor)
        service = Service(batcher, calibration, str(options.checkpoint), options.max_texts)
        guard = Guard(key, int(options.max_body_mb * 1e6), options.max_queue)
        config = uvicorn.Config(
            make_app(service, guard),
            log_config=None,
            access_log=False,
            lifespan="off",
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        with batcher.thread:
            first = Pairs.of(["a"], None if predictor.spec.single_text else ["a"])
            batcher.thread.submit(predictor.outputs, first).result()
            _run(uvicorn.Server(config), listener, key)
    return Served(requests=guard.answered, rows=batcher.rows, batches=batcher.batches)


def _bound(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise PairtuneError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port."
        ) from error
    # Connections inherit this. Without it, each small answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _run(server: Any, listener: socket.socket, key: str | None) -> None:
    """The server has a thread of its own, since a notebook's already runs an event loop."""
    host, port = listener.getsockname()[:2]
    if key is None and not ipaddress.ip_address(host).is_loopback:
        logger.warning(
            f"NO KEY IS SET: anyone who can reach {host} can use this model. Set {_KEY}."
        )
    with StopRequest() as stop, ThreadPoolExecutor(1) as pool:
        serving = pool.submit(server.run, [listener])
        logger.info(
            f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}. Ctrl-C stops it."
        )
        try:
            while not wait([serving], timeout=0.1).done:
                server.should_exit = bool(stop.signal)
        except KeyboardInterrupt:
            server.should_exit = server.force_exit = True
            raise
        serving.result()


class Served(Result):
    def __init__(self, **counts: int) -> None:
        self._counts = counts

    def to_dict(self) -> dict[str, Any]:
        return self._counts

    def __str__(self) -> str:
        return f"Stopped, after {count(self._counts['requests'], 'request')}."

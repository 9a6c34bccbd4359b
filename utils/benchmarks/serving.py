"""Race `pairtune serve` against infinity-emb, on the loopback address.

python utils/benchmarks/serving.py --data_dir MRPC --infinity ENV/bin/infinity_emb
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import cycle, islice
from urllib.request import urlopen

import numpy as np
import psutil
import tyro

from pairtune.data.settings import Reading
from pairtune.splits.loading import read_splits
from pairtune.utils.console import table
from pairtune.utils.log import quiet


@dataclass
class Race:
    """Each client sends its next request as soon as it has an answer."""

    data_dir: str | None = None
    model: str = "cross-encoder/ms-marco-MiniLM-L6-v2"
    infinity: str | None = None
    """Its program, from an environment of its own."""
    engine: str = "torch"
    """Infinity's."""
    texts: int = 4
    """In each request."""
    clients: tuple[int, ...] = (1, 32)
    requests: int = 400
    soak: int = 0
    """In place of the race, send this many requests and print the memory ten times."""


@contextmanager
def _server(command: list[str]) -> Iterator[tuple[int, psutil.Process]]:
    """Start a server on a free port, and yield its port and process once it is healthy."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    no_telemetry = os.environ | {"DO_NOT_TRACK": "1", "INFINITY_ANONYMOUS_USAGE_STATS": "0"}
    flags = ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu"]
    with subprocess.Popen(
        [*command, *flags], env=no_telemetry, stdout=subprocess.DEVNULL
    ) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
                    break
                time.sleep(0.5)
            yield port, psutil.Process(process.pid)
        finally:
            process.terminate()


async def _load(port: int, path: str, bodies: Iterator[bytes], clients: int) -> list[float]:
    """Each request's seconds. The client is a bare one, since it shares the server's cores."""
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    waits = []

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for body in bodies:
            started = time.perf_counter()
            writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            headers = (await reader.readuntil(b"\r\n\r\n")).lower().split()
            length = int(headers[headers.index(b"content-length:") + 1])
            content = await reader.readexactly(length)
            if headers[1] != b"200":
                raise SystemExit(content.decode())
            waits.append(time.perf_counter() - started)
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return waits


def _bodies(race: Race) -> Iterator[bytes]:
    """Endless requests. No two are the same, so that no cache of answers helps."""
    with quiet():
        pairs = read_splits(race.data_dir, Reading()).train
    assert pairs and pairs.text_b
    queries, texts = cycle(pairs.text_a), cycle(pairs.text_b)
    for number, query in enumerate(queries):
        documents = list(islice(texts, race.texts))
        yield json.dumps({"query": f"{query} {number}", "documents": documents}).encode()


def _soak(race: Race, command: list[str]) -> None:
    """Print the server's memory after each tenth of the requests."""
    bodies, step = _bodies(race), race.soak // 10
    with _server(command) as (port, process):
        for tenth in range(1, 11):
            asyncio.run(_load(port, "/v1/rerank", islice(bodies, step), max(race.clients)))
            memory = process.memory_info().rss / 2**20
            print(f"{tenth * step:,} requests: {memory:,.0f} MiB", flush=True)


def _time(race: Race, name: str, command: list[str], path: str) -> Iterator[list[str]]:
    """A row of the table for each number of clients."""
    bodies = _bodies(race)
    with _server(command) as (port, _):
        for clients in race.clients:
            asyncio.run(_load(port, path, islice(bodies, 20 + clients), clients))  # To warm up.
            started = time.perf_counter()
            waits = asyncio.run(_load(port, path, islice(bodies, race.requests), clients))
            speed = len(waits) * race.texts / (time.perf_counter() - started)
            median, slowest = 1000 * np.percentile(waits, [50, 99])
            yield [name, str(clients), f"{speed:,.0f}", f"{median:,.0f}", f"{slowest:,.0f}"]


def main(race: Race) -> None:
    """Run the race, or the soak test."""
    ours = [sys.executable, "-m", "pairtune", "serve", "--checkpoint", race.model]
    if race.soak:
        _soak(race, ours)
        return
    rows = [["server", "clients", "pairs/s", "p50, ms", "p99, ms"]]
    rows += _time(race, "pairtune", ours, "/v1/rerank")
    if race.infinity:
        theirs = [race.infinity, "v2", "--model-id", race.model, "--engine", race.engine]
        rows += _time(race, "infinity-emb", [*theirs, "--log-level", "error"], "/rerank")
    print(table(rows))


if __name__ == "__main__":
    main(tyro.cli(Race, use_underscores=True))

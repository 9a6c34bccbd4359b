"""Reading a request within limits of size and time, and noticing when its client has left."""

import asyncio
import json
from collections.abc import Coroutine
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect, Request

from pairtune.serving.responses import HttpError

T = TypeVar("T")
Format = TypeVar("Format", bound=BaseModel)

STALL_SECONDS = 10.0
"""An upload is dropped once it has been silent, or behind the slowest rate, for this long."""
_SLOWEST_BYTES_A_SECOND = 10_000


async def read_json(request: Request, max_bytes: int) -> Any:
    """The request's body, parsed."""
    body = await _read_body(request, max_bytes)
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise HttpError(400, "validation", f"The body is not JSON: {error}.") from None


def validate(body: Any, kind: type[Format]) -> Format:
    """The parsed body as a request of this kind."""
    try:
        return kind.model_validate(body)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "The body"
        raise HttpError(422, "validation", f"{where}: {first['msg']}.") from None


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """The result of `work`, which is cancelled if the client leaves. Read the body first."""
    working = asyncio.create_task(work)
    # After the body, the only message that can come is that the connection has closed.
    leaving = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


async def _read_body(request: Request, max_bytes: int) -> bytearray:
    _require_size(int(request.headers.get("content-length", 0)), max_bytes)
    body = bytearray()
    clock = asyncio.get_running_loop().time
    started = clock()
    try:
        async with asyncio.timeout(STALL_SECONDS) as timeout:
            async for chunk in request.stream():
                body += chunk
                _require_size(len(body), max_bytes)
                due = started + len(body) / _SLOWEST_BYTES_A_SECOND
                timeout.reschedule(min(clock(), due) + STALL_SECONDS)
    except TimeoutError:
        raise HttpError(408, "timeout", "The body came too slowly. Send it again.") from None
    return body


def _require_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise HttpError(
            413,
            "validation",
            f"The body is over the limit of {max_bytes:,} bytes. Send fewer texts at a time, or "
            "raise the server's --max_body_mb.",
        )

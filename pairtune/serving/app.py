"""The routes, and the guards in front of them."""

import hmac
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from pairtune.serving.formats import CohereRerank, Predict, Refusal, Rerank, Service
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger

_POLICY = "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; connect-src 'self'"
_Handler = Callable[[Request], Awaitable[Response]]


@dataclass
class Guard:
    key: str | None
    most_bytes: int
    most_requests: int
    in_hand: int = 0
    answered: int = 0

    def admit(self, request: Request) -> None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        # Headers arrive as bytes, which Starlette reads as Latin-1.
        if self.key and not (
            scheme.lower() == "bearer"
            and hmac.compare_digest(given.strip().encode("latin-1"), self.key.encode())
        ):
            raise Refusal(401, "unauthorized", "Send the key, as `Authorization: Bearer KEY`.")

    def route(self, path: str, kind: type[BaseModel], answer: Callable[[Any], Awaitable]) -> Route:
        async def handle(request: Request) -> Response:
            self.admit(request)
            if self.in_hand >= self.most_requests:
                raise Refusal(429, "overloaded", "The queue is full. Try again in a moment.")
            self.in_hand += 1
            try:
                result = await answer(_parse(await self._body(request), kind))
            except PairtuneError as error:
                raise Refusal(422, "validation", str(error)) from None
            except (Refusal, ClientDisconnect):
                raise
            except Exception as error:  # Its message could quote a text, so it is not logged.
                logger.error(f"A request to {path} failed with {type(error).__name__}.")
                raise Refusal(500, "backend", f"Scoring failed: {error}") from None
            finally:
                self.in_hand -= 1
            self.answered += 1
            return _json(result)

        return Route(path, handle, methods=["POST"])

    async def _body(self, request: Request) -> bytearray:
        body, size = bytearray(), int(request.headers.get("content-length", 0))
        if size <= self.most_bytes:
            async for chunk in request.stream():
                body += chunk
                if len(body) > self.most_bytes:
                    break
        if max(size, len(body)) > self.most_bytes:
            raise Refusal(
                413,
                "validation",
                f"The body is over the limit of {self.most_bytes:,} bytes. Send fewer texts at a "
                "time, or raise the server's --max_body_mb.",
            )
        return body


def _parse(body: bytearray, kind: type[BaseModel]) -> BaseModel:
    try:
        return kind.model_validate(json.loads(body))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "The body"
        raise Refusal(422, "validation", f"{where}: {first['msg']}.") from None
    except (ValueError, RecursionError) as error:
        raise Refusal(400, "validation", f"The body is not JSON: {error}.") from None


def _json(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(value), status, headers, "application/json")


async def _refused(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = Refusal(error.status_code, "validation", f"{error.detail}.")
    assert isinstance(error, Refusal)
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(error.status)
    if request.url.path.startswith(("/v1/", "/v2/")):
        return _json({"message": str(error)}, error.status, headers)
    return _json({"error": str(error), "error_type": error.kind}, error.status, headers)


async def _empty(*_: object) -> Response:
    return Response()


def _file(name: str, kind: str) -> _Handler:
    content = files("pairtune.serving").joinpath(name).read_bytes()

    async def handle(_: Request) -> Response:
        return Response(content, headers={"Content-Security-Policy": _POLICY}, media_type=kind)

    return handle


def make_app(service: Service, guard: Guard) -> Starlette:
    async def info(request: Request) -> Response:
        guard.admit(request)
        return _json(service.info())

    routes = [
        guard.route("/predict", Predict, service.predict),
        guard.route("/rerank", Rerank, service.rerank),
        guard.route("/v1/rerank", CohereRerank, service.cohere),
        guard.route("/v2/rerank", CohereRerank, service.cohere),
        Route("/info", info),
        Route("/health", _empty),
        Route("/", _file("page.html", "text/html")),
        Route("/page.js", _file("page.js", "text/javascript")),
    ]
    handlers: dict[Any, Any] = {
        Refusal: _refused,
        HTTPException: _refused,
        ClientDisconnect: _empty,
    }
    return Starlette(routes=routes, exception_handlers=handlers)

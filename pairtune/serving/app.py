"""The server's routes."""

from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from pairtune.serving.access import require_key
from pairtune.serving.requests import read_json, while_connected
from pairtune.serving.responses import HttpError, json_response
from pairtune.serving.service import Service
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger

_Endpoint = Callable[[Request], Awaitable[Response]]
_Answer = Callable[[Any], Coroutine[Any, Any, Any]]
"""A method of `Service`: JSON in, JSON out."""

_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "frame-ancestors 'none'"
)
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}


@dataclass
class Api:
    """The HTTP side of a `Service`: its routes, its key and its limits."""

    service: Service
    key: str | None
    max_body_bytes: int
    max_queue: int
    in_hand: int = 0
    """Requests that are being uploaded, waiting or being scored."""
    answered: int = 0

    def app(self) -> Starlette:
        """The ASGI application."""
        routes = [
            self._scoring_route("/predict", self.service.predict),
            self._scoring_route("/rerank", self.service.rerank),
            self._scoring_route("/", self.service.predict_or_rerank),
            self._scoring_route("/v1/rerank", self.service.cohere_rerank),
            self._scoring_route("/v2/rerank", self.service.cohere_rerank),
            Route("/info", self._info),
            Route("/health", self._health),
            Route("/ping", self._health),
            Route("/", static_file(__package__, "page.html")),
            Route("/page.css", static_file(__package__, "page.css")),
            Route("/page.js", static_file(__package__, "page.js")),
        ]
        return Starlette(routes=routes, exception_handlers=ERROR_HANDLERS)

    def _scoring_route(self, path: str, answer: _Answer) -> Route:
        async def endpoint(request: Request) -> Response:
            return await self._score(request, answer)

        return Route(path, endpoint, methods=["POST"])

    async def _score(self, request: Request, answer: _Answer) -> Response:
        """Admit a request, read it, and wait for its answer."""
        require_key(request.headers, self.key)
        if self.in_hand >= self.max_queue:
            raise HttpError(429, "overloaded", "The queue is full. Try again in a moment.")
        self.in_hand += 1
        try:
            body = await read_json(request, self.max_body_bytes)
            result = await while_connected(request, answer(body))
        except (HttpError, ClientDisconnect):
            raise
        except PairtuneError as error:
            raise HttpError(422, "validation", str(error)) from None
        except Exception as error:  # Its message could quote a text, so it is not logged.
            logger.error(f"A request to {request.url.path} failed with {type(error).__name__}.")
            raise HttpError(500, "backend", f"Scoring failed: {error}") from None
        finally:
            self.in_hand -= 1
        self.answered += 1
        return json_response(result)

    async def _info(self, request: Request) -> Response:
        require_key(request.headers, self.key)
        return json_response(self.service.info())

    async def _health(self, request: Request) -> Response:
        if not await self.service.batcher.is_healthy():
            raise HttpError(503, "unhealthy", "The model cannot score. Restart the server.")
        return Response()


def static_file(package: str, name: str) -> _Endpoint:
    """An endpoint for a part of a page. The page can reach no other site, and none can frame it."""
    content = files(package).joinpath(name).read_bytes()
    media_type = _MEDIA_TYPES[name.rpartition(".")[2]]
    headers = {"Content-Security-Policy": _PAGE_POLICY}

    async def endpoint(request: Request) -> Response:
        return Response(content, headers=headers, media_type=media_type)

    return endpoint


async def _on_error(request: Request, error: HttpError) -> Response:
    return error.response(request.url.path)


async def _on_unknown_route(request: Request, error: HTTPException) -> Response:
    return HttpError(error.status_code, "validation", f"{error.detail}.").response(request.url.path)


async def _on_disconnect(request: Request, error: ClientDisconnect) -> Response:
    return Response()  # Nobody is there to read it.


ERROR_HANDLERS: dict[Any, Any] = {
    HttpError: _on_error,
    HTTPException: _on_unknown_route,
    ClientDisconnect: _on_disconnect,
}

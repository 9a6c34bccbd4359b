"""The routes of the labelling page."""

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from pairtune.labelling.sitting import Conflict, Sitting
from pairtune.serving.access import RefuseOtherSites
from pairtune.serving.app import ERROR_HANDLERS, static_file
from pairtune.serving.requests import read_json, validate
from pairtune.serving.responses import HttpError, json_response
from pairtune.utils.errors import PairtuneError

_MOST_BYTES = 10_000


class _Move(BaseModel):
    """What the page sends. With no label, it is about a skip."""

    job: str
    """That of the state in which the page was given the question."""
    key: str
    label: str | None = None


def labelling_app(sitting: Sitting, host: str) -> ASGIApp:
    """The page and its three moves, each of which is answered with the new state."""

    def require_own(move: _Move) -> None:
        if move.job != sitting.job:
            raise Conflict("This page is from other data than is being labelled now. Reload it.")

    def answer(move: _Move) -> dict[str, Any]:
        require_own(move)
        if move.label is None:
            sitting.skip(move.key)
        else:
            sitting.answer(move.key, move.label)
        return sitting.state()

    def undo(move: _Move) -> dict[str, Any]:
        require_own(move)
        sitting.undo(move.key, move.label)
        return sitting.state(move.key)

    async def state(request: Request) -> Response:
        return await _respond(sitting.state, request.query_params.get("key"))

    routes = [
        Route("/", static_file(__package__, "label.html")),
        Route("/label.css", static_file(__package__, "label.css")),
        Route("/label.js", static_file(__package__, "label.js")),
        Route("/page.css", static_file("pairtune.serving", "page.css")),
        Route("/state", state),
        Route("/answer", _taking_a_move(answer), methods=["POST"]),
        Route("/undo", _taking_a_move(undo), methods=["POST"]),
    ]
    app = Starlette(routes=routes, exception_handlers=ERROR_HANDLERS)
    return RefuseOtherSites(app, [], host, False, advice="Open the address that it printed.")


def _taking_a_move(act: Callable[[_Move], Any]) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        return await _respond(act, validate(await read_json(request, _MOST_BYTES), _Move))

    return endpoint


async def _respond(act: Callable[[Any], Any], argument: Any) -> Response:
    try:
        state = await run_in_threadpool(act, argument)
    except Conflict as error:
        raise HttpError(409, "conflict", str(error)) from None
    except LookupError:
        raise HttpError(409, "conflict", "That question is from another sitting.") from None
    except PairtuneError as error:
        raise HttpError(422, "validation", str(error)) from None
    return json_response(state, headers={"Cache-Control": "no-store"})

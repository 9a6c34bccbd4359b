"""JSON responses, and the error that becomes one."""

import json

from starlette.responses import Response

_ERROR_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "1"},
}


class HttpError(Exception):
    """A request that cannot be answered. `kind` is text-embeddings-inference's `error_type`."""

    def __init__(self, status: int, kind: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.kind = kind

    def response(self, path: str) -> Response:
        """The error in the format that clients of this path expect: Cohere's, or else TEI's."""
        body = {"error": str(self), "error_type": self.kind}
        if path.startswith(("/v1/", "/v2/")):
            body = {"message": str(self)}
        return json_response(body, self.status, _ERROR_HEADERS.get(self.status))


def json_response(
    value: object, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    """A response in ASCII JSON, which can also carry half of an emoji back to its sender."""
    return Response(json.dumps(value), status, headers, "application/json")

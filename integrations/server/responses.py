"""JSON responses, and errors in the shape that OpenAI's clients read."""

import json
from typing import Any

from fastapi import Response


class AsciiJSONResponse(Response):  # type: ignore[misc]
    """A JSON response that can hold lone surrogates, which FastAPI's own can't encode."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


class RequestError(Exception):
    """Why a request was not served, with an HTTP status and one of OpenAI's error codes."""

    def __init__(self, status: int, message: str, code: str = "invalid_request") -> None:
        super().__init__(message.encode(errors="backslashreplace").decode()[:1000])
        self.status = status
        self.code = code

    @property
    def body(self) -> dict[str, dict[str, str]]:
        error_type = "invalid_request_error" if self.status < 500 else "server_error"
        return {"error": {"message": str(self), "type": error_type, "code": self.code}}

    def response(self) -> Response:
        # OpenAI's clients would otherwise retry a conflict.
        headers = {"x-should-retry": "false"} if self.status == 409 else None
        return AsciiJSONResponse(self.body, self.status, headers)


def one_line_errors(errors: Any) -> str:
    """Pydantic's errors in a line, without the input, which may be large."""
    return "; ".join(f"{'.'.join(map(str, e['loc']))[:100]}: {e['msg']}" for e in errors[:5])

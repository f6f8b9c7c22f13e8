"""JSON responses, and errors in the shape that OpenAI's or Anthropic's clients read."""

import json
from collections.abc import Mapping
from typing import Any

from fastapi import Response

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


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

    @property
    def anthropic_body(self) -> dict[str, Any]:
        usual = "invalid_request_error" if self.status < 500 else "api_error"
        # That API has no codes, so frameworks look for these words.
        start = "prompt is too long: " if self.code == "context_length_exceeded" else ""
        error = {"type": _ANTHROPIC_TYPES.get(self.status, usual), "message": f"{start}{self}"}
        return {"type": "error", "error": error}

    def response(self, scope: Mapping[str, Any]) -> Response:
        """The response to the request that has this ASGI scope."""
        is_anthropic = scope["path"].removesuffix("/count_tokens").endswith("/v1/messages")
        is_anthropic |= b"anthropic-version" in dict(scope["headers"])
        # The clients would otherwise retry a conflict.
        headers = {"x-should-retry": "false"} if self.status == 409 else None
        return AsciiJSONResponse(
            self.anthropic_body if is_anthropic else self.body, self.status, headers
        )


def one_line_errors(errors: Any) -> str:
    """Pydantic's errors in a line, without the input, which may be large."""
    return "; ".join(f"{'.'.join(map(str, e['loc']))[:100]}: {e['msg']}" for e in errors[:5])

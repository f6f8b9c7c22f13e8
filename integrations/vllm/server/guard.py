"""Middleware that refuses every request without the server's token."""

import hashlib
import secrets
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.websockets import WebSocketClose

from envhub.integrations.vllm.access import find_or_create_token
from envhub.integrations.vllm.protocol import TOKEN_HEADER

_OPEN = ("GET", "/health")
_POLICY_VIOLATION = 1008


class TokenGuard:
    """ASGI middleware that guards all routes but the health check.

    vLLM's own `--api-key` guards only a few prefixes, and none of the routes that pause the engine,
    call its workers or change its weights.
    """

    def __init__(self, app: Any) -> None:
        self._app = app
        self._digest = _digest(find_or_create_token().secret)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        app = self._app
        if scope["type"] != "lifespan" and (problem := self._problem(scope)):
            app = WebSocketClose(_POLICY_VIOLATION, problem)
            if scope["type"] == "http":
                body = {"error": {"message": problem}}
                app = JSONResponse(body, 401, {"WWW-Authenticate": "Bearer"})
        await app(scope, receive, send)

    def _problem(self, scope: Any) -> str | None:
        if (scope.get("method"), scope["path"]) == _OPEN:
            return None
        headers = Headers(scope=scope)
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        given = headers.get(TOKEN_HEADER) or (bearer if scheme.lower() == "bearer" else "")
        if not given:
            return "this server needs its token, as in `Authorization: Bearer TOKEN`"
        if not secrets.compare_digest(_digest(given.strip()), self._digest):
            return "the token is not this server's"
        return None


def _digest(token: str) -> bytes:
    """Digests have one length, so the time of a comparison tells nothing about the token."""
    return hashlib.sha256(token.encode()).digest()

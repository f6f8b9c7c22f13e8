"""What every request passes before a route sees it: who sent it, and how large it is."""

import ipaddress
import secrets
from typing import Any
from urllib.parse import urlsplit

from envhub.integrations.server.limits import Limits
from envhub.integrations.server.responses import RequestError

_OPEN_TO_ALL = ("/health", "/docs", "/openapi.json")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    """ASGI middleware that checks the token and the limits on requests.

    Without a token, it refuses other hosts and origins, such as a page in a local browser.
    """

    def __init__(self, app: Any, token: str | None, limits: Limits) -> None:
        self._app = app
        self._token = token
        self._limits = limits
        self._under_way = 0

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)  # type: ignore[no-any-return]
        headers = {name.decode("latin-1"): v.decode("latin-1") for name, v in scope["headers"]}
        is_http = scope["type"] == "http"
        self._under_way += int(is_http)
        try:
            self._check_sender(scope["path"], headers)
            if is_http:
                receive = await self._with_body(headers, receive)
        except RequestError as error:
            await error.response(scope)(scope, receive, send)
        else:
            await self._app(scope, receive, send)
        finally:
            self._under_way -= int(is_http)

    def _check_sender(self, path: str, headers: dict[str, str]) -> None:
        if self._token:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            given = [token if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")]
            own = self._token.encode()
            matches = any(secrets.compare_digest(key.strip().encode(), own) for key in given)
            if not (path in _OPEN_TO_ALL or matches):
                advice = (
                    "send the server's token as `Authorization: Bearer TOKEN`, or as the API key"
                )
                raise RequestError(401, advice, "invalid_api_key")
            return
        host = headers.get("host", "localhost")
        try:
            is_local = is_loopback(urlsplit(f"//{host}").hostname or "")
        except ValueError:
            is_local = False
        if not is_local or headers.get("origin", f"//{host}").partition("//")[2] != host:
            raise RequestError(403, "set ENVHUB_TOKEN to serve other hosts or origins", "forbidden")

    async def _with_body(self, headers: dict[str, str], receive: Any) -> Any:
        limit = self._limits.max_body_bytes
        body = bytearray()
        if self._under_way > self._limits.max_requests:
            busy = f"{self._limits.max_requests} requests are under way, which is the limit"
            raise RequestError(429, busy, "rate_limit_exceeded")
        too_large = RequestError(413, f"a request may have {limit:,} bytes", "request_too_large")
        if int(headers.get("content-length", 0)) > limit:
            raise too_large
        while True:
            message = await receive()
            body += message.get("body", b"")
            if len(body) > limit:
                raise too_large
            if not message.get("more_body"):
                break
        waiting = [message | {"body": bytes(body)}]

        async def replay() -> Any:
            return waiting.pop() if waiting else await receive()

        return replay

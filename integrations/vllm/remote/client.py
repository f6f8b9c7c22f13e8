"""Calls to one vLLM server, each with a time limit and a bounded number of tries."""

import asyncio
from typing import Any

import httpx

from envhub.errors import ModelError, describe
from envhub.integrations.vllm.access import VARIABLE, Token, token_file
from envhub.integrations.vllm.protocol import TOKEN_HEADER
from envhub.io.urls import parse_url, redacted, tls, without_secrets

_FIRST_PAUSE_SECONDS = 0.5
_MAX_PAUSE_SECONDS = 30.0
_CONNECT_SECONDS = 10.0


class ServerLost(ModelError):
    """A server does not answer, or can't serve this run."""


class TokenRefused(ServerLost):
    """A server did not get its token."""


class VLLMClient:
    """An HTTP client for one server. It belongs to no event loop, so any thread may use it."""

    def __init__(self, url: str, timeout: float, retries: int, token: Token | None = None) -> None:
        parsed = parse_url(url, "each of sampler.urls looks like http://127.0.0.1:8000")
        self._base = parsed.copy_with(path=parsed.path.rstrip("/").removesuffix("/v1") or "/")
        self.name = without_secrets(self._base).rstrip("/")
        self.timeout = timeout
        self._retries = retries
        self._token = token

    async def call(
        self, method: str, path: str, once: bool = False, **options: Any
    ) -> httpx.Response:
        """A successful response, after retries unless `once`. Otherwise it raises `ServerLost`."""
        attempts = 1 if once else self._retries + 1
        for attempt in range(attempts):
            if attempt:
                pause = _FIRST_PAUSE_SECONDS * 2 ** (attempt - 1)
                await asyncio.sleep(min(pause, _MAX_PAUSE_SECONDS))
            try:
                response = await self._send(method, path, options)
            except (TimeoutError, httpx.TimeoutException):
                cause = "it timed out"
            except httpx.RequestError as error:
                cause = describe(error)
            else:
                if response.is_success:
                    return response
                cause = self._explain(response)
                if response.status_code == httpx.codes.UNAUTHORIZED:
                    raise TokenRefused(self._explain_token())
                if not response.is_server_error:
                    raise ServerLost(f"{self.name} refused {path}: {cause}")
        raise ServerLost(f"{self.name} failed {attempts} times: {cause}")

    async def is_up(self, path: str) -> bool:
        """Whether one short attempt to get `path` succeeds."""
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                return (await self._send("GET", path, {})).is_success
        except (TimeoutError, httpx.RequestError):
            return False

    async def _send(self, method: str, path: str, options: dict[str, Any]) -> httpx.Response:
        connecting = httpx.Timeout(None, connect=_CONNECT_SECONDS)
        headers = self._headers()
        # A proxy from the environment is for the internet, and not for a cluster's own machines.
        client = httpx.AsyncClient(
            base_url=self._base, headers=headers, verify=tls(), timeout=connecting, trust_env=False
        )
        async with client, asyncio.timeout(self.timeout):
            return await client.request(method, path, **options)

    def _headers(self) -> dict[str, str]:
        return {TOKEN_HEADER: self._token.secret} if self._token else {}

    def _explain(self, response: httpx.Response) -> str:
        try:
            message = str(response.json()["error"]["message"])
        except (ValueError, LookupError, TypeError):
            message = response.text
        message = redacted(message, self._base, self._token.secret if self._token else "")
        return f"{' '.join(message[:300].split())} (HTTP {response.status_code})".strip()

    def _explain_token(self) -> str:
        advice = f"set {VARIABLE} to the server's token. The server says at its start where that is"
        if self._token:
            return f"{self.name} refused the token in {self._token.source}: {advice}"
        return f"{self.name} needs a token, and there is none in {token_file()}: {advice}"

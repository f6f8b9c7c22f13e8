"""Calls to one vLLM server, each with a time limit and a bounded number of tries."""

import asyncio
from typing import Any

import httpx

from envhub.errors import ModelError, describe
from envhub.io.urls import parse_url, tls, without_secrets

_FIRST_PAUSE_SECONDS = 0.5
_MAX_PAUSE_SECONDS = 30.0
_CONNECT_SECONDS = 10.0


class ServerLost(ModelError):
    """A server does not answer, or can't serve this run."""


class VLLMClient:
    """An HTTP client for one server. It belongs to no event loop, so any thread may use it."""

    def __init__(self, url: str, timeout: float, retries: int) -> None:
        parsed = parse_url(url, "each of sampler.urls looks like http://127.0.0.1:8000")
        self._base = parsed.copy_with(path=parsed.path.rstrip("/").removesuffix("/v1") or "/")
        self.name = without_secrets(self._base).rstrip("/")
        self._timeout = timeout
        self._retries = retries

    async def call(self, method: str, path: str, **options: Any) -> httpx.Response:
        """A successful response, after retries with backoff. Otherwise it raises `ServerLost`."""
        for attempt in range(self._retries + 1):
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
                cause = _explain(response)
                if not response.is_server_error:
                    raise ServerLost(f"{self.name} refused {path}: {cause}")
        raise ServerLost(f"{self.name} failed {self._retries + 1} times: {cause}")

    async def is_up(self, path: str) -> bool:
        """Whether one short attempt to get `path` succeeds."""
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                return (await self._send("GET", path, {})).is_success
        except (TimeoutError, httpx.RequestError):
            return False

    async def _send(self, method: str, path: str, options: dict[str, Any]) -> httpx.Response:
        connecting = httpx.Timeout(None, connect=_CONNECT_SECONDS)
        # A proxy from the environment is for the internet, and not for a cluster's own machines.
        client = httpx.AsyncClient(
            base_url=self._base, verify=tls(), timeout=connecting, trust_env=False
        )
        async with client, asyncio.timeout(self._timeout):
            return await client.request(method, path, **options)


def _explain(response: httpx.Response) -> str:
    try:
        message = str(response.json()["error"]["message"])
    except (ValueError, LookupError, TypeError):
        message = response.text
    return f"{' '.join(message[:300].split())} (HTTP {response.status_code})".strip()

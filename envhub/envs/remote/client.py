"""The connection to a server of OpenEnv's protocol, and its list of tasks."""

import re
from functools import partial
from typing import Any

import httpx

from envhub.errors import ConfigError, Fault, describe
from envhub.io import urls
from envhub.registry.task_ids import TaskIds
from envhub.tools.calls import load_json

_MAX_MESSAGE_BYTES = 100 << 20
_TASKS_PER_PAGE = 1_000


class EnvServerClient:
    """Makes HTTP requests to a server and opens WebSockets. `name` is its URL without secrets."""

    def __init__(self, url: str, token: str | None, token_env: str | None, timeout: float) -> None:
        example = "an OpenEnv server's address looks like http://127.0.0.1:8000"
        parsed = urls.parse_url(re.sub("^ws", "http", str(url)), example)
        self._url = str(parsed.copy_with(query=None)).rstrip("/").removesuffix("/ws")
        self.name = urls.without_secrets(httpx.URL(self._url))
        self.timeout = timeout
        self._headers = urls.authorization(token, token_env)
        self._is_local = urls.needs_no_proxy(parsed)

    def get(self, route: str, **query: Any) -> Any:
        """The JSON at a route, or None if the server has no such route."""
        try:
            response = httpx.get(
                f"{self._url}/{route}",
                params=query,
                headers=self._headers,
                timeout=self.timeout,
                verify=urls.tls(),
                trust_env=not self._is_local,
            )
        except httpx.RequestError as error:
            raise Fault(f"no answer from {self.name}: {describe(error)}") from error
        data = load_json(response.text)
        if response.is_success:
            return data
        problem = data.get("error") if isinstance(data, dict) else None
        if response.status_code in (404, 405) and not problem:
            return None
        cause = str(problem.get("message")) if isinstance(problem, dict) else response.text
        token = self._headers.get("Authorization", "").removeprefix("Bearer ")
        cause = urls.redacted(cause, httpx.URL(self._url), token)[:400]
        if response.status_code == 401 and not token:
            cause += urls.NO_TOKEN_SENT
        message = f"{self.name} answered {response.status_code}: {cause}"
        is_fault = response.is_server_error or response.status_code == 429
        raise Fault(message) if is_fault else ConfigError(message)

    def connect(self, pings: bool) -> Any:
        """An open WebSocket. With `pings`, it closes if the server does not answer one in time."""
        from websockets.sync.client import connect

        return connect(
            f"ws{self._url[4:]}/ws?info=true",
            additional_headers=self._headers,
            proxy=None if self._is_local else True,
            open_timeout=self.timeout,
            close_timeout=1,
            ping_interval=self.timeout / 3 if pings else None,
            ping_timeout=self.timeout,
            max_size=_MAX_MESSAGE_BYTES,
        ).__enter__()


class RemoteTasks(TaskIds):
    """A server's task ids, fetched a page at a time, since a split may have a million."""

    def __init__(self, server: EnvServerClient, split: str, count: int) -> None:
        self._get = partial(server.get, "tasks", split=split)
        self._count = count
        self._pages: dict[int, list[str]] = {}

    def __len__(self) -> int:
        return self._count

    def _at(self, index: int) -> str:
        page, place = divmod(index, _TASKS_PER_PAGE)
        if page not in self._pages:
            self._pages[page] = self._get(start=index - place, count=_TASKS_PER_PAGE)["tasks"]
        return self._pages[page][place]

    def _find(self, task: str) -> int | None:
        return int(self._get(find=task, count=1)["start"])

"""The requests that one MobileWorld server takes."""

import base64
import json
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, TypeVar

import httpx
import PIL.Image
import pydantic

from envhub.envs.devices.display import read_screenshot
from envhub.envs.devices.leases import DeviceLost
from envhub.errors import ConfigError, DataError, EnvHubError, Fault, describe
from envhub.gui import Action, BadAction
from envhub.io import urls
from envhub.tools import Attempt, Tool
from envhub.tools.calls import load_json

_T = TypeVar("_T")

_UNHEALTHY = "Device is not healthy"
# MobileWorld answers 500 to text that it can't use. For `ask_user` and `answer`, that status means
# that its simulated user or its checker has failed.
_CHOKES_ON_TEXT = ("input_text", "open_app", "status")
_CONNECT_SECONDS = 10.0
_INIT_SECONDS = 300.0  # a task's start restores a snapshot
_adapter: Callable[[Any], pydantic.TypeAdapter[Any]] = cache(pydantic.TypeAdapter)


class DeviceInfo(pydantic.BaseModel):
    """The reply to `/init`. Only `envhub serve --phone` gives more than the size."""

    viewport_size: tuple[pydantic.PositiveInt, pydantic.PositiveInt]
    source: str = "mobileworld"
    apps: dict[str, str] | None = None
    has_mcp: bool = False


class TaskFacts(pydantic.BaseModel):
    """An entry of `/task/list`."""

    name: str
    tags: list[str] = []
    apps: list[str] = []


class _Verdict(pydantic.BaseModel):
    score: pydantic.FiniteFloat


class _Refused(Fault):
    """The server is healthy, but this request failed."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class MobileWorldClient:
    """A client of one server. It never sends a request twice."""

    def __init__(self, url: str, device: str, token: str, timeout: float) -> None:
        example = "a MobileWorld server's address looks like http://127.0.0.1:6800"
        parsed = urls.parse_url(url, example)
        self._url = str(parsed.copy_with(query=None)).rstrip("/")
        self._device = device
        self.name = urls.without_secrets(parsed).rstrip("/").replace("//localhost", "//127.0.0.1")
        self._headers = {"Content-Type": "application/json", "Accept": "application/json"}
        self._headers |= urls.authorization(token)
        self._redacted = partial(urls.redacted, url=parsed, secret=token)
        self._timeout = timeout
        self._is_local = urls.needs_no_proxy(parsed)

    def init(self) -> DeviceInfo:
        return self._send(DeviceInfo, "POST", "init", {"device": self._device})

    def check_health(self) -> None:
        """Raise if the phone is unhealthy. Call `init` first. Older servers report it with 200."""
        if not self._send(dict[str, Any], "GET", "health").get("ok"):
            raise DeviceLost(f"{self.name}: {_UNHEALTHY}")

    def tasks(self) -> list[TaskFacts]:
        return self._send(list[TaskFacts], "GET", "task/list")

    def goal(self, task: str) -> str:
        return self._send(str, "GET", "task/goal", task_name=task)

    def start(self, task: str) -> None:
        timeout = max(self._timeout, _INIT_SECONDS)
        self._send(object, "POST", "task/init", self._task_body(task), timeout)

    def screenshot(self) -> PIL.Image.Image:
        # Without a fixed name, the server keeps a new file for each screenshot. A dump gets none,
        # since the server would then answer a failed dump with the previous one.
        query: Any = {"device": self._device, "return_b64": True, "prefix": "envhub"}
        reply = self._send(dict[str, Any], "GET", "screenshot", **query)
        try:
            return read_screenshot(base64.b64decode(reply["b64_png"]))
        except (KeyError, TypeError, ValueError) as error:
            raise DataError(f"can't read the screenshot: {describe(error)}") from error

    def dump(self) -> str:
        query: Any = {"device": self._device, "mode": "uia", "return_content": True}
        try:
            return str(self._send(dict[str, Any], "GET", "xml", **query).get("content") or "")
        except _Refused as error:
            raise DataError(str(error)) from error

    def step(self, action: Action) -> str:
        """Send an action, and return its result. `BadAction` if a healthy server fails on it."""
        body = {"device": self._device, "action": action.to_json()}
        try:
            return str(self._send(dict[str, Any], "POST", "step", body).get("result") or "")
        except _Refused as error:
            if error.status in (400, 413, 422):
                raise BadAction("the server can't read it") from error
            if error.status == 500 and action.action_type in _CHOKES_ON_TEXT:
                self.check_health()
                raise BadAction("the server can't carry it out") from error
            raise

    def score(self, task: str) -> float:
        return self._send(_Verdict, "GET", "task/eval", self._task_body(task)).score

    def tear_down(self, task: str) -> None:
        self._send(object, "POST", "task/tear_down", self._task_body(task))

    def tools(self) -> list[Tool]:
        """A served phone's tools. They need the token, so they are not called through MCP's SDK."""
        return [
            Tool(
                name=entry["name"],
                description=entry.get("description", ""),
                parameters=entry["inputSchema"],
                bind=partial(self._bind, entry["name"]),
                timeout=None,
            )
            for entry in self._ask_mcp("tools/list")["tools"]
        ]

    def _bind(self, name: str, arguments: Mapping[str, Any], _: Attempt) -> Callable[[], str]:
        def call() -> str:
            result = self._ask_mcp("tools/call", name=name, arguments=dict(arguments))
            text = "\n".join(block["text"] for block in result["content"])
            if result.get("isError"):
                raise EnvHubError(text)
            return text

        return call

    def _ask_mcp(self, method: str, **parameters: Any) -> Any:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters}
        reply = self._send(dict[str, Any], "POST", "mcp", request)
        if "result" not in reply:
            cause = self._redacted(str(reply.get("error")))
            raise Fault(f"{self.name} failed at {method}: {cause:.300}")
        return reply["result"]

    def _task_body(self, task: str) -> dict[str, str]:
        return {"task_name": task, "req_device": self._device}

    def _send(
        self,
        reply_type: type[_T],
        method: str,
        route: str,
        body: object = None,
        timeout: float | None = None,
        **query: Any,
    ) -> _T:
        """Send a request, on a new connection, since the server may have closed an idle one."""
        seconds = timeout or self._timeout
        try:
            response = httpx.request(
                method,
                f"{self._url}/{route}",
                params=query,
                content=None if body is None else json.dumps(body),
                headers=self._headers,
                timeout=httpx.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS)),
                verify=urls.tls(),
                trust_env=not self._is_local,
            )
        except httpx.RequestError as error:
            problem = f"no answer from {self.name} to /{route}"
            raise DeviceLost(f"{problem}: {describe(error)}") from error
        if not response.is_success:
            raise self._failure(route, response)
        try:
            return _adapter(reply_type).validate_json(response.content)  # type: ignore[no-any-return]
        except pydantic.ValidationError as error:
            reply = f"{self._redacted(response.text)!r:.200}"
            raise Fault(f"{self.name} answered /{route} unlike MobileWorld: {reply}") from error

    def _failure(self, route: str, response: httpx.Response) -> EnvHubError:
        data = load_json(response.text)
        status = response.status_code
        detail = data.get("detail", data) if isinstance(data, dict) else response.text
        message = f"{self.name} answered /{route} with {status}: {self._redacted(str(detail)):.300}"
        if status == 401 and "Authorization" not in self._headers:
            message += urls.NO_TOKEN_SENT
        if status in (401, 403) or (route == "init" and status in (404, 405)):
            return ConfigError(message)
        is_lost = status in (502, 503, 504) or route in ("init", "health", "screenshot")
        if is_lost or _UNHEALTHY in str(detail):
            return DeviceLost(message)
        return _Refused(message, status)

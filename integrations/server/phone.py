"""The simulated phone behind MobileWorld's HTTP API. A server has one phone."""

import base64
import copy
import io
import threading
import zlib
from collections.abc import Mapping
from typing import Any

import PIL.Image
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel

from envhub import __version__, registry
from envhub.envs.mobile import MobileEnv
from envhub.envs.mobile.apps import APPS, LAUNCHER_NAME, LAUNCHER_PACKAGE
from envhub.envs.mobile.functions import DEFINITIONS
from envhub.envs.mobile.tasks import TEMPLATES, template_of
from envhub.envs.mobileworld.env import MCP_TAG, USER_TAG
from envhub.errors import ConfigError, EnvHubError, describe
from envhub.gui import Action, BadAction
from envhub.gui.responses import parse_response
from envhub.integrations.server.guard import Guard
from envhub.integrations.server.limits import Limits
from envhub.integrations.server.responses import AsciiJSONResponse, one_line_errors

_DEVICE = "emulator-5554"
_PER_TEMPLATE = 10  # tasks in /task/list
_TAGS = {"ask": [USER_TAG], "mcp": [MCP_TAG]}
_PACKAGES = {name: app.package for name, app in APPS.items()} | {LAUNCHER_NAME: LAUNCHER_PACKAGE}
_FIXED = {"observation_mode": "text", "render_mode": "rgb_array"}  # it draws only when asked


class _Device(BaseModel):
    device: str = _DEVICE


class _StepRequest(_Device):
    action: Any


class _Task(BaseModel):
    task_name: str
    req_device: str = _DEVICE


class _Call(BaseModel):
    method: str
    id: int | str | None = None
    params: dict[str, Any] = {}


class _Phone:
    """The served phone. Its public methods are the routes."""

    def __init__(self, env: MobileEnv) -> None:
        self._env = env
        self._lock = threading.Lock()
        self._running = ""
        env.reset(seed=0)

    def health(self) -> Any:
        return {"ok": True, "devices": [_DEVICE], "device_status": {_DEVICE: True}}

    def init(self, body: _Device) -> Any:
        return self.state(body.device)

    def state(self, device: str = _DEVICE) -> Any:
        with self._lock:
            package = _PACKAGES[self._env.screen.app]
        return {
            "device": device,
            "viewport_size": self._env.size,
            "current_app": package,
            "current_activity": f"{package}/.Main",
            "source": self._env.source,
            "apps": {name: app.package for name, app in APPS.items()},
            "has_mcp": True,
        }

    def task_list(self) -> Any:
        return [self.task_metadata(name) for name in self._env.tasks.first_of_each(_PER_TEMPLATE)]

    def task_metadata(self, task_name: str) -> Any:
        self._require_known(task_name)
        template = template_of(task_name)
        tags = _TAGS.get(template.partition(".")[0], [])
        tools = [f"MCP-{function['name']}" for function in DEFINITIONS if MCP_TAG in tags]
        return {"name": task_name, "tags": tags, "apps": [TEMPLATES[template].app, *tools]}

    def task_goal(self, task_name: str) -> Any:
        return self._start(self._copy(), task_name)

    def task_init(self, body: _Task) -> Any:
        with self._lock:
            self._start(self._env, body.task_name)
            self._running = body.task_name
        return "OK"

    def task_eval(self, body: _Task) -> Any:
        with self._lock:
            if body.task_name != self._running:
                raise HTTPException(409, "that task is not running: start it with /task/init")
            env = copy.deepcopy(self._env)  # judging would end the episode
        env.judge()
        reason = "the task is done" if env.verdict["success"] else "the task is not done as asked"
        return {"score": env.verdict["score"], "reason": reason}

    def task_tear_down(self, body: _Task) -> Any:
        with self._lock:
            self._running = "" if body.task_name == self._running else self._running
        return "OK"

    def screenshot(self, device: str = _DEVICE) -> Any:
        png = io.BytesIO()
        PIL.Image.fromarray(self._copy().render()).save(png, "PNG", compress_level=1)
        return {"device": device, "path": "", "b64_png": base64.b64encode(png.getvalue()).decode()}

    def xml(self, device: str = _DEVICE) -> Any:
        return {"device": device, "mode": "uia", "path": "", "content": self._copy().xml()}

    def step(self, body: _StepRequest) -> Any:
        try:
            action = Action.from_json(body.action)
        except BadAction as error:
            raise HTTPException(422, str(error)) from error
        action.check_complete()
        if action.action_type in ("finished", "mcp"):
            raise BadAction(f"{action.action_type} is for the client to carry out")
        result, is_valid = self._take(action)
        result = result if is_valid else ""
        return {"device": body.device, "action": action.to_json(), "result": result}

    def mcp(self, body: _Call) -> Any:
        reply: dict[str, Any] = {"jsonrpc": "2.0", "id": body.id}
        if body.method == "tools/list":
            tools = [
                {"name": f["name"], "description": f["description"], "inputSchema": f["parameters"]}
                for f in DEFINITIONS
            ]
            return reply | {"result": {"tools": tools}}
        if body.method != "tools/call":
            return reply | {"error": {"code": -32601, "message": "use tools/list or tools/call"}}
        name = body.params.get("name")
        arguments = body.params.get("arguments")
        result, is_valid = self._take(Action("mcp", action_name=name, action_json=arguments))
        content = [{"type": "text", "text": result}]
        return reply | {"result": {"content": content, "isError": not is_valid}}

    def _take(self, action: Action) -> tuple[str, bool]:
        """Take an action. Returns the response or why the action is invalid, and its validity."""
        with self._lock:
            text, *_, info = self._env.step(str(action))
        if not info["valid"]:
            return text.partition("\n")[0], False
        response = parse_response(text)
        return response.text if response else "OK", True

    def _copy(self) -> MobileEnv:
        with self._lock:
            return copy.deepcopy(self._env)

    def _start(self, env: MobileEnv, task: str) -> str:
        self._require_known(task)
        _, info = env.reset(seed=zlib.crc32(task.encode()), options={"task": task})
        return str(info["instruction"])

    def _require_known(self, task: str) -> None:
        if task not in self._env.tasks:
            raise HTTPException(404, f"there is no task {task!r:.100}: see /task/list")


def phone_app(settings: Mapping[str, Any], limits: Limits, token: str | None = None) -> FastAPI:
    """The application that serves the phone. `settings` are arguments of `envhub/Mobile-v0`."""
    if clash := settings.keys() & {*_FIXED, "max_episode_steps"}:
        raise ConfigError(f"the served phone takes no {min(clash)}: its client decides that")
    env = registry.make("envhub/Mobile-v0", {"split": "all", **settings, **_FIXED}).unwrapped
    assert isinstance(env, MobileEnv)
    phone = _Phone(env)
    app = FastAPI(
        title="EnvHub phone",
        version=__version__,
        redoc_url=None,
        default_response_class=AsciiJSONResponse,
    )
    app.add_middleware(Guard, token=token, limits=limits)
    for error_type in (EnvHubError, RequestValidationError, HTTPException):
        app.add_exception_handler(error_type, _error_response)
    for method, path, route in (
        ("GET", "/health", phone.health),
        ("POST", "/init", phone.init),
        ("GET", "/init", phone.state),
        ("GET", "/state", phone.state),
        ("GET", "/task/list", phone.task_list),
        ("GET", "/task/metadata", phone.task_metadata),
        ("GET", "/task/goal", phone.task_goal),
        ("POST", "/task/init", phone.task_init),
        ("GET", "/task/eval", phone.task_eval),
        ("POST", "/task/tear_down", phone.task_tear_down),
        ("GET", "/screenshot", phone.screenshot),
        ("GET", "/xml", phone.xml),
        ("POST", "/step", phone.step),
        ("POST", "/mcp", phone.mcp),
    ):
        app.add_api_route(path, route, methods=[method], response_model=None)
    return app


async def _error_response(request: Request, error: Exception) -> Response:
    """An error with the status that MobileWorld's server gives it."""
    if isinstance(error, HTTPException):
        return AsciiJSONResponse({"detail": error.detail}, error.status_code)
    if isinstance(error, RequestValidationError):
        return AsciiJSONResponse({"detail": one_line_errors(error.errors())}, 422)
    return AsciiJSONResponse({"detail": describe(error)}, 500)

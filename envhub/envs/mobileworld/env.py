"""MobileWorld's tasks, on a pool of its servers."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import PIL.Image

from envhub.contract import Split
from envhub.envs.devices.apps import Apps
from envhub.envs.devices.env import DeviceEnv
from envhub.envs.devices.functions import Functions
from envhub.envs.devices.leases import Leases, as_names
from envhub.envs.mobileworld.server import MobileWorldClient, TaskFacts
from envhub.errors import ConfigError, check_range
from envhub.gui import Action, BadAction
from envhub.gui.actions import NEEDS
from envhub.gui.env import ObservationMode
from envhub.io.urls import read_secret
from envhub.registry.task_ids import split_of
from envhub.tools import Tool
from envhub.tools.env import Servers

USER_TAG = "agent-user-interaction"
MCP_TAG = "agent-mcp"
_MAX_TEXT_CHARS = 10_000  # the server puts a text on a command line


class MobileWorldEnv(DeviceEnv):
    """A task's split goes by a hash of its name. `split="all"` is the benchmark.

    Args:
        servers: One address or several. Each runs one episode at a time.
        spares: Servers that stand in for lost ones.
        user_tasks: Also offer the tasks that need `ask_user`.
        mcp_tasks: Also offer those that need `mcp`, which calls `mcp_servers` and `tools`.
        device: The emulator's name inside each server.
        token: For `envhub serve --phone`. By default none is sent.
        token_env: In place of `token`, the variable that holds it, such as `ENVHUB_TOKEN`.
        timeout: Seconds for one request. Starting a task may take 300.
    """

    def __init__(
        self,
        *,
        split: Split = "train",
        servers: str | Sequence[str],
        spares: str | Sequence[str] = (),
        user_tasks: bool = False,
        mcp_tasks: bool = False,
        tools: Iterable[Tool | Callable[..., Any]] = (),
        mcp_servers: Servers = (),
        device: str = "emulator-5554",
        token: str | None = None,
        token_env: str | None = None,
        width: int | None = None,
        elements: bool = True,
        settle_seconds: float = 1.0,
        wait_seconds: float = 600.0,
        aside_seconds: float = 60.0,
        timeout: float = 60.0,
        observation_mode: ObservationMode = "screenshot",
        render_mode: str | None = None,
    ) -> None:
        check_range("timeout", timeout, 1e-3)
        first = as_names("servers", servers, at_least=1)
        token = read_secret("token", token, token_env)
        made = [
            MobileWorldClient(url, device, token, timeout)
            for url in first + as_names("spares", spares)
        ]
        names = [s.name for s in made]
        self._servers = {s.name: s for s in made}
        leases = Leases(names[: len(first)], names[len(first) :], wait_seconds, aside_seconds)
        about, listed = leases.ask_any(
            lambda n: (self._servers[n].init(), self._servers[n].tasks())
        )
        functions = Functions(tools, mcp_servers)
        if mcp_tasks and not (functions or about.has_mcp):
            raise ConfigError("MobileWorld's client runs the tools of mcp_tasks: give mcp_servers")
        self._left_out = {USER_TAG: not user_tasks, MCP_TAG: not mcp_tasks}
        self.action_types = _types_for([tag for tag, out in self._left_out.items() if not out])
        super().__init__(
            split,
            leases=leases,
            functions=functions,
            apps=Apps(about.apps),
            device_size=about.viewport_size,
            width=width,
            elements=elements,
            settle_seconds=settle_seconds,
            observation_mode=observation_mode,
            render_mode=render_mode,
        )
        self._known = {t.name: t for t in listed if not any(map(self._left_out.get, t.tags))}
        self.tasks = tuple(name for name in sorted(self._known) if split in ("all", split_of(name)))
        self.source = about.source
        self.apps = tuple(about.apps or self.apps)
        self._running: str | None = None

    def _set_up(self, task: str, device: str) -> str:
        self._server = self._servers[device]
        self._running = None
        self._about_task = self._known[task]
        about = self._server.init()
        self._server.check_health()
        self._natural = about.viewport_size
        self.source = about.source
        self.action_types = _types_for(self._about_task.tags)
        goal = self._server.goal(task)
        self._running = task
        self._server.start(task)
        self._callable.offer(self._tools_for(self._about_task, about.has_mcp))
        return goal

    def _tools_for(self, task: TaskFacts, has_mcp: bool) -> list[Tool]:
        if MCP_TAG not in task.tags:
            return []
        known = self._callable.connect() if self._callable or not has_mcp else self._server.tools()
        parts = [app.rpartition("-")[2].casefold() for app in task.apps if "MCP" in app]
        if found := [t for t in known if any(part in t.name.casefold() for part in parts)]:
            return found
        wanted = " or ".join(map(repr, parts))
        raise ConfigError(f"{task.name} needs a tool with {wanted} in its name: add its MCP server")

    def _screenshot(self) -> PIL.Image.Image:
        return self._server.screenshot()

    def _dump(self) -> str:
        return self._server.dump()

    def _act(self, action: Action) -> str | None:
        if (kind := action.action_type) == "mcp":
            return self._callable.call(action)
        if kind in ("finished", "unknown"):
            return None
        if len(text := action.text or "") > _MAX_TEXT_CHARS or "\0" in text:
            raise BadAction(f"a text may have {_MAX_TEXT_CHARS:,} characters, and no NUL")
        if kind == "input_text" and action.x is not None and action.y is not None:
            self._server.step(Action("click", action.x, action.y))  # MobileWorld would only type
            time.sleep(self._settle_seconds)
            action = action._replace(x=None, y=None)
        result = self._server.step(action)
        if kind == "open_app" and not result:
            raise BadAction(f"there is no app {action.app_name!r:.100}")
        return result if kind == "ask_user" else None

    def _evaluate(self) -> float:
        return self._server.score(self._task)

    def _tear_down(self) -> None:
        running = self._running
        self._running = None
        if running:
            self._server.tear_down(running)

    def _facts(self) -> dict[str, Any]:
        kinds = [tag for tag in (MCP_TAG, USER_TAG) if tag in self._about_task.tags]
        return {"task_type": kinds[0] if kinds else "gui-only"}


def _types_for(tags: Sequence[str]) -> frozenset[str]:
    needed = {"ask_user": USER_TAG, "mcp": MCP_TAG}
    return frozenset(kind for kind in NEEDS if kind not in needed or needed[kind] in tags)

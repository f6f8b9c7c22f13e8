"""MobileWorld's tasks, on a pool of its servers."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from envhub.contract import Split
from envhub.envs.devices.apps import Apps
from envhub.envs.devices.env import DeviceEnv, action_types
from envhub.envs.devices.functions import Functions
from envhub.envs.devices.leases import Leases, as_names
from envhub.envs.mobileworld.server import DeviceInfo, MobileWorldClient, TaskFacts
from envhub.errors import ConfigError
from envhub.gui import Action, BadAction
from envhub.gui.env import ObservationMode
from envhub.io.urls import read_secret
from envhub.registry.task_ids import split_of
from envhub.tools import Tool
from envhub.tools.env import Servers
from envhub.validation import PositiveFloat, validated

USER_TAG = "agent-user-interaction"
MCP_TAG = "agent-mcp"
_MAX_TEXT_CHARS = 10_000  # the server puts a text on a command line


class MobileWorldEnv(DeviceEnv):
    """MobileWorld's tasks, on its servers. `split="all"` is the benchmark.

    A hash of a task's name decides whether it is in `train`, `val` or `test`.

    Args:
        servers: One address or several. Each runs one episode at a time.
        spares: Servers that stand in for lost ones.
        user_tasks: Also offer the tasks that need `ask_user`.
        mcp_tasks: Also offer the tasks that need `mcp`, which calls `mcp_servers` and `tools`.
        device: The emulator's name inside each server.
        token: The secret of an `envhub serve --phone` server. By default, none is sent.
        token_env: In place of `token`, the variable that holds it, such as `ENVHUB_TOKEN`.
        timeout: Seconds for one request. Starting a task may take 300.
    """

    @validated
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
        timeout: PositiveFloat = 60.0,
        observation_mode: ObservationMode = "screenshot",
        render_mode: str | None = None,
    ) -> None:
        token = read_secret("token", token, token_env)
        connect = partial(MobileWorldClient, device=device, token=token, timeout=timeout)
        main = [connect(url) for url in as_names("servers", servers, at_least=1)]
        standby = [connect(url) for url in as_names("spares", spares)]
        self._clients = {client.name: client for client in main + standby}
        names = [client.name for client in main]
        leases = Leases(names, [client.name for client in standby], wait_seconds, aside_seconds)
        info, listed = leases.ask_any(self._describe)
        functions = Functions(tools, mcp_servers)
        if mcp_tasks and not (functions or info.has_mcp):
            raise ConfigError("MobileWorld's client runs the tools of mcp_tasks: give mcp_servers")
        self.action_types = action_types(ask_user=user_tasks, mcp=mcp_tasks)
        super().__init__(
            split,
            leases=leases,
            functions=functions,
            apps=Apps(info.apps),
            device_size=info.viewport_size,
            width=width,
            elements=elements,
            settle_seconds=settle_seconds,
            observation_mode=observation_mode,
            render_mode=render_mode,
        )
        offered = {USER_TAG: user_tasks, MCP_TAG: mcp_tasks}
        self._known = {t.name: t for t in listed if all(offered.get(tag, True) for tag in t.tags)}
        self.tasks = tuple(name for name in sorted(self._known) if split in ("all", split_of(name)))
        self.source = info.source
        self.apps = tuple(info.apps or self.apps)
        self._running: str | None = None

    def _describe(self, server: str) -> tuple[DeviceInfo, list[TaskFacts]]:
        return self._clients[server].init(), self._clients[server].tasks()

    def _set_up(self, task: str, device: str) -> str:
        self._device: MobileWorldClient = self._clients[device]
        self._running = None
        info = self._device.init()
        self._device.check_health()
        self._natural = info.viewport_size
        self.source = info.source
        tags = self._known[task].tags
        self.action_types = action_types(ask_user=USER_TAG in tags, mcp=MCP_TAG in tags)
        goal = self._device.goal(task)
        self._running = task
        self._device.start(task)
        self._tools.offer(self._tools_for(self._known[task], info.has_mcp))
        return goal

    def _tools_for(self, task: TaskFacts, has_mcp: bool) -> list[Tool]:
        if MCP_TAG not in task.tags:
            return []
        known = self._tools.connect() if self._tools or not has_mcp else self._device.tools()
        parts = [app.rpartition("-")[2].casefold() for app in task.apps if "MCP" in app]
        if matching := [t for t in known if any(part in t.name.casefold() for part in parts)]:
            return matching
        wanted = " or ".join(map(repr, parts))
        raise ConfigError(f"{task.name} needs a tool with {wanted} in its name: add its MCP server")

    def _act(self, action: Action) -> str | None:
        action_type = action.action_type
        if action_type == "mcp":
            return self._tools.call(action)
        if action_type in ("finished", "unknown"):
            return None
        text = action.text or ""
        if len(text) > _MAX_TEXT_CHARS or "\0" in text:
            raise BadAction(f"a text may have {_MAX_TEXT_CHARS:,} characters, and no NUL")
        if action_type == "input_text" and action.x is not None and action.y is not None:
            self._device.step(Action("click", action.x, action.y))  # MobileWorld would only type
            time.sleep(self._settle_seconds)
            action = action._replace(x=None, y=None)
        if action_type == "scroll" and action.direction in ("left", "right"):
            action = Action("swipe", direction=action.direction)  # older servers would swipe up
        result = self._device.step(action)
        if action_type == "open_app" and not result:
            raise BadAction(f"there is no app {action.app_name!r:.100}")
        return result if action_type == "ask_user" else None

    def _evaluate(self) -> float:
        return self._device.score(self._task)

    def _tear_down(self) -> None:
        running = self._running
        self._running = None
        if running:
            self._device.tear_down(running)

    def _facts(self) -> dict[str, Any]:
        tags = [tag for tag in (MCP_TAG, USER_TAG) if tag in self._known[self._task].tags]
        return {"task_type": tags[0] if tags else "gui-only"}

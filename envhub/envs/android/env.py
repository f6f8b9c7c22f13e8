"""The user's tasks on a real phone."""

import copy
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from annotated_types import Interval

from envhub.contract import Split
from envhub.envs.devices.apps import Apps
from envhub.envs.devices.env import DeviceEnv, action_types
from envhub.envs.devices.functions import Functions
from envhub.envs.devices.leases import Leases, as_names
from envhub.errors import ConfigError, Failure
from envhub.extras import require_extra
from envhub.gui import Action
from envhub.gui.env import ObservationMode
from envhub.io.tables import Row
from envhub.tools import Attempt, Tool, exact_match
from envhub.tools.env import Servers
from envhub.tools.hooks import Function, find_function, run_function, run_reward
from envhub.tools.tasks import ANSWERS, QUESTIONS, Files, TaskFileLayout, open_tasks
from envhub.validation import PositiveFloat, validated

if TYPE_CHECKING:
    from envhub.envs.android.adb import AdbDevice

_GOALS = ("instruction", "goal", *(name for name in QUESTIONS if name != "instruction"))


class AndroidEnv(DeviceEnv):
    """Your own tasks on an Android phone or an emulator, through adb.

    `reward` and `setup` get the episode's `Attempt`, whose `state["device"]` is adbutils' device.

    Args:
        serial: The phone, as `adb devices` names it, or several for as many episodes at once.
        tasks: A file or folder of tasks, or a list of dicts or of instructions.
        reward: Returns the score when an episode ends. By default, the answer must match.
        setup: Prepares the phone for a task, after the snapshot and the Home key.
        snapshot: The emulator's snapshot from which every task starts.
        user: Answers `ask_user`, given the instruction and the question.
        tools: Functions that `mcp` can call, besides those of `mcp_servers`.
        apps: Further names for `open_app`, each with its package.
        spares: Phones that stand in for lost ones.
        host: Where the adb server is, with `port`. By default, where adbutils looks.
        timeout: Seconds for one command.
    """

    row_arguments = ("tasks",)
    _reward_works = False

    @validated
    def __init__(
        self,
        *,
        split: Split = "train",
        serial: str | Sequence[str],
        tasks: Files | Sequence[Mapping[str, Any] | str],
        reward: Function | None = None,
        setup: Function | None = None,
        snapshot: str | None = None,
        user: Function | None = None,
        tools: Iterable[Tool | Callable[..., Any]] = (),
        mcp_servers: Servers = (),
        apps: Mapping[str, str | None] | None = None,
        spares: str | Sequence[str] = (),
        host: str | None = None,
        port: Annotated[int, Interval(ge=1, le=65535)] | None = None,
        width: int | None = None,
        elements: bool = True,
        settle_seconds: float = 1.0,
        wait_seconds: float = 600.0,
        aside_seconds: float = 60.0,
        timeout: PositiveFloat = 60.0,
        observation_mode: ObservationMode = "screenshot",
        render_mode: str | None = None,
    ) -> None:
        require_extra("android", "An Android device")
        from envhub.envs.android.adb import AdbDevice, AdbServer

        serials = as_names("serial", serial, at_least=1)
        standby = as_names("spares", spares)
        every = serials + standby
        if snapshot is not None:
            _check_snapshot(snapshot, every)
        self._reward = find_function("reward", reward) or exact_match
        self._setup = find_function("setup", setup)
        self._user = find_function("user", user)
        prepare = _with_answer if self._reward is exact_match else _with_instruction
        layout = TaskFileLayout(prepare, _GOALS)
        self._rows = open_tasks(tasks, layout, "android", text_column="instruction")
        self._snapshot = snapshot
        functions = Functions(tools, mcp_servers)
        client = AdbServer(host, port, timeout)
        server = f"{client.host}:{client.port}".replace("localhost:", "127.0.0.1:")
        names = [f"{name} at {server}" for name in every]
        self._phones = {f"{name} at {server}": AdbDevice(client, name) for name in every}
        leases = Leases(names[: len(serials)], names[len(serials) :], wait_seconds, aside_seconds)
        self.action_types = action_types(ask_user=bool(self._user), mcp=bool(functions))
        super().__init__(
            split,
            leases=leases,
            functions=functions,
            apps=Apps(apps),
            device_size=leases.ask_any(lambda name: self._phones[name].size()),
            width=width,
            elements=elements,
            settle_seconds=settle_seconds,
            observation_mode=observation_mode,
            render_mode=render_mode,
        )
        self.source = self._rows.source
        self.tasks = self._rows.ids(split)

    @property
    def verdict(self) -> dict[str, Any]:
        """The score and success, with `unreadable` if the reward function raised."""
        return super().verdict | self._failure

    def _set_up(self, task: str, device: str) -> str:
        self._failure: dict[str, str] = {}
        phone = self._phones[device]
        self._device: AdbDevice = phone
        self._tools.offer(self._tools.connect())
        if self._snapshot:
            phone.load_snapshot(self._snapshot)
        phone.check_ready()
        self._natural = phone.size()
        row = copy.deepcopy(self._rows.row(task))
        phone.perform(Action("navigate_home"), self._natural)
        self._attempt = Attempt(row, row["instruction"], state={"device": phone.device})
        if self._setup:
            try:
                run_function(f"on task {task!r}, the setup function", self._setup, self._attempt)
            finally:
                phone.check_ready()  # the function may not have noticed that the phone is lost
        return self._attempt.instruction

    def _act(self, action: Action) -> str | None:
        match action.action_type:
            case "ask_user":
                return str(run_function("user", self._user, self._attempt.instruction, action.text))
            case "mcp":
                return self._tools.call(action, self._attempt)
            case "answer":
                self._attempt.answer = action.text or ""
            case "open_app":
                self._device.open(self._apps.package_of(action.app_name or ""))
            case "wait":
                time.sleep(self._settle_seconds)
            case _:
                self._device.perform(action, self._display.device)
        return None

    def _evaluate(self) -> float:
        who = f"on task {self._task!r}, the reward function"
        try:
            score = run_reward(who, self._reward, self._attempt)
        except Failure as failure:
            self._failure = {"unreadable": str(failure)}
            if failure.traceback and not self._reward_works:
                self._failure["traceback"] = failure.traceback
            return 0.0
        finally:
            self._device.check_ready()  # to a function, a lost phone may look like an undone task
        self._reward_works = True
        return score

    def _facts(self) -> dict[str, Any]:
        task_type = self._attempt.task.get("task_type")
        return {"task_type": str(task_type)} if task_type else {}


def _check_snapshot(snapshot: str, serials: Sequence[str]) -> None:
    if not (isinstance(snapshot, str) and re.fullmatch(r"[\w.-]+", snapshot)):
        raise ConfigError(f"snapshot must be a name such as 'init_state', not {snapshot!r}")
    if others := [serial for serial in serials if not re.fullmatch(r"emulator-\d+", serial)]:
        raise ConfigError(f"only an emulator on this machine has snapshots, unlike {others[0]}")


def _with_instruction(row: Row) -> Row:
    goal = row.need(*_GOALS)
    if isinstance(goal, list | dict):
        raise row.error("the instruction must be text")
    return row.with_fields(instruction=str(goal).strip())


def _with_answer(row: Row) -> Row:
    row = _with_instruction(row)
    if row.first(*ANSWERS) is None:
        raise row.error("nothing can judge this task: give it an `answer`, or give a reward=")
    return row

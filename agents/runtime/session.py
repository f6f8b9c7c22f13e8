"""One episode's view of an environment, with a default for all that a plain one leaves out."""

import copy
import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

from envhub.actions import ActionSchema
from envhub.agents.records.episodes import Task
from envhub.agents.runtime.env_hosts import Env, EnvHost
from envhub.contract import INFO_KEYS, Info
from envhub.errors import ConfigError, Failure, Fault, RewardBug, Unreadable, require_finite
from envhub.game_rounds import RoundBasedGame
from envhub.gui.env import GuiEnv
from envhub.images import Image
from envhub.registry.lookup import is_simulated
from envhub.tools.calls import Call

_T = TypeVar("_T")

_forks = weakref.WeakKeyDictionary[Env, dict[int, Env]]()
"""Each instance's forks, kept in its process until its next reset."""


class EnvTraits(NamedTuple):
    """What an environment says of itself. See `TextEnv`."""

    guide: str = ""
    tools: Sequence[ActionSchema] = ()
    returns_results: bool = False
    forkable: bool = False
    split: str = "train"
    roles: tuple[str, ...] = ()
    screen: tuple[int, int] | None = None
    apps: tuple[str, ...] = ()
    cooperative: bool = False
    needs_action_list: bool = True

    @classmethod
    def of(cls, env: Env) -> Self:
        inner = env.unwrapped
        tools = getattr(inner, "tools", ())
        shape = getattr(getattr(inner, "observation_space", None), "spaces", {})
        shape = shape["image"].shape if isinstance(shape, Mapping) and "image" in shape else None
        return cls(
            str(getattr(inner, "guide", "")),
            tuple(t for t in tools if isinstance(t, ActionSchema))
            if isinstance(tools, Sequence)
            else (),
            bool(getattr(inner, "returns_results", False)),
            is_simulated(env) or bool(getattr(inner, "forkable", False)),
            roles=inner.roles if isinstance(inner, RoundBasedGame) else (),
            screen=shape and (shape[1], shape[0]),
            apps=tuple(inner.apps) if isinstance(inner, GuiEnv) else (),
            cooperative=bool(getattr(inner, "cooperative", False)),
            needs_action_list=bool(getattr(inner, "needs_action_list", True)),
        )


@dataclass(frozen=True, kw_only=True)
class PromptContext:
    """What a prompt is made from, as a record gives it. The attributes are those of `Session`."""

    observation: str
    info: Info
    image: Image | None = None
    guide: str = ""
    tools: Sequence[ActionSchema] = ()
    returns_results: bool = False
    needs_action_list: bool = True
    screen: tuple[int, int] | None = None
    apps: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()
    task: Task | None = None
    role: str = ""
    notes: dict[object, Any] = field(default_factory=dict, compare=False, repr=False)


class _Shot(NamedTuple):
    text: str
    image: Image


@dataclass
class _Shared:
    """What a session and all its forks have in common."""

    host: EnvHost
    numbers: "itertools.count[int]" = field(default_factory=itertools.count)
    faulted: bool = False


class Session:
    """An environment in the middle of an episode. `EnvPool.session` starts one.

    Attributes:
        task: What is being played, and `split` from which split.
        guide: How to act in this environment.
        tools: Its kinds of action, and `returns_results` whether they are calls of tools.
        needs_action_list: Whether the default prompt lists the admissible actions in each turn.
        observation: The current observation's text, and `image` its screenshot, in a GUI.
        screen: The width and height of screenshots.
        apps: What a GUI can open, and `functions` what it can call in this task, each as JSON.
        info: The current info, with every key of the contract.
        task_type: The kind of task, if the environment names one.
        role: Which of several agents it is for, if any.
        notes: What a player keeps for the length of this episode.
        failure: Why the last step failed the episode, if it did.
    """

    observation: str
    info: Info
    image: Image | None = None
    functions: tuple[str, ...] = ()
    task_type = role = ""
    failure: Failure | None = None

    def __init__(self, host: EnvHost, task: Task, traits: EnvTraits) -> None:
        self.guide, self.tools, self.returns_results, self._forkable, self.split = traits[:5]
        self.screen = traits.screen
        self.apps = traits.apps
        self.needs_action_list = traits.needs_action_list
        self.task = task
        self.notes = dict[object, Any]()
        self._shared = _Shared(host)
        self._total_reward = 0.0
        self._fork: int | None = None
        self._advice: str | None = None
        self._follows_expert = True

    @property
    def faulted(self) -> bool:
        """Whether a call to it or a fork of it has failed. The instance is then not used again."""
        return self._shared.faulted

    async def reset(self, options: dict[str, Any] | None) -> None:
        observation, info = await self._call("reset", partial(_reset, self.task.seed, options))
        self._see(observation, info, terminated=False)

    async def step(self, action: str) -> tuple[float, bool, bool]:
        """Act. Returns the reward, and whether the episode terminated or was truncated."""
        self._follows_expert &= action == self._advice
        result = await self._call("step", partial(_step, action))
        if isinstance(result, Failure):
            self._fail(result)
            return 0.0, True, False
        observation, reward, terminated, truncated, info = result
        try:
            self._total_reward += require_finite("reward", reward)
            self._see(observation, info, terminated)
        except Fault:
            self._shared.faulted = True
            raise
        if (terminated or truncated) and isinstance(why := info.get("unreadable"), str):
            self._fail(Unreadable(why, str(info.get("traceback", ""))))
        return float(reward), bool(terminated), bool(truncated)

    async def expert_action(self) -> str:
        """The next action of the environment's scripted solution."""
        self._advice = await self._call("expert_action", partial(_ask_expert, self.task.env))
        return self._advice

    async def expert_is_stuck(self) -> bool:
        """Whether that action is a filler, as in a game that can't be won any more."""
        return await self._call("expert_is_stuck", _is_stuck)

    async def note_calls(self, calls: Sequence[tuple[Call, str]]) -> None:
        """Show a task's reward function the calls of tools that the agent brought along."""
        await self._call("note_calls", partial(_note_calls, calls))

    async def picture(self) -> Image | None:
        """The screenshot, or else what the environment draws with `render_mode="rgb_array"`."""
        return self.image or await self._call("render", _draw)

    async def fork(self) -> Self:
        """A copy that goes on independently, and can be used as long as the original can."""
        if not self._forkable:
            raise ConfigError(
                f"search and branching copy an episode, and {self.task.env} does not promise that "
                "its copies are independent: if they are, set its `forkable` to True"
            )
        twin = copy.copy(self)
        twin._fork = next(self._shared.numbers)
        twin.notes = dict(self.notes)
        await self._shared.host.call("copy", partial(_copy, self._fork, twin._fork))
        return twin

    async def _call(self, name: str, function: Callable[[Env], _T]) -> _T:
        if self._fork is not None:
            function = partial(_on_fork, self._fork, function)
        try:
            return await self._shared.host.call(name, function)
        except BaseException:
            self._shared.faulted = True
            raise

    def _fail(self, failure: Failure) -> None:
        if self._follows_expert and isinstance(failure, Unreadable):
            raise RewardBug(f"{failure}, on the expert's answer\n{failure.traceback}".strip())
        self.failure = failure

    def _see(self, observation: object, info: Mapping[str, Any], terminated: bool) -> None:
        if isinstance(observation := _portable(observation), _Shot):
            observation, self.image = observation
        if not isinstance(observation, str):
            raise ConfigError(
                f"{self.task.env} is no text environment: its observation is of type "
                f"{type(observation).__name__}, and no str or dict of `text` and `image`"
            )
        self.role = self.role or str(info.get("seat", ""))
        self.functions = tuple(map(str, info.get("functions", self.functions)))
        earlier: Mapping[str, Any] = getattr(self, "info", {})
        score = min(max(self._total_reward, 0.0), 1.0)
        if "score" in info and "success" in info:  # alone, a game's "score" is often raw points
            score = require_finite("score", info["score"])
            if not 0 <= score <= 1:
                raise ConfigError(f"{self.task.env} must give a score from 0 to 1, not {score}")
        self.observation = observation
        self.task_type = str(info.get("task_type", self.task_type))
        self.info = Info(
            task=self.task.id or str(info.get("task", "")),
            source=str(info.get("source", earlier.get("source", self.task.env))),
            instruction=str(info.get("instruction", earlier.get("instruction", observation))),
            actions=tuple(info.get("actions", ())),
            valid=bool(info.get("valid", True)),
            score=score,
            success=bool(info.get("success", info.get("is_success", terminated and score >= 1))),
            anchor=str(info.get("anchor", observation)),
        )


# These run where the environment is. Its other info stays there, and need not be picklable.


def _reset(seed: int, options: dict[str, Any] | None, env: Env) -> tuple[Any, dict[str, Any]]:
    if _forks and env.__hash__ is not None:
        _forks.pop(env, None)
    observation, info = env.reset(seed=seed, options=options)
    return _portable(observation), {key: info[key] for key in INFO_KEYS if key in info}


def _step(action: str, env: Env) -> tuple[Any, ...] | Failure:
    try:
        observation, *outcome, info = env.step(action)
    except Failure as failure:  # returned, since the instance is sound and can be used again
        kind = Unreadable if isinstance(failure, Unreadable) else Failure
        return kind(str(failure), failure.traceback)
    return _portable(observation), *outcome, {key: info[key] for key in INFO_KEYS if key in info}


def _portable(observation: Any) -> Any:
    """A screenshot travels, and is kept, as an `Image`, which is far smaller than its array."""
    if isinstance(observation, Mapping) and observation.keys() == {"text", "image"}:
        return _Shot(observation["text"], Image.of(observation["image"]))
    return observation


def _copy(source: int | None, target: int, env: Env) -> None:
    forks = _forks.setdefault(env, {})
    forks[target] = copy.deepcopy(env if source is None else forks[source])


def _on_fork(number: int, function: Callable[[Env], _T], env: Env) -> _T:
    return function(_forks[env][number])


def _note_calls(calls: Sequence[tuple[Call, str]], env: Env) -> None:
    if note := getattr(env.unwrapped, "note_calls", None):
        note(calls)


def _draw(env: Env) -> Image | None:
    return Image.of(env.render()) if env.render_mode == "rgb_array" else None


def _ask_expert(env_id: str, env: Env) -> str:
    if not env.has_wrapper_attr("expert_action"):
        raise ConfigError(f"{env_id} has no expert")
    return str(env.get_wrapper_attr("expert_action")())


def _is_stuck(env: Env) -> bool:
    name = "expert_is_stuck"
    return env.has_wrapper_attr(name) and bool(env.get_wrapper_attr(name)())

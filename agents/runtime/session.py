"""One episode's view of an environment, with a default for all that a plain one leaves out."""

import copy
import itertools
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple, Self, TypeVar

from envhub.actions import ActionSchema
from envhub.agents.records.episodes import Task
from envhub.agents.runtime import env_calls
from envhub.agents.runtime.env_hosts import Env, EnvHost
from envhub.agents.runtime.episode_context import deadline_paused
from envhub.contract import Info
from envhub.errors import ConfigError, Failure, Fault, RewardBug, Unreadable, require_finite
from envhub.game_rounds import RoundBasedGame
from envhub.gui.env import GuiEnv
from envhub.images import Image
from envhub.own_info import MAX_INFO_CHARS, first_note, merged, own_keys
from envhub.registry.lookup import is_simulated
from envhub.tools.attempt import FinishedCall
from envhub.tools.conversations.speech import SPEECH, read_speech

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


class EnvTraits(NamedTuple):
    """What an environment declares about itself. `TextEnv` describes most of the fields.

    Attributes:
        has_fixture: Whether each episode has a state that must be torn down.
    """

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
    has_fixture: bool = False
    keeps_own_time: bool = False

    @classmethod
    def of(cls, env: Env) -> Self:
        inner = env.unwrapped
        tools = getattr(inner, "tools", ())
        tools = tools if isinstance(tools, Sequence) else ()
        spaces = getattr(getattr(inner, "observation_space", None), "spaces", {})
        shape = spaces["image"].shape if isinstance(spaces, Mapping) and "image" in spaces else None
        return cls(
            guide=str(getattr(inner, "guide", "")),
            tools=tuple(tool for tool in tools if isinstance(tool, ActionSchema)),
            returns_results=bool(getattr(inner, "returns_results", False)),
            forkable=is_simulated(env) or bool(getattr(inner, "forkable", False)),
            roles=inner.roles if isinstance(inner, RoundBasedGame) else (),
            screen=(shape[1], shape[0]) if shape else None,
            apps=tuple(inner.apps) if isinstance(inner, GuiEnv) else (),
            cooperative=bool(getattr(inner, "cooperative", False)),
            needs_action_list=bool(getattr(inner, "needs_action_list", True)),
            has_fixture=bool(getattr(inner, "has_fixture", False)),
            keeps_own_time=bool(getattr(inner, "keeps_own_time", False)),
        )


@dataclass(frozen=True, kw_only=True)
class PromptContext:
    """A stand-in for a `Session`, from which a recorded step's prompt is rebuilt."""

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


@dataclass
class _ForkFamily:
    """What a session and all its forks have in common."""

    host: EnvHost
    numbers: "itertools.count[int]" = field(default_factory=itertools.count)
    faulted: bool = False


class Session:
    """An environment in the middle of an episode. `EnvPool.session` starts one.

    Attributes:
        task: The task that is being played.
        observation: The text of the current observation.
        image: The current screenshot, in a GUI.
        info: The current info, with the keys of the environment contract and no others.
        guide: The text in which the environment explains how to act in it.
        tools: The environment's kinds of action.
        returns_results: Whether actions are tool calls, and observations their results.
        needs_action_list: Whether the default prompt lists the admissible actions in each turn.
        screen: The width and height of screenshots.
        apps: The apps that a GUI can open.
        functions: The functions that a GUI can call in this task, each as JSON.
        task_type: The kind of task, if the environment names one.
        submission: The result of the work, such as a patch, if the environment takes one.
        role: The agent that this session is for, if there are several.
        notes: A dict in which a player can keep things until the episode ends.
        failure: Why the last step failed the episode, if it did.
    """

    observation: str
    info: Info
    image: Image | None = None
    functions: tuple[str, ...] = ()
    task_type: str = ""
    submission: str | None = None
    role: str = ""
    failure: Failure | None = None

    def __init__(self, host: EnvHost, task: Task, traits: EnvTraits) -> None:
        self.guide = traits.guide
        self.tools = traits.tools
        self.returns_results = traits.returns_results
        self.split = traits.split
        self._forkable = traits.forkable
        self.screen = traits.screen
        self.apps = traits.apps
        self.needs_action_list = traits.needs_action_list
        self.task = task
        self.notes = dict[object, Any]()
        self._shared = _ForkFamily(host)
        self._total_reward = 0.0
        self._own_info = dict[str, Any]()
        self._fork: int | None = None
        self._expert_advice: str | None = None
        self._follows_expert = True

    @property
    def faulted(self) -> bool:
        """Whether a call to it or a fork of it has failed. The instance is then not used again."""
        return self._shared.faulted

    async def reset(self, options: dict[str, Any] | None) -> None:
        """Start the task, with these options for the environment's `reset`."""
        start = partial(env_calls.reset, self.task.seed, options)
        with self._users_time():
            observation, info = await self.call_env("reset", start)
        self._see(observation, info, terminated=False)

    async def step(self, action: str) -> tuple[float, bool, bool]:
        """Act. Returns the reward, and whether the episode terminated or was truncated."""
        self._follows_expert &= action == self._expert_advice
        with self._users_time(action):
            result = await self.call_env("step", partial(env_calls.step, action))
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
        if (terminated or truncated) and isinstance(info.get("unreadable"), str):
            self._fail(Unreadable(info["unreadable"], str(info.get("traceback", ""))))
        return float(reward), bool(terminated), bool(truncated)

    def take_info(self) -> dict[str, Any]:
        """The environment's own `info` keys since the last call of this method, for a `Turn`."""
        taken = self._own_info
        self._own_info = {}
        return taken

    async def expert_action(self) -> str:
        """The next action of the environment's scripted solution."""
        ask = partial(env_calls.ask_expert, self.task.env)
        self._expert_advice = await self.call_env("expert_action", ask)
        return self._expert_advice

    async def expert_is_stuck(self) -> bool:
        """Whether the expert's action is only a filler, as in a game that can't be won any more."""
        return await self.call_env("expert_is_stuck", env_calls.expert_is_stuck)

    async def note_calls(self, calls: Sequence[FinishedCall]) -> None:
        """Show a task's reward function the calls of tools that the agent brought along."""
        await self.call_env("note_calls", partial(env_calls.note_calls, calls))

    async def end(self) -> None:
        """Tear the episode's state down, in an environment that `has_fixture`."""
        self._shared.faulted |= await self.call_env("teardown", env_calls.end_episode)

    async def current_image(self) -> Image | None:
        """The screenshot, or else what the environment draws with `render_mode="rgb_array"`."""
        return self.image or await self.call_env("render", env_calls.draw)

    async def fork(self) -> Self:
        """A copy that goes on independently, and can be used as long as the original can."""
        if not self._forkable:
            raise ConfigError(
                f"search and branching copy an episode, and {self.task.env} does not promise that "
                "its copies are independent: if they are, set its `forkable` to True"
            )
        fork = copy.copy(self)
        fork._fork = next(self._shared.numbers)
        fork.notes = dict(self.notes)
        await self._shared.host.call("copy", partial(env_calls.fork, self._fork, fork._fork))
        return fork

    async def call_env(self, name: str, function: Callable[[Env], _T]) -> _T:
        """The result of `function(env)`, run where the environment is. An error is a fault."""
        if self._fork is not None:
            function = partial(env_calls.on_fork, self._fork, function)
        try:
            return await self._shared.host.call(name, function)
        except BaseException:
            self._shared.faulted = True
            raise

    def _users_time(self, action: str = "") -> AbstractContextManager[None]:
        """Stop the episode's clock while a user writes: a slow user is not the agent's failure."""
        is_users = SPEECH in self.tools and read_speech(action) is not None
        return deadline_paused() if is_users else nullcontext()

    def _fail(self, failure: Failure) -> None:
        if self._follows_expert and isinstance(failure, Unreadable):
            raise RewardBug(f"{failure}, on the expert's answer\n{failure.traceback}".strip())
        self.failure = failure

    def _see(self, observation: object, info: Mapping[str, Any], terminated: bool) -> None:
        observation = env_calls.portable(observation)
        if isinstance(observation, env_calls.Screenshot):
            observation, self.image = observation
        if not isinstance(observation, str):
            raise ConfigError(
                f"{self.task.env} is not a text environment: its observation has the type "
                f"{type(observation).__name__}, and must be a str, or a dict of `text` and `image`"
            )
        self.role = self.role or str(info.get("seat", ""))
        self.functions = tuple(map(str, info.get("functions", self.functions)))
        if isinstance(submission := info.get("submission"), str):
            self.submission = submission
        earlier: Mapping[str, Any] = getattr(self, "info", {})
        score = min(max(self._total_reward, 0.0), 1.0)
        if "score" in info and "success" in info:  # alone, a game's "score" is often raw points
            score = require_finite("score", info["score"])
            if not 0 <= score <= 1:
                raise ConfigError(f"{self.task.env} must give a score from 0 to 1, not {score}")
        self.observation = observation
        self._keep(own_keys(info))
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

    def _keep(self, own: dict[str, Any]) -> None:
        self._own_info = merged(self._own_info, own)
        for key, value in self._own_info.items():
            if note := first_note(value):
                _warn_of_left_out(self.task.env, key, note)


@lru_cache(maxsize=1_024)
def _warn_of_left_out(env: str, key: str, note: str) -> None:
    _log.warning(
        f"{env}: turns have {note} in info[{key!r:.100}]. A turn keeps {MAX_INFO_CHARS:,} "
        "characters of JSON data. Start a key with _ if it is not to be kept."
    )

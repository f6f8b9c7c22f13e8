"""Workflows that host an agent which runs its own loop, in another framework."""

import asyncio
import inspect
import logging
from abc import abstractmethod
from collections.abc import Callable, Collection, Coroutine
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeVar

from envhub.agents.hosted.conversation import Conversation
from envhub.agents.hosted.transcript import Anchor, EnvStep, Transcript, with_total
from envhub.agents.players.player import ModelPlayer
from envhub.agents.prompting.formats import Menu
from envhub.agents.records.episodes import Episode, Task, Termination
from envhub.agents.runtime.env_hosts import Env
from envhub.agents.runtime.episode_context import current_episode
from envhub.agents.runtime.session import Session
from envhub.agents.sampling.event_loops import run_on
from envhub.agents.sampling.sampler import PromptTooLong, Reply, Request, takes_api_settings
from envhub.agents.workflows.env_workflows import EnvWorkflow
from envhub.agents.workflows.rollout_state import RolloutState
from envhub.errors import ConfigError, Failure
from envhub.own_info import merged
from envhub.tools.attempt import Attempt
from envhub.tools.calls import Call
from envhub.tools.state.episode_thread import EpisodeThread
from envhub.validation import PositiveInt, check

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


class EpisodeEnded(Exception):
    """The episode has ended, so its model answers no more."""


class HostedEnv:
    """An environment's episode, as a hosted agent acts in it. Any thread may call it.

    Attributes:
        transcript: Where the agent's calls of other tools are, for the task's reward function.
        failure: What the environment or the model raised. Frameworks swallow such errors.
        after_reply: Functions to call, by their owners, when a reply of the agent has been taken.
    """

    def __init__(self, session: Session, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self.session = session
        self._loop = loop
        self._state = RolloutState(session)
        self._step_lock = asyncio.Lock()
        self._total = 0.0
        self._relayed = set[str]()
        self._unplaced_info = dict[str, Any]()
        self.transcript: Transcript | None = None
        self.failure: Exception | None = None
        self.after_reply: dict[object, Callable[[], None]] = {}

    @property
    def is_over(self) -> bool:
        return bool(self._state.termination or self.failure)

    @property
    def menu(self) -> Menu:
        return Menu(self.session.tools)

    def end(self, ending: Termination | PromptTooLong | Failure) -> None:
        """End the episode, unless it has ended."""
        if self._state.termination:
            return
        if isinstance(ending, str):
            self._state.termination = ending
        else:
            self._state.stop(ending)

    async def step(self, action: str) -> EnvStep:
        """Act. The caller is to put the step into the transcript."""
        return await self.in_home_loop(self._step(action))

    async def relay(self, call: Call) -> str:
        """The result of a call that one of the agent's own tools passes on to the environment."""
        self._relayed.add(call.name)
        return await self._step_for_latest_move(self.menu.action(call))

    async def say(self, text: str | None) -> str | None:
        """Give the environment the agent's reply, as its answer or as a message to the user.

        Returns the user's next message, or None if there is none. A reply of None says nothing.
        """
        if text is None or self.is_over or not (self.menu.final or self.menu.has_user):
            return None
        try:
            observation = await self._step_for_latest_move(self.menu.answer(text.strip()))
        finally:
            for listener in [*self.after_reply.values()]:
                listener()
        return observation if self.menu.has_user and not self.is_over else None

    async def in_home_loop(self, work: Coroutine[Any, Any, _T]) -> _T:
        """Run `work` in the event loop to which the environment and the sampler belong."""
        try:
            return await run_on(self._loop or asyncio.get_running_loop(), work)
        except (EpisodeEnded, PromptTooLong):
            raise
        except asyncio.CancelledError:
            if (caller := asyncio.current_task()) and caller.cancelling():
                raise
            raise EpisodeEnded("The run has been stopped.") from None  # only `work` was canceled
        except Exception as error:
            self.failure = self.failure or error
            raise

    def episode(self, transcript: Transcript, seed: int = 0) -> Episode:
        """The record of the episode so far, with the transcript's turns."""
        self._place_info(transcript)
        state = self._state
        if isinstance(self.failure, Failure):
            state = replace(state, cause=self.failure)
        return state.episode(seed, trajectories=with_total(transcript.trajectories(), self._total))

    async def _step_for_latest_move(self, action: str) -> str:
        step = await self.step(action)
        self._unplaced_info = merged(self._unplaced_info, step.info)
        if self.transcript is not None:
            self._place_info(self.transcript)
        return step.observation

    def _place_info(self, transcript: Transcript) -> None:
        if self._unplaced_info and transcript.note_info(self._unplaced_info):
            self._unplaced_info = {}

    async def _step(self, action: str) -> EnvStep:
        async with self._step_lock:
            if self.is_over:
                raise EpisodeEnded("The task is over.")
            calls = self.transcript.take_own_calls() if self.transcript else []
            if calls := [each for each in calls if each.call.name not in self._relayed]:
                await self.session.note_calls(calls)
            reward = await self._state.step(action)
            self._total += reward
            session = self.session
            return EnvStep(session.observation, reward, session.info["valid"], session.take_info())


class HostedEpisode:
    """One episode of a hosted agent: its environment, its transcript, and its sampler.

    The player's settings override those of a request, since training depends on them.

    Attributes:
        too_long: Why the latest prompt was refused, if it was.
        offered: The task's row as `task`, or its `attempt`, if the user's function takes them.
    """

    _thread: EpisodeThread

    def __init__(self, workflow: "HostingWorkflow", session: Session, seed: int) -> None:
        if not isinstance(workflow.player, ModelPlayer):
            raise ConfigError(
                f"{type(workflow).__name__} needs a model, and the player is a script"
            )
        self.player = workflow.player
        self._calls_left = workflow.max_turns
        self.env = HostedEnv(session, asyncio.get_running_loop())
        self.transcript = Transcript(workflow.anchor)
        self.conversation = Conversation(self, seed)
        self.env.transcript = self.transcript
        self.too_long: PromptTooLong | None = None
        self.offered: dict[str, Any] = {}
        self._context = current_episode()  # the agent's threads don't know their episode

    @property
    def takes_api_settings(self) -> bool:
        return takes_api_settings(self.player.sampler)

    @property
    def count_tokens(self) -> Callable[[Request], int] | None:
        return getattr(self.player.sampler, "count_tokens", None)

    async def host(self, agent: Callable[[], Any], wanted: Collection[str]) -> None:
        """Run the agent in a thread. If it takes the `attempt`, that is the attempt's thread."""
        call_env = self.env.session.call_env
        if "task" in wanted:
            self.offered["task"] = await call_env("task", _row_of)
        if "attempt" in wanted:
            self.offered["attempt"], self._thread = await call_env("attempt", _share_attempt)
            await self.in_thread(agent)
        else:
            with closing(EpisodeThread(keeps_work=False)) as self._thread:
                await self.in_thread(agent)

    async def in_thread(self, function: Callable[[], Any]) -> Any:
        """The result of a plain or async function, which runs in the agent's thread."""
        return await asyncio.wrap_future(self._thread.submit(function))

    async def sample(self, request: Request) -> Reply:
        try:
            reply = await self.env.in_home_loop(self._sample(request))
            self.too_long = None
        except PromptTooLong as error:
            self.too_long = error
            raise
        return reply

    async def _sample(self, request: Request) -> Reply:
        if not self._calls_left:
            self.env.end("turn_limit")
        if self.env.is_over:
            raise EpisodeEnded("The episode is over.")
        self._calls_left -= 1
        if request.truncation:
            _warn_of_truncation()
        settings = self.player.agent
        request = replace(
            request.with_sampling(**settings.sampling),
            max_prompt_tokens=settings.max_prompt_tokens,
            truncation=None,
            task=self.env.session.task,
        )
        return await self._context.sample(self.player.sampler, request)


@cache
def _warn_of_truncation() -> None:
    _log.warning(
        "The agent asks for top_p, top_k or min_p. A workflow samples from the whole "
        "distribution instead, at the player's temperature, as training needs."
    )


class HostingWorkflow(EnvWorkflow):
    """A workflow that runs each episode's agent in a thread of its own, where it may block."""

    anchor: Anchor | None
    max_turns: int

    def __post_init__(self) -> None:
        check("max_turns", self.max_turns, PositiveInt)

    @property
    @abstractmethod
    def _wanted(self) -> Collection[str]:
        """The names of the optional arguments that the user's function takes."""

    @abstractmethod
    async def _run(self, hosted: HostedEpisode) -> None:
        """Run the agent, and pass each of its replies to `hosted.env.say`."""

    async def __call__(self, task: Task, seed: int) -> Episode:
        envs = self.envs.in_threads() if "attempt" in self._wanted else self.envs
        async with envs.session(task) as session:
            hosted = HostedEpisode(self, session, seed)
            current_episode().so_far = partial(hosted.env.episode, hosted.transcript, seed)
            try:
                await self._play(hosted)
            finally:
                hosted.env.end("done")  # also for any thread that the agent left running
            if hosted.env.failure and not isinstance(hosted.env.failure, Failure):
                raise hosted.env.failure
            return hosted.env.episode(hosted.transcript, seed)

    async def _play(self, hosted: HostedEpisode) -> None:
        try:
            await hosted.host(partial(self._run, hosted), self._wanted)
        except (PromptTooLong, Failure) as error:
            hosted.env.end(error)
        except Exception:
            if not hosted.env.is_over:  # if it is, this is `EpisodeEnded`, passed on by a framework
                raise


def optional_arguments(function: Callable[..., Any], after: int, *names: str) -> list[str]:
    """Those of `names` that a function leaves open, behind its first `after` parameters."""
    parameters = [*inspect.signature(function).parameters.values()][after:]
    left_open = {p.name for p in parameters if p.default is None or p.default is p.empty}
    return [name for name in names if name in left_open]


def _attempt_of(env: Env) -> Attempt:
    attempt = getattr(env.unwrapped, "attempt", None)
    if not isinstance(attempt, Attempt):
        name = env.spec.id if env.spec else "the environment"
        raise ConfigError(f"{name} has no rows of tasks, so it gives no `task` and no `attempt`")
    return attempt


def _row_of(env: Env) -> Any:
    return _attempt_of(env).task


def _share_attempt(env: Any) -> tuple[Attempt, EpisodeThread]:
    return _attempt_of(env), env.unwrapped.fixture.thread()

"""Workflows that host an agent which runs its own loop, in another framework."""

import asyncio
from abc import abstractmethod
from collections.abc import Coroutine
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from envhub.agents.hosted.conversation import Conversation
from envhub.agents.hosted.transcript import Anchor, Transcript, with_total
from envhub.agents.players.player import ModelPlayer
from envhub.agents.prompting.formats import Menu
from envhub.agents.records.episodes import Episode, Task, Termination
from envhub.agents.runtime.episode_context import current_episode
from envhub.agents.runtime.session import Session
from envhub.agents.sampling.event_loops import in_own_thread, run_on
from envhub.agents.sampling.sampler import PromptTooLong, Reply, Request
from envhub.agents.workflows.env_workflows import EnvWorkflow
from envhub.agents.workflows.rollout_state import RolloutState
from envhub.errors import ConfigError, Failure
from envhub.validation import PositiveInt, check

_T = TypeVar("_T")


class EpisodeEnded(Exception):
    """The episode has ended, so its model answers no more."""


class HostedEnv:
    """An environment's episode, as a hosted agent acts in it. Any thread may call it.

    Attributes:
        transcript: Where the agent's calls of other tools are, for the task's reward function.
        failure: What the environment or the model raised. Frameworks swallow such errors.
    """

    def __init__(self, session: Session, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self.session = session
        self._loop = loop
        self._state = RolloutState(session)
        self._step_lock = asyncio.Lock()
        self._total = 0.0
        self.transcript: Transcript | None = None
        self.failure: Exception | None = None

    @property
    def is_over(self) -> bool:
        return bool(self._state.termination or self.failure)

    def end(self, ending: Termination | PromptTooLong | Failure) -> None:
        """End the episode, unless it has ended."""
        if self._state.termination:
            return
        if isinstance(ending, str):
            self._state.termination = ending
        else:
            self._state.stop(ending)

    async def step(self, action: str) -> tuple[str, float, bool]:
        """Act, and return the observation, the reward, and whether the action was admissible."""
        return await self.in_home_loop(self._step(action))

    async def in_home_loop(self, work: Coroutine[Any, Any, _T]) -> _T:
        """Run `work` in the event loop to which the environment and the sampler belong."""
        try:
            return await run_on(self._loop or asyncio.get_running_loop(), work)
        except (EpisodeEnded, PromptTooLong):
            raise
        except Exception as error:
            self.failure = self.failure or error
            raise

    def episode(self, transcript: Transcript, seed: int = 0) -> Episode:
        """The record of the episode so far, with the transcript's turns."""
        state = self._state
        if isinstance(self.failure, Failure):
            state = replace(state, cause=self.failure)
        return state.episode(seed, trajectories=with_total(transcript.trajectories(), self._total))

    async def _step(self, action: str) -> tuple[str, float, bool]:
        async with self._step_lock:
            if self.is_over:
                raise EpisodeEnded("The task is over.")
            final = Menu(self.session.tools).final
            if self.transcript and final and final.arguments_of(action) is not None:
                await self.session.note_calls(self.transcript.take_own_calls())
            reward = await self._state.step(action)
            self._total += reward
            return self.session.observation, reward, self.session.info["valid"]


class HostedEpisode:
    """One episode of a hosted agent: its environment, its transcript, and its sampler.

    The player's settings override those of a request, since training depends on them.

    Attributes:
        too_long: Why the latest prompt was refused, if it was.
    """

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
        self._context = current_episode()  # the agent's threads don't know their episode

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
        settings = self.player.agent
        request = replace(
            request.with_sampling(**settings.sampling),
            max_prompt_tokens=settings.max_prompt_tokens,
            task=self.env.session.task,
        )
        return await self._context.sample(self.player.sampler, request)


class HostingWorkflow(EnvWorkflow):
    """A workflow that runs each episode's agent in a thread of its own, where it may block."""

    anchor: Anchor | None
    max_turns: int

    def __post_init__(self) -> None:
        check("max_turns", self.max_turns, PositiveInt)

    @abstractmethod
    async def _run(self, hosted: HostedEpisode) -> str | None:
        """Run the agent. Returns its final answer, if it gave one."""

    async def __call__(self, task: Task, seed: int) -> Episode:
        async with self.envs.session(task) as session:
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
        env = hosted.env
        try:
            answer = await in_own_thread(lambda: self._run(hosted))
        except (PromptTooLong, Failure) as error:
            env.end(error)
        except Exception:
            if not env.is_over:  # if it is, this is `EpisodeEnded` as a framework passed it on
                raise
        else:
            menu = Menu(env.session.tools)
            if answer is not None and not env.is_over and menu.final:
                await env.step(menu.answer(answer.strip()))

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
from envhub.agents.runtime.failures import ended_by
from envhub.agents.runtime.session import Session
from envhub.agents.sampling.event_loops import in_own_thread, run_on
from envhub.agents.sampling.sampler import PromptTooLong, Reply, Request
from envhub.agents.workflows.env_workflows import EnvWorkflow
from envhub.agents.workflows.rollout_state import RolloutState
from envhub.errors import ConfigError, Failure, check_count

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
        self._play = RolloutState(session)
        self._in_turn = asyncio.Lock()
        self._total = 0.0
        self.transcript: Transcript | None = None
        self.failure: Exception | None = None

    @property
    def is_over(self) -> bool:
        return bool(self._play.termination or self.failure)

    def end(self, ending: Termination | PromptTooLong | Failure) -> None:
        """End the episode, unless it has ended."""
        if self._play.termination:
            return
        if isinstance(ending, str):
            self._play.termination = ending
        else:
            self._play.stop(ending)

    async def step(self, action: str) -> tuple[str, float, bool]:
        """The observation, the reward, and whether it was admissible. Calls keep their order."""
        return await self.at_home(self._step(action))

    async def at_home(self, work: Coroutine[Any, Any, _T]) -> _T:
        """Run it in the loop to which the environment and the sampler belong."""
        try:
            return await run_on(self._loop or asyncio.get_running_loop(), work)
        except (EpisodeEnded, PromptTooLong):
            raise
        except Exception as error:
            self.failure = self.failure or error
            raise

    def episode(self, transcript: Transcript, seed: int = 0) -> Episode:
        trajectories = with_total(transcript.trajectories(), self._total)
        episode = self._play.episode(seed)
        cause = self.failure or self._play.cause
        episode = replace(episode, trajectories=trajectories)
        return ended_by(cause, episode) if isinstance(cause, Failure) else episode

    async def _step(self, action: str) -> tuple[str, float, bool]:
        async with self._in_turn:
            if self.is_over:
                raise EpisodeEnded("The task is over.")
            final = Menu(self.session.tools).final
            if self.transcript and final and final.arguments_of(action) is not None:
                await self.session.note_calls(self.transcript.take_own_calls())
            reward = await self._play.step(action)
            self._total += reward
            return self.session.observation, reward, self.session.info["valid"]


class HostedEpisode:
    """All that a hosted agent has of one episode. It is the agent's sampler too.

    The player's settings overrule those of a request, since training depends on them.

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
        self.stage = HostedEnv(session, asyncio.get_running_loop())
        self.transcript, self.conversation = Transcript(workflow.anchor), Conversation(self, seed)
        self.stage.transcript = self.transcript
        self.too_long: PromptTooLong | None = None
        self._underway = (
            current_episode()
        )  # its requests come from threads that don't know the episode

    async def sample(self, request: Request) -> Reply:
        try:
            reply = await self.stage.at_home(self._sample(request))
            self.too_long = None
        except PromptTooLong as error:
            self.too_long = error
            raise
        return reply

    async def _sample(self, request: Request) -> Reply:
        if not self._calls_left:
            self.stage.end("turn_limit")
        if self.stage.is_over:
            raise EpisodeEnded("The episode is over.")
        self._calls_left -= 1
        settings = self.player.agent
        request = replace(
            request.with_sampling(**settings.sampling),
            max_prompt_tokens=settings.max_prompt_tokens,
            task=self.stage.session.task,
        )
        return await self._underway.sample(self.player.sampler, request)


class HostingWorkflow(EnvWorkflow):
    """Each episode's agent has a thread and a loop of its own, so it may block."""

    anchor: Anchor | None
    max_turns: int

    def __post_init__(self) -> None:
        check_count("max_turns", self.max_turns)

    @abstractmethod
    async def _run(self, guest: HostedEpisode) -> str | None:
        """Run the agent. Returns its final answer, if it gave one."""

    async def __call__(self, task: Task, seed: int) -> Episode:
        async with self.envs.session(task) as session:
            guest = HostedEpisode(self, session, seed)
            current_episode().so_far = partial(guest.stage.episode, guest.transcript, seed)
            try:
                await self._play(guest)
            finally:
                guest.stage.end("done")  # also for any thread that the agent left running
            if guest.stage.failure and not isinstance(guest.stage.failure, Failure):
                raise guest.stage.failure
            return guest.stage.episode(guest.transcript, seed)

    async def _play(self, guest: HostedEpisode) -> None:
        stage = guest.stage
        try:
            answer = await in_own_thread(lambda: self._run(guest))
        except (PromptTooLong, Failure) as error:
            return stage.end(error)
        except Exception:
            if stage.is_over:  # the model's refusal to go on, in whatever form it came through
                return None
            raise
        if answer is not None and not stage.is_over and (menu := Menu(stage.session.tools)).final:
            await stage.step(menu.answer(answer.strip()))
        return None

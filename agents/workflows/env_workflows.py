"""The base class of workflows that act in an environment, and the plain loops."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from envhub.agents.players.demonstrator import Demonstrator
from envhub.agents.players.player import ModelPlayer, Player
from envhub.agents.prompting.formats import Menu, PlainAnswer
from envhub.agents.prompting.play_settings import PlaySettings
from envhub.agents.records.episodes import Episode, Task
from envhub.agents.records.views import as_steps, as_text
from envhub.agents.runtime.env_hosts import Env
from envhub.agents.runtime.episode_context import current_episode
from envhub.agents.runtime.pool import EnvPool
from envhub.agents.runtime.session import Session
from envhub.agents.sampling.event_loops import together
from envhub.agents.scoring.judges import Case, Judge
from envhub.agents.workflows.rollout_state import RolloutState
from envhub.tools.attempt import Attempt, TranscriptEntry, said
from envhub.tools.state.fixture import Fixture


class EnvWorkflow(ABC):
    """The base class of workflows that a config or a flag can name.

    A subclass is constructed from `envs`, `player` and its own settings, and implements `__call__`.

    Attributes:
        envs: The pool that supplies instances of the environment.
        player: The policy.
    """

    envs: EnvPool
    player: Player

    @abstractmethod
    async def __call__(self, task: Task, seed: int) -> Episode:
        """Play one episode."""

    @property
    def plays_groups(self) -> bool:
        """Whether a group's episodes depend on each other. The engine then calls `play_group`."""
        return False

    def for_validation(self) -> "EnvWorkflow":
        """The workflow that validates the player, if the config names no `val_workflow`."""
        return self

    def play_settings(self) -> str:
        """The `settings` that its episodes record, as JSON."""
        return PlaySettings.of(self).to_json()

    async def play_group(self, task: Task, seeds: Sequence[int]) -> Sequence[Episode]:
        """Play a group of the task, with at most one episode for each seed."""
        return await together(self(task, seed) for seed in seeds)

    def remembered(self, session: Session, episode: Episode) -> Episode:
        """Pass the finished episode to the player's memory, if it has one, and return it."""
        if not episode.faulted and (remember := getattr(self.player, "remember", None)):
            remember(session, episode)
        return episode


class ForkingWorkflow(EnvWorkflow):
    """A workflow that grows a tree of episodes by forking one instance of the environment."""

    def for_validation(self) -> EnvWorkflow:
        """`MultiTurn`, since no deployed agent can try several futures."""
        return MultiTurn(self.envs, self.player)

    async def __call__(self, task: Task, seed: int) -> Episode:
        return (await self.play_group(task, [seed]))[0]

    @abstractmethod
    async def play_group(self, task: Task, seeds: Sequence[int]) -> Sequence[Episode]: ...


@dataclass(frozen=True)
class MultiTurn(EnvWorkflow):
    """The default workflow: one player acts until the environment ends the episode.

    Attributes:
        judge: Its score for the episode replaces the environment's score and rewards. It sees the
            whole episode, any last image, and the task's row and final state if it has them.
    """

    envs: EnvPool
    player: Player
    judge: Judge | None = None

    async def __call__(self, task: Task, seed: int) -> Episode:
        async with self.envs.session(task) as session:
            state = RolloutState(session)
            current_episode().so_far = partial(state.episode, seed)
            await self._play(state, seed)
            episode = state.episode(seed)
            if self.judge and episode.turns and not (episode.faulted or episode.failed):
                episode = await _judged(episode, session, self.judge)
            return self.remembered(session, episode)

    async def _play(self, state: RolloutState, seed: int) -> None:
        await state.finish(self.player, seed)


@dataclass(frozen=True)
class SingleTurn(MultiTurn):
    """The workflow with one reply. In an environment of tools, that reply is the answer."""

    async def _play(self, state: RolloutState, seed: int) -> None:
        player = self.player
        session = state.session
        if final := Menu(session.tools).final:
            session.tools = (final,)
            session.info["actions"] = (final.pattern,)
            if isinstance(player, ModelPlayer | Demonstrator) and not player.agent.reply_format:
                player = replace(player, agent=replace(player.agent, reply_format=PlainAnswer()))
        await state.advance(player, seed)
        state.termination = state.termination or "turn_limit"


async def _judged(episode: Episode, session: Session, judge: Judge) -> Episode:
    image = await session.current_image()
    case = await session.call_env("final state", _case_of) or Case(episode.instruction, "")
    case = replace(
        case,
        answer=as_text(episode),
        images=[image] if image else [],
        transcript=(session.returns_results and case.transcript) or _transcript_of(episode),
    )
    score = await judge.score(case)
    [trajectory] = episode.trajectories
    *earlier, last = trajectory.turns
    turns = (*(replace(turn, reward=0.0) for turn in earlier), replace(last, reward=score))
    trajectories = (replace(trajectory, turns=turns),)
    return replace(episode, trajectories=trajectories, score=score, success=score == 1)


def _case_of(env: Env) -> Case | None:
    """What the environment's `Attempt` holds, if it keeps one."""
    attempt = getattr(env.unwrapped, "_attempt", None)
    if not isinstance(attempt, Attempt):
        return None
    case: Case = getattr(env.unwrapped, "fixture", Fixture()).call(partial(Case.of, attempt))
    return case


def _transcript_of(episode: Episode) -> list[TranscriptEntry]:
    """The observations as the user's messages, and the actions as the assistant's."""
    transcript = []
    for step in as_steps(episode):
        transcript += [said("user", step.observation), said("assistant", step.action)]
    return [*transcript, said("user", episode.last_observation)]

"""Workflows in which a player acts in an environment: the base of all, and the plain loops."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from envhub.agents.players.demonstrator import Demonstrator
from envhub.agents.players.player import ModelPlayer, Player
from envhub.agents.prompting.formats import Menu, PlainAnswer
from envhub.agents.prompting.play_settings import PlaySettings
from envhub.agents.records.episodes import Episode, Task
from envhub.agents.records.views import as_text
from envhub.agents.runtime.episode_context import current_episode
from envhub.agents.runtime.pool import EnvPool
from envhub.agents.runtime.session import Session
from envhub.agents.sampling.event_loops import together
from envhub.agents.scoring.judges import Case, Judge
from envhub.agents.workflows.rollout_state import RolloutState


class EnvWorkflow(ABC):
    """A workflow that a config can name. It is made from `envs`, `player` and its own settings."""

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
        """What measures its player, where no other workflow is named for that."""
        return self

    def settings_for(self, env: str) -> str:
        """The `settings` of its episodes in the environment of this name."""
        return PlaySettings.of(self).to_json()

    async def play_group(self, task: Task, seeds: Sequence[int]) -> Sequence[Episode]:
        """At most one episode for each seed."""
        return await together(self(task, seed) for seed in seeds)

    def remembered(self, session: Session, episode: Episode) -> Episode:
        """Tell a player that has a memory how the episode ended."""
        if not episode.faulted and (remember := getattr(self.player, "remember", None)):
            remember(session, episode)
        return episode


class ForkingWorkflow(EnvWorkflow):
    """Grows a tree of futures from one instance. A lone episode is a group of one."""

    def for_validation(self) -> EnvWorkflow:
        """No deployed agent can try several futures."""
        return MultiTurn(self.envs, self.player)

    async def __call__(self, task: Task, seed: int) -> Episode:
        return (await self.play_group(task, [seed]))[0]

    @abstractmethod
    async def play_group(self, task: Task, seeds: Sequence[int]) -> Sequence[Episode]: ...


@dataclass(frozen=True)
class MultiTurn(EnvWorkflow):
    """One player acts until the environment ends the episode.

    Args:
        judge: Its verdict on the episode takes the place of the environment's score and rewards.
    """

    envs: EnvPool
    player: Player
    judge: Judge | None = None

    async def __call__(self, task: Task, seed: int) -> Episode:
        async with self.envs.session(task) as session:
            play = RolloutState(session)
            current_episode().so_far = partial(play.episode, seed)
            await self._play(play, seed)
            episode = play.episode(seed)
            if self.judge and episode.turns and not (episode.faulted or episode.failed):
                episode = await _judged(episode, session, self.judge)
            return self.remembered(session, episode)

    async def _play(self, play: RolloutState, seed: int) -> None:
        await play.finish(self.player, seed)


@dataclass(frozen=True)
class SingleTurn(MultiTurn):
    """One reply. Where there is an answer to hand in, it is that, and no tool is offered."""

    async def _play(self, play: RolloutState, seed: int) -> None:
        player = self.player
        session = play.session
        if final := Menu(session.tools).final:
            session.tools = (final,)
            session.info["actions"] = (final.pattern,)
            if isinstance(player, ModelPlayer | Demonstrator) and not player.agent.reply_format:
                player = replace(player, agent=replace(player.agent, reply_format=PlainAnswer()))
        await play.advance(player, seed)
        play.termination = play.termination or "turn_limit"


async def _judged(episode: Episode, session: Session, judge: Judge) -> Episode:
    picture = await session.picture()
    case = Case(episode.instruction, as_text(episode), images=[picture] if picture else [])
    score = await judge.score(case)
    [trajectory] = episode.trajectories
    *earlier, last = trajectory.turns
    turns = (*(replace(turn, reward=0.0) for turn in earlier), replace(last, reward=score))
    trajectories = (replace(trajectory, turns=turns),)
    return replace(episode, trajectories=trajectories, score=score, success=score == 1)

"""Workflows in which a player acts in an environment: the base of all, and the plain loops."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from envhub.agents.demonstration import Demonstrator
from envhub.agents.formats import Menu, PlainAnswer
from envhub.agents.judges import Case, Judge
from envhub.agents.loops import together
from envhub.agents.play import Play
from envhub.agents.play_settings import PlaySettings
from envhub.agents.players import ModelPlayer, Player
from envhub.agents.pool import EnvPool
from envhub.agents.records import Episode, Task
from envhub.agents.session import Session
from envhub.agents.underway import underway
from envhub.agents.views import as_text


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
            play = Play(session)
            underway().so_far = partial(play.episode, seed)
            await self._play(play, seed)
            episode = play.episode(seed)
            if self.judge and episode.turns and not (episode.faulted or episode.failed):
                episode = await _judged(episode, session, self.judge)
            return self.remembered(session, episode)

    async def _play(self, play: Play, seed: int) -> None:
        await play.finish(self.player, seed)


@dataclass(frozen=True)
class SingleTurn(MultiTurn):
    """One reply. Where there is an answer to hand in, it is that, and no tool is offered."""

    async def _play(self, play: Play, seed: int) -> None:
        player, session = self.player, play.session
        if final := Menu(session.tools).final:
            session.tools, session.info["actions"] = (final,), (final.pattern,)
            if isinstance(player, ModelPlayer | Demonstrator) and not player.agent.reply_format:
                player = replace(player, agent=replace(player.agent, reply_format=PlainAnswer()))
        await play.advance(player, seed)
        play.termination = play.termination or "turn_limit"


async def _judged(episode: Episode, session: Session, judge: Judge) -> Episode:
    picture = await session.picture()
    case = Case(episode.instruction, as_text(episode), images=[picture] if picture else [])
    score, [trajectory] = await judge.score(case), episode.trajectories
    *earlier, last = trajectory.turns
    turns = (*(replace(turn, reward=0.0) for turn in earlier), replace(last, reward=score))
    trajectories = (replace(trajectory, turns=turns),)
    return replace(episode, trajectories=trajectories, score=score, success=score == 1)

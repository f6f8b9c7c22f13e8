"""A group of episodes as a tree. docs/search.md has the reasoning for its weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from envhub.agents.players.player import Player
from envhub.agents.records.episodes import Episode, Task
from envhub.agents.runtime.pool import EnvPool
from envhub.agents.sampling.event_loops import together
from envhub.agents.workflows.env_workflows import ForkingWorkflow
from envhub.agents.workflows.rollout_state import RolloutState
from envhub.errors import check_count


@dataclass(frozen=True)
class Branching(ForkingWorkflow):
    """A group's episodes part at the start and at chosen turns, and share their past until then.

    The plan does not depend on what happens, so each episode alone is an ordinary sample of the
    policy. Episodes that end before they part are copies of each other.

    Args:
        at: After how many turns they part again. Each fork splits about as many ways.
    """

    envs: EnvPool
    player: Player
    at: list[int] = field(default_factory=lambda: [2, 4])

    def __post_init__(self) -> None:
        for turn in self.at:
            check_count("each turn to branch at", turn, 0)

    @property
    def plays_groups(self) -> bool:
        return True

    async def play_group(self, task: Task, seeds: Sequence[int]) -> Sequence[Episode]:
        async with self.envs.session(task) as session:
            episodes = await self._grow(
                RolloutState(session, in_tree=True), seeds, sorted({0, *self.at})
            )
            return [self.remembered(session, episode) for episode in episodes]

    async def _grow(
        self,
        play: RolloutState,
        seeds: Sequence[int],
        forks: Sequence[int],
        origin: tuple[int, int] | None = None,
    ) -> list[Episode]:
        """The episodes of `seeds`, which are as yet one. The first leads, and left `origin`."""
        while not play.termination and (len(seeds) == 1 or play.moves < forks[0]):
            await play.advance(self.player, seeds[0])
        here = (seeds[0], len(play.turns))
        if play.termination:
            origins = [origin or (None, None), *[here] * (len(seeds) - 1)]
            return [
                play.episode(seed, parent=parent, fork_turn=turn)
                for seed, (parent, turn) in zip(seeds, origins, strict=True)
            ]
        ways = math.ceil(len(seeds) ** (1 / len(forks)) - 1e-9)
        parts = [seeds[k * len(seeds) // ways : (k + 1) * len(seeds) // ways] for k in range(ways)]
        plays = [play, *[await play.fork() for _ in parts[1:]]]
        starts = [origin, *[here if play.turns else None] * (ways - 1)]
        grown = await together(map(self._grow, plays, parts, [forks[1:]] * ways, starts))
        return [episode for episodes in grown for episode in episodes]

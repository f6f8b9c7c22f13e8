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
from envhub.validation import NonNegativeInt, check


@dataclass(frozen=True)
class Branching(ForkingWorkflow):
    """The workflow in which a group's episodes share their turns until they split.

    They split at the start, and at the turns in `at`. That plan does not depend on what happens, so
    each episode alone is an ordinary sample of the policy. Episodes that end before they split are
    copies of each other.

    Attributes:
        at: The numbers of turns after which to split. All forks have about as many branches.
    """

    envs: EnvPool
    player: Player
    at: Sequence[int] = field(default_factory=lambda: [2, 4])

    def __post_init__(self) -> None:
        for turn in self.at:  # one by one, so that numpy's integers and arrays pass
            check("Branching: at", turn, NonNegativeInt)

    @property
    def plays_groups(self) -> bool:
        return True

    async def play_group(self, task: Task, seeds: Sequence[int]) -> Sequence[Episode]:
        async with self.envs.session(task) as session:
            root = RolloutState(session, in_tree=True)
            episodes = await self._grow(root, seeds, sorted({0, *self.at}))
            return [self.remembered(session, episode) for episode in episodes]

    async def _grow(
        self,
        state: RolloutState,
        seeds: Sequence[int],
        forks: Sequence[int],
        origin: tuple[int, int] | None = None,
    ) -> list[Episode]:
        """The episodes of `seeds`, which all share `state`. The first split off at `origin`."""
        while not state.termination and (len(seeds) == 1 or state.moves < forks[0]):
            await state.advance(self.player, seeds[0])
        here = (seeds[0], len(state.turns))
        if state.termination:
            origins = [origin or (None, None), *[here] * (len(seeds) - 1)]
            return [
                state.episode(seed, parent=parent, fork_turn=turn)
                for seed, (parent, turn) in zip(seeds, origins, strict=True)
            ]
        ways = math.ceil(len(seeds) ** (1 / len(forks)) - 1e-9)
        parts = [seeds[k * len(seeds) // ways : (k + 1) * len(seeds) // ways] for k in range(ways)]
        states = [state, *[await state.fork() for _ in parts[1:]]]
        starts = [origin, *[here if state.turns else None] * (ways - 1)]
        grown = await together(map(self._grow, states, parts, [forks[1:]] * ways, starts))
        return [episode for episodes in grown for episode in episodes]

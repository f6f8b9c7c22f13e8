"""The tree that all searches share: its nodes, and its budget of model calls."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from envhub.agents.players.player import ModelPlayer, Move, Player
from envhub.agents.records.episodes import Turn
from envhub.agents.runtime.session import Session
from envhub.agents.sampling.event_loops import together
from envhub.agents.sampling.sampler import Reply, Request, Sampler
from envhub.agents.sampling.seeds import derive_seed
from envhub.agents.workflows.rollout_state import RolloutState
from envhub.errors import EnvHubError


class OutOfBudget(EnvHubError):
    """The search may make no further call."""


@dataclass(eq=False)
class SearchNode:
    """A state in a search, with the turns that led to it.

    Attributes:
        play: The rollout up to this state, with its `session`, `turns` and `score`.
        value: The estimate of the score that can be reached from here.
        draws: How many seeds have been drawn from this node.
        children: The child for each action that was tried here.
    """

    play: RolloutState
    seed: int
    value: float = 0.0
    draws: int = 0
    children: dict[str, "SearchNode"] = field(default_factory=dict)

    @property
    def ended(self) -> bool:
        return self.play.termination is not None

    @property
    def anchor(self) -> str:
        return self.play.session.info["anchor"]

    @property
    def rank(self) -> tuple[bool, float, bool, float, int]:
        """The sort key by which the best node is chosen. Higher is better."""
        play = self.play
        return play.session.info["success"], play.score, self.ended, self.value, -len(play.turns)

    def next_seed(self) -> int:
        self.draws += 1
        return derive_seed(self.seed, "draw", self.draws)


class SearchTree:
    """The nodes of one search, and its budget. A scripted player's move counts as a model call.

    Attributes:
        nodes: All states that were reached, the ends of rollouts included.
        player: The player, with every call charged to the budget.
    """

    def __init__(
        self, play: RolloutState, player: Player, budget: int, seed: int, greedy: bool
    ) -> None:
        self.root = SearchNode(play, seed)
        self.calls = 0
        self.nodes = [self.root]
        self._budget = budget
        self._greedy = greedy
        self._solved = False
        self.player: Player = _MeteredPlayer(player, self)
        if isinstance(player, ModelPlayer):
            self.player = replace(player, sampler=_MeteredSampler(player.sampler, self))

    @property
    def is_over(self) -> bool:
        """Whether the budget is spent, or a search that needs one success has found it."""
        return self.calls >= self._budget or (self._greedy and self._solved)

    def spend(self) -> None:
        """Charge one call to the budget, or raise `OutOfBudget`."""
        if self.is_over:
            raise OutOfBudget("the search has spent its budget: check tree.is_over first")
        self.calls += 1

    async def rollout(self, node: SearchNode, turns: int | None = None) -> SearchNode:
        """Play on from a copy of the node, to the end or for so many turns."""
        await asyncio.sleep(0)  # or, with a script, no timeout and no Ctrl-C would get in
        seed = node.next_seed()
        calls = self.calls
        reached = SearchNode(await node.play.fork(), seed)
        play = reached.play
        start = node.play.moves
        with suppress(OutOfBudget):
            while not play.termination and (turns is None or play.moves - start < turns):
                await play.advance(self.player, seed)
        play.raise_any_fault()
        if self.calls == calls and not self.is_over:  # a memory refused the prompt: no free loops
            self.spend()
        if play.moves > start or play.termination:
            self._solved |= play.session.info["success"]
            self.nodes.append(reached)
        return reached

    async def expand(self, node: SearchNode, samples: int) -> list[SearchNode]:
        """Sample so many moves, and return a new child for each action not tried here before."""
        new = []
        for child in await together(self.rollout(node, 1) for _ in range(samples)):
            moved = child.play.moves > node.play.moves
            action = child.play.turns[-1].action if moved else ""
            if (moved or child.ended) and action not in node.children:
                new.append(node.children.setdefault(action, child))
        return new


@dataclass(frozen=True)
class _MeteredSampler:
    sampler: Sampler
    tree: SearchTree

    async def sample(self, request: Request) -> Reply:
        self.tree.spend()
        return await self.sampler.sample(request)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.sampler, name)


@dataclass(frozen=True)
class _MeteredPlayer:
    player: Player
    tree: SearchTree

    async def act(self, session: Session, turns: Sequence[Turn], seed: int) -> Move:
        self.tree.spend()
        return await self.player.act(session, turns, seed)

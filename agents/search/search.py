"""A search as a workflow: from its tree to ordinary episodes."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace

from envhub.agents.players.player import Player
from envhub.agents.records.episodes import Episode, Task
from envhub.agents.records.model_calls import shared_length
from envhub.agents.runtime.pool import EnvPool
from envhub.agents.sampling.event_loops import together
from envhub.agents.search.tree import OutOfBudget, SearchNode, SearchTree
from envhub.agents.search.values import RolloutValue, Value
from envhub.agents.workflows.env_workflows import ForkingWorkflow
from envhub.agents.workflows.rollout_state import RolloutState
from envhub.errors import require_finite
from envhub.validation import PositiveInt, validated


@dataclass(frozen=True)
@validated  # which covers the fields of subclasses too
class Search(ForkingWorkflow):
    """A workflow that explores copies of the environment, and returns its best episode.

    Attributes:
        budget: The limit on model calls, for moves, values and summaries together.
        leaves: Make a whole group from one search's episodes, from its best to its worst. The
            search then continues after a success.
    """

    envs: EnvPool
    player: Player
    _: KW_ONLY
    budget: PositiveInt = 200
    leaves: bool = False

    @abstractmethod
    async def explore(self, tree: SearchTree) -> None:
        """Grow the tree. This is called again for as long as the search is not over."""

    @property
    def plays_groups(self) -> bool:
        return self.leaves

    async def play_group(self, task: Task, seeds: Sequence[int]) -> Sequence[Episode]:
        async with self.envs.session(task) as session:
            play = RolloutState(session, in_tree=True)
            tree = SearchTree(play, self.player, self.budget, seeds[0], greedy=len(seeds) == 1)
            await self._search(tree)
            episodes: list[Episode] = []
            for node, seed in zip(_spread(tree, len(seeds)), seeds, strict=False):
                spent = 0 if episodes else tree.calls
                episode = node.play.episode(seed, look_ahead=type(self).__name__, model_calls=spent)
                episodes.append(_with_parent(episode, episodes))
            self.remembered(session, episodes[0])
            return episodes

    async def _search(self, tree: SearchTree) -> None:
        while not tree.is_over:
            spent = tree.calls
            tree.root.children = {}
            await self.explore(tree)
            if tree.calls == spent:
                return


@dataclass(frozen=True, kw_only=True)
class GuidedSearch(Search):
    """A search that samples several moves in a state, and follows the states of high value.

    Attributes:
        samples: How many moves are sampled when a state is expanded. Equal actions count once.
        value: The value function. By default, `RolloutValue` with one rollout.
    """

    samples: PositiveInt = 3
    value: Value | None = None

    async def rated(self, nodes: Sequence[SearchNode], tree: SearchTree) -> list[SearchNode]:
        """Set each node's value, and return the nodes that have not ended, the best first."""

        async def rate(node: SearchNode) -> None:
            node.value = node.play.score
            if not (node.ended or tree.is_over):
                with suppress(OutOfBudget):
                    value = await (self.value or RolloutValue())(node, tree)
                    node.value = require_finite("value", value, giver="the search's value")

        await together(map(rate, nodes))
        return sorted((node for node in nodes if not node.ended), key=lambda node: -node.value)


def _spread(tree: SearchTree, count: int) -> list[SearchNode]:
    """The best node, and then others that ended, at even steps down to the worst."""
    best, *others = sorted(tree.nodes[1:] or tree.nodes, key=lambda n: n.rank, reverse=True)
    ends = [best, *(node for node in others if node.ended)]
    places = {k * (len(ends) - 1) // max(count - 1, 1) for k in range(count)}
    return [ends[place] for place in sorted(places)]


def _with_parent(episode: Episode, earlier: Sequence[Episode]) -> Episode:
    nodes = [turn.node or 0 for turn in episode.turns]
    shared = [(shared_length(nodes, [t.node or 0 for t in e.turns]), e.seed) for e in earlier]
    turn, parent = max(shared, key=lambda pair: pair[0], default=(0, 0))
    return replace(episode, parent=parent, fork_turn=turn) if turn else episode

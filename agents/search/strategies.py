"""Best-of-N, Tree of Thoughts, Graph of Thoughts and MCTS. A thought is a move."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from envhub.agents.sampling.event_loops import together
from envhub.agents.search.search import GuidedSearch, Search
from envhub.agents.search.tree import SearchNode, SearchTree
from envhub.validation import NonNegativeFloat, PositiveInt, UnitFloat


@dataclass(frozen=True, kw_only=True)
class BestOfN(Search):
    """The search that plays whole episodes, one after another.

    Attributes:
        n: The limit on episodes. By default, as many as the budget allows.
    """

    n: PositiveInt | None = None

    async def explore(self, tree: SearchTree) -> None:
        if self.n is None or tree.root.draws < self.n:
            await tree.rollout(tree.root)


@dataclass(frozen=True, kw_only=True)
class BeamSearch(GuidedSearch):
    """Tree of Thoughts, breadth first (Yao et al. 2023): each depth keeps its `width` best."""

    width: PositiveInt = 2

    async def explore(self, tree: SearchTree) -> None:
        beam = [tree.root]
        while beam and not tree.is_over:
            expanded = await together(tree.expand(node, self.samples) for node in beam)
            ranked = await self.rated([n for children in expanded for n in children], tree)
            beam = ranked[: self.width]


@dataclass(frozen=True, kw_only=True)
class DepthFirstSearch(GuidedSearch):
    """Tree of Thoughts, depth first: the best child next, but none valued below `threshold`."""

    threshold: UnitFloat = 0.0

    async def explore(self, tree: SearchTree) -> None:
        stack = [tree.root]
        while stack and not tree.is_over:
            children = await self.rated(await tree.expand(stack.pop(), self.samples), tree)
            stack += [child for child in reversed(children) if child.value >= self.threshold]


@dataclass(frozen=True, kw_only=True)
class GraphOfThoughts(GuidedSearch):
    """Best-first search on a graph in which equal states are merged (after Besta et al. 2024).

    A state is valued once, and keeps the shortest path to it. States that were expanded least often
    come first, then those of the highest value, and then the deepest.
    """

    async def explore(self, tree: SearchTree) -> None:
        states = {tree.root.anchor: tree.root}
        expansions = Counter[str]()
        while not tree.is_over:
            node = min(
                states.values(), key=lambda n: (expansions[n.anchor], -n.value, -n.play.moves)
            )
            expansions[node.anchor] += 1
            new = []
            for child in await tree.expand(node, self.samples):
                if child.ended:
                    continue
                known = states.setdefault(child.anchor, child)
                if known is child:
                    new.append(child)
                elif child.play.moves < known.play.moves:
                    states[child.anchor] = child
                    child.value = known.value
            await self.rated(new, tree)


@dataclass(frozen=True, kw_only=True)
class MCTS(GuidedSearch):
    """Monte Carlo tree search with UCT (Kocsis and Szepesvari 2006).

    Attributes:
        exploration: The weight of the bonus for a child that was seldom visited.
    """

    exploration: NonNegativeFloat = 0.5

    async def explore(self, tree: SearchTree) -> None:
        visits = Counter[SearchNode]()
        totals = defaultdict[SearchNode, float](float)
        tried = Counter[SearchNode]()
        closed = set[SearchNode]()  # nothing new can come of these

        def uct(parent: SearchNode, child: SearchNode) -> float:
            bonus = math.sqrt(math.log(visits[parent]) / visits[child])
            return totals[child] / visits[child] + self.exploration * bonus

        while tree.root not in closed and not tree.is_over:
            node = tree.root
            path = [node]
            while tried[node] >= self.samples:
                live = [c for c in node.children.values() if not (c.ended or c in closed)]
                if not live:
                    closed.add(node)
                    break
                scores = [uct(node, child) for child in live]
                node = live[scores.index(max(scores))]
                path.append(node)
            else:
                tried[node] += 1
                for child in await tree.expand(node, 1):
                    await self.rated([child], tree)
                    for visited in (*path, child):
                        visits[visited] += 1
                        totals[visited] += child.value

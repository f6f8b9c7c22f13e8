"""Turns packed into prefix trees, and the log-probs of their sampled tokens.

Only the forward pass is shared. Each sampled token of each turn keeps a log-prob of its own, even
where siblings gave the same reply.
"""

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple, Protocol

from torch import Tensor
from transformers import PreTrainedModel

from envhub.agents.records.model_calls import TokenRecord, shared_length
from envhub.agents.sampling.grammar import AllowedTokens
from envhub.integrations.transformers import Policy
from envhub.integrations.transformers.forward.head import Head
from envhub.integrations.transformers.forward.recurrence import continues_by_many
from envhub.integrations.transformers.forward.tree_probe import deepest_tree
from envhub.integrations.transformers.inputs.patches import has_images
from envhub.integrations.transformers.model import roles
from envhub.lightning_modules.packing.division import Extent, cut_runs, even_runs
from envhub.lightning_modules.packing.logprobs import Decision, score_tokens
from envhub.lightning_modules.packing.tree import Ids, PrefixTree

_SIZE_CLASSES = 8


class Span(Protocol):
    """Some of a tree's nodes, which can go through a model without the others."""

    nodes: range

    def logits(self, model: PreTrainedModel, nodes: Sequence[int]) -> Tensor: ...


@dataclass(frozen=True)
class Pack:
    """Whole turns that go through the model together.

    Attributes:
        turns: The turns' indices among the records that were packed.
        tokens: The turns' sampled tokens, turn after turn.
        drawn_from: For each token, its index in `decisions`; -1 if the constraint forced it.
        nodes: For each token, the node before it. Only a packer for a critic gives them.
        adapter: The role whose LoRA adapter sampled all the turns, if roles have adapters.
        segment: If the pack has been cut, the nodes that this part of it runs.
    """

    tree: PrefixTree
    turns: Sequence[int]
    tokens: Sequence[int]
    decisions: Sequence[Decision]
    drawn_from: Sequence[int]
    nodes: Sequence[int]
    adapter: str = ""
    segment: Span | None = None

    @property
    def computed(self) -> range:
        """The nodes that go through the model."""
        return self.segment.nodes if self.segment else range(len(self.tree))


FILLER = Pack(PrefixTree.of([(0,)]), [], [], [], [], [])
"""A pass through the models with no sampled token, for a rank that has run out of packs."""


class _Row(NamedTuple):
    adapter: str
    context: Ids  # up to the last token whose log-prob or value needs the model
    turn: int
    allowed: Sequence[AllowedTokens | None]  # per sampled token
    prompt_length: int


class Packer:
    """Packs turns for a policy, as prefix trees, or as chains if the model can't take trees.

    Args:
        budget: The most tokens in a tree. A single longer sequence is never cut.
        others: Further models that will run on the same packs.
        for_critic: Keep the context of forced tokens too, since each has a value.
        trees: If false, each turn's context runs as a plain row.
    """

    def __init__(
        self,
        policy: Policy,
        budget: int,
        others: Sequence[Policy] = (),
        for_critic: bool = False,
        trees: bool = True,
    ) -> None:
        self._policy = policy
        self._budget = budget
        self._for_critic = for_critic
        self.ranks = policy.ranks
        self._max_depth = min(map(_deepest_tree, (policy, *others))) if trees else 0
        if self.ranks.is_joined:  # ranks must make the same packs, whatever their probes found
            self._max_depth = min(self.ranks.each(lambda: self._max_depth))
        self.uses_trees = self._max_depth > 0
        self._head = cache(partial(Head, grammar=policy.grammar))
        for model in (policy, *others):  # up front, since each takes a pass that all ranks share
            self._head(model.model, adds_in_place=False)

    def pack(self, records: Sequence[TokenRecord], unlimited: bool = False) -> list[Pack]:
        """Packs that hold each of this rank's records once. All ranks call it together.

        Every rank gets equally many packs, and at least one, if need be with fillers. If
        `unlimited`, a tree may have any size, for a caller that will cut it into segments.
        """
        chains = list(_chains(sorted(self._row(turn, r) for turn, r in enumerate(records))))
        extents = list(self._extents(chain[-1] for chain in chains))
        runs = cut_runs(extents, sys.maxsize if unlimited else self._budget)
        count = max(self.ranks.each(lambda: len(runs)))
        if len(runs) < count:  # more and smaller packs, as the ranks wait for each other in a pass
            runs = even_runs(extents, count)
        packs = [self._pack([row for n in run for row in chains[n]], records) for run in runs]
        if self.ranks.share_count > 1:
            # So that all ranks' packs of one pass are alike. Those of about one size stay in their
            # order, in which neighbors have images in common.
            packs.sort(key=lambda pack: -math.ceil(_SIZE_CLASSES * len(pack.tree) / self._budget))
        return packs + [FILLER] * (max(count, 1) - len(packs))

    @property
    def placeholder(self) -> int | None:
        """The id that stands for a token of an image, if the policy takes images."""
        return self._policy.vision.token if self._policy.vision else None

    def drawn(self, record: TokenRecord) -> list[bool]:
        """For each sampled token of the record, whether the constraint left a choice."""
        return [not (allowed and allowed.forced) for allowed in self._allowed(record)]

    def runs_as_tree(self, pack: Pack) -> bool:
        """Whether the pack runs as a tree. Otherwise it is a chain, and runs as a plain row."""
        return max(pack.tree.depths) < self._max_depth

    def logits(self, pack: Pack, model: PreTrainedModel, nodes: Sequence[int]) -> Tensor:
        """The logits after each of the pack's `nodes`."""
        roles.choose(model, pack.adapter)
        if pack.segment:
            return pack.segment.logits(model, nodes)
        tree = pack.tree
        vision = self._policy.vision
        forward = PrefixTree.logits if self.runs_as_tree(pack) else PrefixTree.chain_logits
        if vision and self.ranks.count > 1 and not has_images(tree.tokens):
            tree = tree.ending_with(vision.blank.patches)  # ranks must all run the image encoder
        return forward(tree, model, nodes)

    def score(self, pack: Pack, model: PreTrainedModel | None = None) -> tuple[Tensor, ...]:
        """For each of `pack.tokens`, its log-prob, and its decision's entropy and uniform KL."""
        model = self._policy.model if model is None else model
        head = self._head(model, adds_in_place=pack.segment is not None)
        nodes = [decision.node for decision in pack.decisions] or [pack.computed.start]
        scores = head.within(
            partial(self.logits, pack, model, nodes),
            partial(score_tokens, head, pack.decisions, pack.drawn_from, pack.tokens),
        )
        return scores.unbind(1)

    def _allowed(self, record: TokenRecord) -> list[AllowedTokens | None]:
        response = record.response_ids
        constraint = record.constraint
        return [
            self._policy.grammar.allowed(constraint, response[:index]) if constraint else None
            for index in range(len(response))
        ]

    def _row(self, turn: int, record: TokenRecord) -> _Row:
        prompt = self._policy.keyed(record.prompt_ids, record.images)
        response = record.response_ids
        allowed = self._allowed(record)
        needed = [n for n, a in enumerate(allowed) if self._for_critic or not (a and a.forced)]
        context = prompt + response[: needed[-1]] if needed else (0,)
        return _Row(record.adapter, context, turn, allowed, len(prompt))

    def _extents(self, leaves: Iterable[_Row]) -> Iterator[Extent]:
        """A pack has one adapter, and a chain that is too deep for a tree is packed alone."""
        before = _Row("", (), 0, (), 0)
        for leaf in leaves:
            is_deep = max(len(before.context), len(leaf.context)) > self._max_depth
            shared = shared_length(before.context, leaf.context)
            yield Extent(len(leaf.context), shared, is_deep or leaf.adapter != before.adapter)
            before = leaf

    def _pack(self, rows: Sequence[_Row], records: Sequence[TokenRecord]) -> Pack:
        tree = PrefixTree.of(row.context for row in rows)
        decisions: dict[Decision, int] = {}
        tokens = list[int]()
        drawn_from = list[int]()
        nodes = list[int]()
        for row in rows:
            record = records[row.turn]
            path = tree.paths[row.context]
            tokens += record.response_ids
            if self._for_critic:
                nodes += path[row.prompt_length - 1 :]
            for position, allowed in enumerate(row.allowed, row.prompt_length):
                if allowed and allowed.forced:
                    drawn_from.append(-1)
                else:
                    decision = Decision(path[position - 1], allowed, record.temperature)
                    drawn_from.append(decisions.setdefault(decision, len(decisions)))
        turns = [row.turn for row in rows]
        return Pack(tree, turns, tokens, list(decisions), drawn_from, nodes, rows[0].adapter)


def _deepest_tree(policy: Policy) -> int:
    """The greatest depth of a tree that the model computes correctly; 0 if it takes no trees."""

    def next_logits(sequences: Sequence[Ids]) -> Tensor:
        if not continues_by_many(policy.model):
            raise NotImplementedError("in training, its recurrent layers can't start from a state")
        tree = PrefixTree.of(sequences)
        return tree.logits(policy.model, [tree.paths[ids][-1] for ids in sequences])

    return deepest_tree(policy.model, policy.vision, policy.full_attention_length, next_logits)


def _chains(rows: Sequence[_Row]) -> Iterator[list[_Row]]:
    """Runs of sorted rows in which each extends the one before. Splitting one would only cost."""
    chain: list[_Row] = []
    for row in rows:
        if chain and not _extends(row, chain[-1]):
            yield chain
            chain = []
        chain.append(row)
    if chain:
        yield chain


def _extends(row: _Row, earlier: _Row) -> bool:
    return row.adapter == earlier.adapter and row.context[: len(earlier.context)] == earlier.context

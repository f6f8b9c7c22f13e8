"""Turns packed into prefix trees, and the log-probs of their sampled tokens.

Only the forward pass is shared. Each sampled token of each turn keeps a log-prob of its own, even
where siblings gave the same reply.
"""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from envhub.agents.grammar import Allowed
from envhub.agents.model_calls import TokenRecord, shared_length
from envhub.errors import check_count
from envhub.integrations.transformers import roles
from envhub.integrations.transformers.patches import has_pictures
from envhub.integrations.transformers.policy import Policy
from envhub.integrations.transformers.probe import works_on_trees
from envhub.lightning_modules.tree import Ids, Tree


class Decision(NamedTuple):
    """What a token was drawn from: the logits after `node`, restricted and scaled."""

    node: int
    allowed: Allowed | None
    temperature: float


@dataclass(frozen=True)
class Pack:
    """Whole turns that go through the model together.

    Attributes:
        turns: Their indices in the packed list.
        tokens: Their sampled tokens, turn after turn.
        drawn_from: For each of these, its index in `decisions`; -1 if the constraint forced it.
        nodes: For each of these, the node before it. Only a packer for a critic gives them.
        adapter: Which role's adapter all of them ran on, where each has one.
    """

    tree: Tree
    turns: Sequence[int]
    tokens: Sequence[int]
    decisions: Sequence[Decision]
    drawn_from: Sequence[int]
    nodes: Sequence[int]
    adapter: str = ""


FILLER = Pack(Tree.of([(0,)]), [], [], [], [], [])
"""A pass through the models with no sampled token, for a rank that has run out of packs."""


class _Row(NamedTuple):
    context: Ids  # up to the last token whose log-prob or value needs the model
    turn: int
    allowed: Sequence[Allowed | None]  # per sampled token
    prompt_length: int


class Packer:
    """Packs turns for a policy, as trees or, where a probe says that it can't take them, as chains.

    Args:
        budget: The most tokens in a tree. A single longer sequence is never cut.
        others: Further models that will run on the same packs.
        for_critic: Keep the context of forced tokens too, since each has a value.
        trees: Without them, each turn's context runs as a plain row.
    """

    def __init__(
        self,
        policy: Policy,
        budget: int,
        others: Sequence[Policy] = (),
        for_critic: bool = False,
        trees: bool = True,
    ) -> None:
        check_count("pack_tokens", budget)
        self._policy, self._budget, self._for_critic = policy, budget, for_critic
        self.ranks = policy.ranks
        self._max_depth = min(map(_deepest_tree, (policy, *others))) if trees else 0
        self.uses_trees = self._max_depth > 0

    def pack(self, records: Sequence[TokenRecord]) -> list[Pack]:
        """Every record is in exactly one pack. Several ranks get even packs, as many each."""
        rows = sorted(self._row(turn, record) for turn, record in enumerate(records))
        adapters = sorted({record.adapter for record in records})
        apart = ([row for row in rows if records[row.turn].adapter == a] for a in adapters)
        return [self._pack(p, records) for own in apart for p in self._split(own, self.ranks.count)]

    def logits(self, pack: Pack, model: PreTrainedModel, nodes: Sequence[int]) -> Tensor:
        """The logits after each of the pack's `nodes`."""
        roles.choose(model, pack.adapter)
        tree, vision = pack.tree, self._policy.vision
        forward = Tree.logits if max(tree.depths) < self._max_depth else Tree.chain_logits
        if vision and self.ranks.count > 1 and not has_pictures(tree.tokens):
            tree = tree.ending_with(vision.blank.patches)  # ranks must all run the image encoder
        return forward(tree, model, nodes)

    def score(self, pack: Pack, model: PreTrainedModel | None = None) -> tuple[Tensor, Tensor]:
        """For each of `pack.tokens`, its log-prob and the entropy of what it was drawn from."""
        model = self._policy.model if model is None else model
        logprobs, entropies = torch.zeros(2, len(pack.tokens), device=model.device)
        if not pack.decisions:  # sharded weights need the same passes on every rank, forth and back
            nothing = self.logits(pack, model, [0])[0, :0].sum()
            return logprobs + nothing, entropies + nothing
        nodes, allowed, temperatures = zip(*pack.decisions, strict=True)
        logits = self.logits(pack, model, nodes).float()
        logits = logits / torch.tensor(temperatures, device=logits.device)[:, None]
        if any(allowed):
            size, grammar = logits.shape[1], self._policy.grammar
            masks = np.stack([grammar.mask(a, size) if a else np.ones(size, bool) for a in allowed])
            # A finite floor, since 0 times -inf would put NaN into the entropy's gradient.
            logits = logits.masked_fill(torch.from_numpy(~masks).to(logits.device), -1e9)
        table = logits.log_softmax(-1)

        drawn_from = torch.tensor(pack.drawn_from, device=logits.device)
        chosen = drawn_from >= 0
        rows, tokens = drawn_from[chosen], torch.tensor(pack.tokens, device=logits.device)[chosen]
        # Unlike plain indexing, index_select sums the gradients of repeats in a fixed order.
        chosen_logprobs = table.flatten().index_select(0, rows * table.shape[1] + tokens)
        chosen_entropies = -(table.exp() * table).sum(-1).index_select(0, rows)
        return logprobs.masked_scatter(chosen, chosen_logprobs), entropies.masked_scatter(
            chosen, chosen_entropies
        )

    def _row(self, turn: int, record: TokenRecord) -> _Row:
        prompt = self._policy.keyed(record.prompt_ids, record.images)
        response, constraint = record.response_ids, record.constraint
        allowed = [
            self._policy.grammar.allowed(constraint, response[:index]) if constraint else None
            for index in range(len(response))
        ]
        chosen = [
            index for index, a in enumerate(allowed) if self._for_critic or not (a and a.forced)
        ]
        return _Row(prompt + response[: chosen[-1]] if chosen else (0,), turn, allowed, len(prompt))

    def _split(self, rows: Sequence[_Row], ranks: int) -> list[list[_Row]]:
        chains = [*_chains(rows)]
        leaves = [chain[-1].context for chain in chains]
        shared = [0, *itertools.starmap(shared_length, itertools.pairwise(leaves))]

        def starts(budget: int) -> list[int]:
            found, size, deep = list[int](), 0, False
            for index, length in enumerate(map(len, leaves)):
                size += length - shared[index]
                if not found or size > budget or deep or length > self._max_depth:
                    found.append(index)
                    size = length
                deep = length > self._max_depth
            return found

        budget = self._budget
        if ranks > 1:  # the lowest that takes no further round of passes
            most = ranks * -(-len(starts(budget)) // ranks)
            budget = bisect.bisect_left(range(budget), True, key=lambda b: len(starts(b)) <= most)
        bounds = itertools.pairwise([*starts(budget), len(chains)])
        return [[row for chain in chains[start:stop] for row in chain] for start, stop in bounds]

    def _pack(self, rows: Sequence[_Row], records: Sequence[TokenRecord]) -> Pack:
        tree = Tree.of(row.context for row in rows)
        decisions: dict[Decision, int] = {}
        tokens, drawn_from, nodes = list[int](), list[int](), list[int]()
        for row in rows:
            record, path = records[row.turn], tree.paths[row.context]
            tokens += record.response_ids
            nodes += path[row.prompt_length - 1 :] if self._for_critic else ()
            for position, allowed in enumerate(row.allowed, row.prompt_length):
                if allowed and allowed.forced:
                    drawn_from.append(-1)
                else:
                    decision = Decision(path[position - 1], allowed, record.temperature)
                    drawn_from.append(decisions.setdefault(decision, len(decisions)))
        turns, adapter = [row.turn for row in rows], records[rows[0].turn].adapter
        return Pack(tree, turns, tokens, [*decisions], drawn_from, nodes, adapter)


def _deepest_tree(policy: Policy) -> int:
    def next_logits(sequences: Sequence[Ids]) -> Tensor:
        tree = Tree.of(sequences)
        return tree.logits(policy.model, [tree.paths[ids][-1] for ids in sequences])

    works = works_on_trees(policy.model, policy.vision, next_logits)
    return policy.full_attention_length if works else 0


def _chains(rows: Sequence[_Row]) -> Iterator[list[_Row]]:
    """Runs of sorted rows in which each extends the one before. Splitting one would only cost."""
    chain: list[_Row] = []
    for row in rows:
        if chain and row.context[: len(chain[-1].context)] != chain[-1].context:
            yield chain
            chain = []
        chain.append(row)
    if chain:
        yield chain

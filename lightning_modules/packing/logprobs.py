"""The log-probs and entropies of a pack's drawn tokens, with the logits of one chunk at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from envhub.agents.sampling.grammar import AllowedTokens
from envhub.integrations.transformers.forward.head import Distributions, Head, is_short_list

_CPU_ROWS = 128  # in one chunk of logits over the whole vocabulary
_GPU_ROWS = 512


class Decision(NamedTuple):
    """What a token was drawn from: the logits after `node`, restricted and scaled."""

    node: int
    allowed: AllowedTokens | None
    temperature: float


def score_tokens(
    head: Head,
    decisions: Sequence[Decision],
    drawn_from: Sequence[int],
    tokens: Sequence[int],
    states: Tensor,
) -> Tensor:
    """Each token's log-prob, and the entropy and uniform KL of its decision: [tokens, 3].

    `states` has a row for each decision. A token that is drawn from -1 was forced, and gets zeros.
    """
    device = states.device
    scores = torch.zeros(len(tokens), 3, device=device)
    if not (decisions and head.is_here):  # sharded weights need the same passes on every rank
        return scores + head.logits(states)[:, :0].sum()
    sources = np.array(drawn_from)
    ids = np.array(tokens)
    chunks = _chunks(decisions, _CPU_ROWS if device.type == "cpu" else _GPU_ROWS)
    for chunk in chunks:
        members = np.flatnonzero(np.isin(sources, chunk))
        arguments = (
            head,
            [decisions[index] for index in chunk],
            states.index_select(0, torch.from_numpy(chunk).to(device)),
            torch.from_numpy(chunk.searchsorted(sources[members])).to(device),
            torch.from_numpy(ids[members]).to(device),
        )
        # The backward pass starts with the last chunk, so only the others are recomputed.
        if chunk is chunks[-1] or not torch.is_grad_enabled():
            chunk_scores = _score_chunk(*arguments)
        else:
            chunk_scores = checkpoint(_score_chunk, *arguments, use_reentrant=False)
        scores = scores.index_copy(0, torch.from_numpy(members).to(device), chunk_scores)
    return scores


def _chunks(decisions: Sequence[Decision], rows: int) -> list[NDArray[np.intp]]:
    """The decisions of each chunk. Those among a few listed tokens all share the first."""
    is_short = np.array([is_short_list(decision.allowed) for decision in decisions])
    short = np.flatnonzero(is_short)
    wide = np.flatnonzero(~is_short)
    chunks = [short, *(wide[start : start + rows] for start in range(0, len(wide), rows))]
    return [chunk for chunk in chunks if len(chunk)]


def _score_chunk(
    head: Head, decisions: Sequence[Decision], states: Tensor, rows: Tensor, tokens: Tensor
) -> Tensor:
    _, allowed, temperatures = zip(*decisions, strict=True)
    distributions = head.distributions(states, allowed, temperatures)
    table = distributions.logprobs
    # Unlike plain indexing, index_select sums the gradients of repeats in a fixed order.
    places = rows * table.shape[1] + distributions.columns_of(tokens)
    logprobs = table.flatten().index_select(0, places)
    entropies = _Entropy.apply(table)  # type: ignore[no-untyped-call]
    by_decision = torch.stack([entropies, _uniform_kls(distributions)], 1)
    return torch.cat([logprobs[:, None], by_decision.index_select(0, rows)], 1)


def _uniform_kls(distributions: Distributions) -> Tensor:
    """KL(uniform, policy) over listed tokens. Free text, where most tokens are nonsense, has 0."""
    table = distributions.logprobs
    allowed = distributions.allowed
    if distributions.tokens is None or allowed is None:
        return table.new_zeros(len(table))
    counts = allowed.sum(-1)
    return -table.where(allowed, 0).sum(-1) / counts - counts.log()


class _Entropy(torch.autograd.Function):
    """The entropy of each row of log-probs. It saves only those, as log-softmax does anyway."""

    @staticmethod
    def forward(ctx: Any, logprobs: Tensor) -> Tensor:
        ctx.save_for_backward(logprobs)
        return -logprobs.exp().mul_(logprobs).sum(-1)

    @staticmethod
    def backward(ctx: Any, by_entropy: Tensor) -> Tensor | None:
        if not by_entropy.any():  # the loss has no entropy bonus
            return None
        (logprobs,) = ctx.saved_tensors
        return logprobs.exp().mul_(logprobs + 1).mul_(-by_entropy[:, None])  # type: ignore[no-any-return]

"""Drawing the next token of many replies at once, on the model's device."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from envhub.agents.sampling.grammar import AllowedTokens
from envhub.agents.sampling.sampler import Truncation
from envhub.integrations.transformers.forward.head import Head


class DrawRequest(NamedTuple):
    """How one token is to be drawn.

    Attributes:
        temperature: 0 is greedy.
        quantile: A uniform number in [0, 1) from the request's own generator. The token is the
            first whose cumulative probability exceeds it.
    """

    allowed: AllowedTokens | None
    temperature: float
    quantile: float
    truncation: Truncation | None = None


class DrawnToken(NamedTuple):
    """A token and its log-prob, which is not finite if the model's logits were not."""

    token: int
    logprob: float


def draw_tokens(head: Head, states: Tensor, draws: Sequence[DrawRequest]) -> list[DrawnToken]:
    """Draw a token for each row of `states`."""
    allowed, temperatures, quantiles, truncations = zip(*draws, strict=True)
    table = head.distributions(states, allowed, [t or 1.0 for t in temperatures])
    weights = table.logprobs.exp()
    for row, truncation in enumerate(truncations):
        if truncation:
            weights[row] = _truncated(weights[row], truncation)
    # Only the sums are in float64: in float32, a rare token would add nothing to them.
    cumulative = weights.cumsum(-1, dtype=torch.float64)
    points = cumulative.new_tensor(quantiles)[:, None] * cumulative[:, -1:]
    columns = torch.searchsorted(cumulative, points, right=True).clamp(max=cumulative.shape[1] - 1)
    if not all(temperatures):
        greedy = torch.tensor([t == 0 for t in temperatures], device=states.device)
        columns = table.logprobs.argmax(-1, keepdim=True).where(greedy[:, None], columns)
    logprobs = table.logprobs.gather(1, columns)[:, 0]
    return list(map(DrawnToken, table.tokens_at(columns[:, 0]).tolist(), logprobs.tolist()))


def _truncated(probabilities: Tensor, truncation: Truncation) -> Tensor:
    """The probabilities with 0 for each token that is left out. The most likely always stays."""
    kept, tokens = probabilities.topk(min(truncation.top_k or sys.maxsize, len(probabilities)))
    before = kept.cumsum(0) - kept
    is_out = (before >= truncation.top_p * kept.sum()) | (kept < truncation.min_p * kept[0])
    is_out[0] = False
    return torch.zeros_like(probabilities).scatter(0, tokens, kept.masked_fill(is_out, 0))

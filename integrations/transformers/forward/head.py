"""The LM head: from a token's last hidden state to the log-probs of the next token.

A large vocabulary makes logits the largest tensors of a pass. The sampler and the trainer therefore
apply the head themselves: a few rows at a time, and only for the tokens that a constraint allows.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import PreTrainedModel

from envhub.agents.sampling.grammar import AllowedTokens, Grammar
from envhub.integrations.transformers.forward import in_place
from envhub.integrations.transformers.forward.layers import forward_replaced, pass_layout
from envhub.integrations.transformers.inputs.patches import model_inputs

_RULED_OUT = -1e9  # finite, since 0 times -inf would put NaN into the entropy and its gradient


class Distributions(NamedTuple):
    """Next-token distributions.

    Attributes:
        logprobs: [rows, columns], in float32.
        tokens: The token of each column, in ascending order. None stands for the whole vocabulary.
        allowed: [rows, columns], false where a constraint rules the token out. None allows all.
    """

    logprobs: Tensor
    tokens: Tensor | None
    allowed: Tensor | None

    def columns_of(self, tokens: Tensor) -> Tensor:
        return tokens if self.tokens is None else torch.searchsorted(self.tokens, tokens)

    def tokens_at(self, columns: Tensor) -> Tensor:
        return columns if self.tokens is None else self.tokens[columns]


class Head:
    """The LM head of `model`, which turns *states* into next-token distributions.

    States are normally the last hidden states. If a model changes its head's output, as Gemma 2
    caps it, the head can't be applied apart from the model, and the states are the final logits.

    Args:
        adds_in_place: Whether the head's gradient accumulates as `in_place` describes.

    Attributes:
        is_here: False on a pipeline's earlier stages, whose states mean nothing.
    """

    def __init__(
        self, model: PreTrainedModel, grammar: Grammar, adds_in_place: bool = False
    ) -> None:
        self._functions = in_place if adds_in_place else nn.functional
        self.is_here = pass_layout(model).has_head
        layer = _plain_output_layer(model)  # a pass that all stages of a pipeline share
        self._layer = layer if self.is_here else None
        self._grammar = grammar

    def within(self, forward: Callable[[], Tensor], use: Callable[[Tensor], Tensor]) -> Tensor:
        """Run `forward`, a pass through the model, with `use(states)` in place of its logits.

        The states are [rows, width]. `use` runs inside the call of the head's layer, because
        sharded weights are gathered only there.
        """
        if self._layer is None:
            return use(forward())
        with forward_replaced([self._layer], lambda states: use(states[0])[None]):
            return forward()

    def skipped(self) -> AbstractContextManager[None]:
        """A context in which the model returns states in place of logits."""
        return forward_replaced([self._layer] if self._layer else [], lambda states: states)

    def distributions(
        self, states: Tensor, allowed: Sequence[AllowedTokens | None], temperatures: Sequence[float]
    ) -> Distributions:
        """Each row's distribution over its allowed tokens, at its temperature."""
        listed = _listed_tokens(allowed)
        tokens = None if listed is None else torch.from_numpy(listed).to(states.device)
        logits = self.logits(states, tokens).float()
        logits = logits / torch.tensor(temperatures, device=logits.device)[:, None]
        mask = None
        if any(allowed):
            mask = torch.from_numpy(self._mask(allowed, listed, logits.shape[1])).to(logits.device)
            logits = logits.masked_fill(~mask, _RULED_OUT)
        return Distributions(logits.log_softmax(-1), tokens, mask)

    def logits(self, states: Tensor, tokens: Tensor | None = None) -> Tensor:
        """The logits of `tokens`, by default the whole vocabulary: [rows, tokens]."""
        if self._layer is None:
            return states if tokens is None else states.index_select(1, tokens)
        weight: Tensor = self._layer.weight
        bias: Tensor | None = self._layer.bias
        if tokens is not None:
            weight = self._functions.embedding(tokens, weight)
            bias = None if bias is None else bias.index_select(0, tokens)
        logits: Tensor = self._functions.linear(states, weight, bias)
        return logits

    def _mask(
        self, allowed: Sequence[AllowedTokens | None], listed: NDArray[np.int64] | None, size: int
    ) -> NDArray[np.bool_]:
        mask = np.zeros((len(allowed), size), bool)
        for row, row_allowed in zip(mask, allowed, strict=True):
            if row_allowed is None:
                row[:] = True
            elif listed is None:
                row[:] = self._grammar.mask(row_allowed, size)
            else:
                row[listed.searchsorted(row_allowed.ids)] = True
        return mask


def is_short_list(allowed: AllowedTokens | None) -> bool:
    """Whether the allowed tokens are listed one by one, so that the others need no logits."""
    return allowed is not None and allowed.is_listed


def _listed_tokens(allowed: Sequence[AllowedTokens | None]) -> NDArray[np.int64] | None:
    """The sorted union of the allowed tokens, if every row has a short list."""
    if not all(map(is_short_list, allowed)):
        return None
    return np.array(sorted({token for row in allowed if row for token in row.ids}), np.int64)


@torch.no_grad()
def _plain_output_layer(model: PreTrainedModel) -> nn.Linear | None:
    """The output layer, if it is a linear one whose output the model returns unchanged."""
    layer = model.get_output_embeddings()
    if type(layer) is not nn.Linear:
        return None
    outputs: list[Tensor] = []
    with layer.register_forward_hook(lambda _, __, output: outputs.append(output.clone())):
        logits = model(**model_inputs(model, (3, 10)), use_cache=False).logits
    return layer if len(outputs) == 1 and torch.equal(outputs[0].float(), logits.float()) else None

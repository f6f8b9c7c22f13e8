"""A request's constraint, applied to its logits inside the engine."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from transformers import AutoTokenizer

from envhub.agents.records.model_calls import Constraint
from envhub.agents.sampling.grammar import Grammar
from envhub.integrations.transformers.inputs.renderer import Renderer
from envhub.integrations.vllm.settings import CONSTRAINT

Mask = Callable[[Sequence[int], Tensor], Tensor]
"""From the tokens that the engine has drawn, and the next logits, to these masked in place."""


def read_constraint(parameters: Any) -> tuple[Constraint, list[int], tuple[int, ...]] | None:
    """With the reply's tokens that are already in the prompt, and the tokens that end a reply,
    the template's own first.

    It runs before a request is admitted too, since an error inside the engine would end it.
    """
    if (text := (parameters.extra_args or {}).get(CONSTRAINT)) is None:
        return None
    try:
        choices, max_tokens, banned, start, stop_ids = json.loads(text)
        constraint = Constraint(tuple(map(str, choices)), int(max_tokens), str(banned))
        end, *others = map(int, stop_ids)
        return constraint, [*map(int, start)], (end, *others)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{CONSTRAINT} is malformed: {error}") from error


def mask_for(parameters: Any, vllm_config: Any) -> Mask | None:
    if (found := read_constraint(parameters)) is None:
        return None
    constraint, start, stop_ids = found
    model = vllm_config.model_config
    grammar = _grammar(model.tokenizer, model.tokenizer_revision, stop_ids)
    for length in range(len(start)):  # a grammar expects to be asked about a reply from its start
        grammar.allowed(constraint, start[:length])

    def mask(drawn: Sequence[int], logits: Tensor) -> Tensor:
        allowed = grammar.allowed(constraint, [*start, *drawn])
        if not allowed.ids and not allowed.free:  # a step that was scheduled past the reply's end
            return logits
        keep = torch.from_numpy(grammar.mask(allowed, len(logits))).to(logits.device)
        return logits.masked_fill_(~keep, -torch.inf)

    return mask


@lru_cache(maxsize=4)
def _grammar(tokenizer: str, revision: str | None, stop_ids: tuple[int, ...]) -> Grammar:
    loaded = AutoTokenizer.from_pretrained(tokenizer, revision=revision, trust_remote_code=False)
    return Grammar(Renderer(loaded, stop_ids, end_of_turn=stop_ids[0]))

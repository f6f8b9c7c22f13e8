"""A request's constraint, applied to its logits inside the engine."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from transformers import AutoTokenizer

from envhub.agents import Constraint
from envhub.errors import ConfigError
from envhub.integrations.transformers.templates.guided_grammar import GuidedGrammar
from envhub.integrations.transformers.templates.vocabulary import TokenizerVocabulary
from envhub.integrations.vllm.settings import CONSTRAINT, ConstraintArgs
from envhub.validation import parse

Mask = Callable[[Sequence[int], Tensor], Tensor]
"""Takes the tokens that the engine has drawn and the next logits, and masks the logits in place."""


def read_constraint(parameters: Any) -> tuple[Constraint, list[int], tuple[int, ...]] | None:
    """The constraint, forced ids and stop ids in a request's `SamplingParams`, if it has any.

    vLLM also calls this before it admits a request, since an error inside the engine is fatal.
    """
    text = (parameters.extra_args or {}).get(CONSTRAINT)
    if text is None:
        return None
    try:
        fields = json.loads(text)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{CONSTRAINT} is not JSON: {error}") from error
    args = parse(ConstraintArgs, fields, CONSTRAINT, error=ConfigError)
    constraint = Constraint(args.choices, args.max_tokens, args.banned, args.grammars)
    return constraint, args.forced_ids, args.stop_ids


def mask_for(parameters: Any, vllm_config: Any) -> Mask | None:
    """The `Mask` of a request, or None if it has no constraint."""
    found = read_constraint(parameters)
    if found is None:
        return None
    constraint, forced, stop_ids = found
    model = vllm_config.model_config
    grammar = _grammar(model.tokenizer, model.tokenizer_revision, stop_ids)
    for length in range(len(forced)):  # a grammar expects to be asked about a reply from its start
        grammar.allowed(constraint, forced[:length])

    def mask(drawn: Sequence[int], logits: Tensor) -> Tensor:
        allowed = grammar.allowed(constraint, [*forced, *drawn])
        if allowed.is_listed and not allowed.ids:  # a step that was scheduled past the reply's end
            return logits
        keep = torch.from_numpy(grammar.mask(allowed, len(logits))).to(logits.device)
        return logits.masked_fill_(~keep, -torch.inf)

    return mask


@lru_cache(maxsize=4)
def _grammar(tokenizer: str, revision: str | None, stop_ids: tuple[int, ...]) -> GuidedGrammar:
    loaded = AutoTokenizer.from_pretrained(tokenizer, revision=revision, trust_remote_code=False)
    return GuidedGrammar(TokenizerVocabulary(loaded, stop_ids[0], stop_ids))

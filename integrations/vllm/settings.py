"""The settings with which vLLM samples from exactly the trainer's distribution."""

import json
import os
from typing import Annotated, Any, NamedTuple

from annotated_types import MinLen

from envhub.agents import Request
from envhub.errors import ConfigError
from envhub.integrations.transformers import Policy
from envhub.integrations.transformers.sampling.generation import Generation
from envhub.integrations.vllm.internals import has_v1_model_runner

CONSTRAINT = "envhub_constraint"
NO_VIDEO = {"video": 0}  # or vLLM sets memory aside for the largest video that the model takes
# Without a size, vLLM's cache would take nearly all of the machine's memory.
CPU_DEFAULTS: dict[str, Any] = {"enforce_eager": True, "kv_cache_memory_bytes": 2**30}
_LOWEST_TEMPERATURE = 0.01  # vLLM raises any between this and 0 to this


class ConstraintArgs(NamedTuple):
    """What a request's extra argument `CONSTRAINT` holds, as a JSON array."""

    choices: tuple[str, ...]
    max_tokens: int
    banned: str
    forced_ids: list[int]  # the reply's first tokens, which are already in the prompt
    stop_ids: Annotated[tuple[int, ...], MinLen(1)]  # the chat template's own comes first
    grammars: tuple[str, ...] = ()


def engine_settings() -> dict[str, Any]:
    """The `EngineArgs` that training needs.

    It also sets vLLM's environment variables, so call it before vLLM is imported.
    """
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    processor = "logits_processor_v2:ConstraintProcessorV2"
    if has_v1_model_runner():
        os.environ["VLLM_USE_V2_MODEL_RUNNER"] = "0"
        processor = "logits_processor_v1:ConstraintProcessorV1"
    return {
        "logprobs_mode": "processed_logprobs",  # after the constraint and the temperature
        "generation_config": "vllm",  # and not a model's own top-k or repetition penalty
        "enable_prefix_caching": True,
        "logits_processors": [f"{__package__}.engine.{processor}"],
        "worker_extension_cls": f"{__package__}.engine.worker.WeightLoader",
    }


def sampling_settings(
    request: Request, generation: Generation, policy: Policy
) -> tuple[dict[str, Any], dict[str, str]]:
    """The `SamplingParams` with which vLLM finishes `generation`, and their `extra_args`."""
    if 0 < request.temperature < _LOWEST_TEMPERATURE:
        raise ConfigError(f"vLLM needs a temperature of 0, or at least {_LOWEST_TEMPERATURE}")
    if request.truncation:
        raise ConfigError("vLLM samples for training, which takes no top_p, top_k or min_p")
    end = policy.renderer.end_of_turn
    stop_ids = (end, *sorted(policy.renderer.stop_ids - {end}))
    extra = {}
    if constraint := generation.constraint:
        args = ConstraintArgs(
            constraint.choices,
            constraint.max_tokens,
            constraint.banned,
            generation.ids,
            stop_ids,
            constraint.grammars,
        )
        extra[CONSTRAINT] = json.dumps(args)
    parameters = {
        "max_tokens": generation.tokens_left,
        "temperature": request.temperature,
        "seed": request.seed % 2**63,
        "logprobs": 0,
        "stop_token_ids": list(stop_ids),
        "ignore_eos": True,
    }
    return parameters, extra


def sampled_logprobs(output: Any) -> list[float]:
    """The log-prob of each token of a `CompletionOutput`."""
    pairs = zip(output.token_ids, output.logprobs, strict=True)
    return [candidates[token].logprob for token, candidates in pairs]

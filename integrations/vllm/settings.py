"""What makes vLLM sample from exactly the distribution that the trainer computes."""

import json
import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from envhub.agents.sampling.sampler import Request
from envhub.errors import ConfigError, ModelError
from envhub.images import Image
from envhub.integrations.transformers.model.policy import Policy
from envhub.integrations.transformers.sampling.generation import Generation

CONSTRAINT = "envhub_constraint"
_LOWEST_TEMPERATURE = 0.01  # vLLM raises any between this and 0 to this


def engine_settings() -> dict[str, Any]:
    """Also sets the environment variables that go with them, so call it before vLLM is imported."""
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    processor = "slot_processor:SlotProcessor"
    if _has_first_model_runner():
        os.environ["VLLM_USE_V2_MODEL_RUNNER"] = "0"
        processor = "row_processor:RowProcessor"
    return {
        "logprobs_mode": "processed_logprobs",  # after the constraint and the temperature
        "generation_config": "vllm",  # and not a model's own top-k or repetition penalty
        "enable_prefix_caching": True,
        "logits_processors": [f"{__package__}.{processor}"],
        "worker_extension_cls": f"{__package__}.worker.WeightLoader",
    }


def sampling_settings(
    request: Request, generation: Generation, policy: Policy
) -> tuple[dict[str, Any], dict[str, str]]:
    """The parameters with which vLLM finishes `generation`, and its extra arguments."""
    if 0 < request.temperature < _LOWEST_TEMPERATURE:
        raise ConfigError(f"vLLM needs a temperature of 0, or at least {_LOWEST_TEMPERATURE}")
    end = policy.renderer.end_of_turn
    stop_ids = [end, *sorted(policy.renderer.stop_ids - {end})]
    extra = {}
    if constraint := request.constraint:
        parts = [
            constraint.choices,
            constraint.max_tokens,
            constraint.banned,
            generation.ids,
            stop_ids,
        ]
        extra[CONSTRAINT] = json.dumps(parts)
    parameters = {
        "max_tokens": generation.tokens_left,
        "temperature": request.temperature,
        "seed": request.seed % 2**63,
        "logprobs": 0,
        "stop_token_ids": stop_ids,
        "ignore_eos": True,
    }
    return parameters, extra


def picture_prompt(ids: list[int], images: Sequence[Image], settings: Any) -> dict[str, Any]:
    """`ids` has one placeholder for each picture, which vLLM expands itself."""
    data = {"image": [image.open() for image in images]}
    names = {"image": [image.digest for image in images]}
    pictures = {"multi_modal_data": data, "multi_modal_uuids": names}
    return {"prompt_token_ids": ids, "mm_processor_kwargs": settings} | pictures


def check_expansion(found: Sequence[int], expected: Sequence[int]) -> None:
    if [*found] != [*expected]:
        raise ModelError(
            f"vLLM made {len(found)} tokens of a prompt with pictures, which differ from the "
            f"trainer's {len(expected)}: both need the same settings of the image processor"
        )


def _has_first_model_runner() -> bool:
    """CPU builds have only this one, and the official build only the second."""
    spec = find_spec("vllm")
    folders = (spec and spec.submodule_search_locations) or ()
    return any(Path(folder, "v1", "sample", "logits_processor").is_dir() for folder in folders)

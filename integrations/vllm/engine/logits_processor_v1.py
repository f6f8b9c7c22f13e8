"""Constraints as a logits processor of vLLM's V1 model runner, which CPU builds use."""

from typing import Any

from vllm.v1.sample.logits_processor import AdapterLogitsProcessor

from envhub.integrations.vllm.engine.masking import Mask, mask_for, read_constraint


class ConstraintProcessorV1(AdapterLogitsProcessor):  # type: ignore[misc]
    """Gives each constrained request a `Mask`, which vLLM calls on that request's row."""

    def __init__(self, vllm_config: Any, *args: Any) -> None:
        super().__init__(vllm_config, *args)
        self._config = vllm_config

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        read_constraint(sampling_params)

    def is_argmax_invariant(self) -> bool:
        return False

    def new_req_logits_processor(self, params: Any) -> Mask | None:
        return mask_for(params, self._config)

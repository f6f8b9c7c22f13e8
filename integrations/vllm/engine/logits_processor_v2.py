"""Constraints as a logits processor of vLLM's V2 model runner, which GPUs use."""

from typing import Any

from torch import Tensor
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsProcessor

from envhub.integrations.vllm.engine.masking import Mask, mask_for, read_constraint


class ConstraintProcessorV2(LogitsProcessor):  # type: ignore[misc]
    """Keeps a `Mask` for each request slot. A new request may take over a finished one's slot."""

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        self._config = vllm_config
        self._states = req_states
        self._masks: dict[int, Mask | None] = {}

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        read_constraint(sampling_params)

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self._masks[req_idx] = mask_for(sampling_params, self._config)
        return self._masks[req_idx] is not None

    def apply(self, logits: Tensor, ctx: Any) -> Tensor:
        if not any(map(self._masks.get, ctx.idx_mapping_np.tolist())):
            return logits  # without waiting for the device
        slots = ctx.expanded_idx_mapping.tolist()
        positions = ctx.pos.tolist()
        for row, (slot, position) in enumerate(zip(slots, positions, strict=True)):
            if mask := self._masks.get(slot):
                start = int(self._states.prompt_len.np[slot])
                drawn = self._states.all_token_ids.gpu[slot, start : position + 1].tolist()
                mask(drawn, logits[row])
        return logits

"""DeepSpeed's engine as a learner, and its sharded state as whole tensors by name.

This is the only module that imports DeepSpeed. Its two uses of private parts are marked below.
pyproject.toml bounds the version for them, and tests/scale/test_internals.py checks them.
"""

import copy
import io
import logging
import math
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from typing import Any

import deepspeed
import torch
from deepspeed import utils as ds_utils
from torch import Tensor, nn
from torch.optim import Optimizer
from transformers import PreTrainedModel

from envhub.integrations.transformers.forward.recurrence import mixers_of
from envhub.lightning_modules.models.model_set import ModelSet
from envhub.lightning_modules.packing.packer import FILLER
from envhub.lightning_modules.strategies.sharded import ShardedLearner, cpu_copy, is_elementwise
from envhub.lightning_modules.update.learner import Pass

_BUCKET = 200_000_000  # elements in one collective call
_KEPT_WHOLE = 100_000  # elements, below which stage 3 never releases a weight


class _Root(nn.Module):
    """All of a run's models as one module. Each call of it is one pack's forward pass."""

    def __init__(self, models: ModelSet) -> None:
        super().__init__()
        self.models = nn.ModuleList(models.modules())

    def forward(self, work: Callable[[], Any]) -> Any:
        return work()


def _gather_mixers_whole(root: _Root) -> None:
    """Have stage 3 gather all weights of a recurrent layer's mixer at once.

    A mixer reads its convolution's weight without calling it. It also calls its other parts once
    for each run of a tree, and so not equally often on every rank.
    """
    models = (module for module in root.modules() if isinstance(module, PreTrainedModel))
    mixers = {mixer for model in models for mixer in mixers_of(model)}
    for mixer in mixers:
        mixer.register_forward_pre_hook(_show_input, with_kwargs=True)
    if mixers:
        ds_utils.set_z3_leaf_modules(root, list({type(mixer) for mixer in mixers}))


def _show_input(
    mixer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A mixer's arguments, such that DeepSpeed can tell when its backward pass has ended.

    It waits for the gradient of a positional argument, or else reduces the gradients too early.
    """
    hidden, *others = args or [kwargs.pop("hidden_states")]
    if not hidden.requires_grad and any(weight.requires_grad for weight in mixer.parameters()):
        hidden = hidden.detach().requires_grad_()
    return (hidden, *others), kwargs


class ZeroLearner(ShardedLearner):
    """A learner that hands the models and the optimizer to DeepSpeed.

    All ranks must make the same passes and steps.
    """

    def __init__(
        self,
        models: ModelSet,
        optimizer: Optimizer,
        max_grad_norm: float | None,
        stage: int,
        offload: bool,
        dtype: torch.dtype,
    ) -> None:
        self._models = models
        self._stage = stage
        self._weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        self._groups = optimizer.state_dict()["param_groups"]
        root = _Root(models)
        if stage == 3:
            models.policy.expect_sharding(_gathered)
            _gather_mixers_whole(root)
        bucket = min(_BUCKET, sum(weight.numel() for weight in self._weights))
        config: dict[str, Any] = {
            "train_micro_batch_size_per_gpu": 1,
            "managed_gradient_accumulation": False,  # a step follows any number of passes
            "gradient_clipping": max_grad_norm or 0.0,
            "bf16": {"enabled": dtype == torch.bfloat16, "check_grad_overflow": True},
            "communication_data_type": "fp32",  # or gradients would be summed in bfloat16
            "data_types": {"grad_accum_dtype": "fp32"},
            "zero_allow_untested_optimizer": True,
            "zero_force_ds_cpu_optimizer": False,
            "zero_optimization": {
                "stage": stage,
                "overlap_comm": False,
                "reduce_bucket_size": bucket,
                "allgather_bucket_size": _BUCKET,
                "stage3_param_persistence_threshold": _KEPT_WHOLE,
                "offload_optimizer": {"device": "cpu" if offload else "none"},
            },
        }
        deepspeed.logger.setLevel(logging.ERROR)
        # Private, as there is no setting: on a CPU, it would spend a minute compiling an operator
        # that only inference uses.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        with redirect_stdout(io.StringIO()):  # it prints its memory use, whatever the log level
            self._engine = deepspeed.initialize(model=root, optimizer=optimizer, config=config)[0]
        models.run_pass = self._engine
        super().__init__(optimizer, max_grad_norm, models.policy.ranks, self._backward)

    def _backward(self, loss: Tensor) -> None:
        # DeepSpeed averages over the ranks, and skips a step only if the gradient is not finite.
        self._engine.backward(loss * torch.where(loss.isfinite(), self.ranks.count, math.nan))

    def step(self, loss_is_finite: bool) -> float:
        with torch.autocast(self._engine.device.type, enabled=False):
            self._engine.step()
        # vLLM leaves this thread on a CUDA stream of its own, for which the next gather won't wait.
        torch.get_device_module(self._engine.device).synchronize()
        if not self._engine.was_step_applied():
            return math.inf
        return float(self._engine.get_global_grad_norm())

    def _whole(self, tensor: Tensor) -> Tensor:
        if tensor.requires_grad:
            return ds_utils.safe_get_full_fp32_param(tensor)  # type: ignore[no-any-return]
        return (
            _gathered(tensor) if self._stage == 3 and isinstance(tensor, nn.Parameter) else tensor
        )

    def state_to_save(self) -> dict[str, Any]:
        self._link_state()
        flat_state: dict[str, Any] = next(iter(self.optimizer.state.values()), {})
        counters = {key: value for key, value in flat_state.items() if not is_elementwise(value)}
        state: dict[int, dict[str, Any]] = {}
        for number, weight in enumerate(self._weights if flat_state else ()):
            if self._saves(number):
                state[number] = copy.deepcopy(counters)
            for key in sorted(flat_state.keys() - counters.keys()):
                whole = ds_utils.safe_get_full_optimizer_state(weight, key)
                if self._saves(number):
                    state[number][key] = cpu_copy(whole)
        return {"state": state, "param_groups": self._groups}

    def restore(self, module: nn.Module, checkpoint: Mapping[str, Any]) -> None:
        weights = checkpoint["state_dict"]  # for the master weights
        state = checkpoint["optimizer_states"][0]["state"]
        if state:
            self._allocate_state()
        names = {weight: name for name, weight in module.named_parameters()}
        if self._stage < 3:
            set_weight = ds_utils.safe_set_full_fp32_param
            set_state = ds_utils.safe_set_full_optimizer_state
        else:  # whose setters of whole tensors fail unless the ranks divide them evenly
            set_weight = ds_utils.safe_set_local_fp32_param
            set_state = ds_utils.safe_set_local_optimizer_state
        for number, weight in enumerate(self._weights):
            set_weight(weight, self._shard_if_stage_3(weights[names[weight]]))
            for key, value in state.get(number, {}).items():
                if is_elementwise(value):
                    set_state(weight, self._shard_if_stage_3(value), key)
        first_state: dict[str, Any] = next(iter(state.values()), {})
        counters = {key: value for key, value in first_state.items() if not is_elementwise(value)}
        for flat_state in self.optimizer.state.values():
            for key, value in counters.items():
                old = flat_state.get(key)
                flat_state[key] = old.copy_(value) if isinstance(old, Tensor) else value

    def _allocate_state(self) -> None:
        """Take a step that changes no weight, since an optimizer has no state before its first."""
        for group in self.optimizer.param_groups:
            group["lr"] = 0.0  # each iteration sets its own
        self.accumulate(lambda: [Pass(1, lambda: torch.stack(self._models.score(FILLER)).sum())])
        self.step(loss_is_finite=True)
        self._link_state()

    def _link_state(self) -> None:
        """Let the `safe_get_` and `safe_set_` functions reach every parameter group's state."""
        # Private. Stages 1 and 2 link in their first step, before the critic's group has any state.
        if self._stage < 3:
            self._engine.optimizer._relink_hp_params_optimizer_state()

    def _shard_if_stage_3(self, whole: Tensor) -> Tensor:
        if self._stage < 3:
            return whole
        size = math.ceil(whole.numel() / self.ranks.count)
        shard = whole.flatten()[self.ranks.index * size :][:size]
        return nn.functional.pad(shard, (0, size - len(shard)))


def _gathered(weight: Tensor) -> Tensor:
    with deepspeed.zero.GatheredParameters([weight]):
        return weight.detach().clone()

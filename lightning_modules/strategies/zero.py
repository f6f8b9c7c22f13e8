"""DeepSpeed's engine as a learner, and its sharded state as whole tensors by name."""

import copy
import io
import logging
import math
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext, redirect_stdout
from typing import Any

import deepspeed
import torch
from deepspeed import utils as fragments
from torch import Tensor, nn
from torch.optim import Optimizer

from envhub.lightning_modules.models.model_set import ModelSet
from envhub.lightning_modules.packing.packer import FILLER
from envhub.lightning_modules.update.learner import Learner

_BUCKET = 200_000_000  # numbers that are exchanged at once


class _Root(nn.Module):
    """All of a run's models. One call of it is one pack's forward pass."""

    def __init__(self, networks: ModelSet) -> None:
        super().__init__()
        self.models = nn.ModuleList(networks.modules())

    def forward(self, work: Callable[[], Any]) -> Any:
        return work()


class ZeroLearner(Learner):
    """Takes over the networks and the optimiser. All ranks make the same passes and steps."""

    def __init__(
        self,
        networks: ModelSet,
        optimizer: Optimizer,
        max_grad_norm: float | None,
        stage: int,
        offload: bool,
        dtype: torch.dtype,
    ) -> None:
        self._networks = networks
        self._stage = stage
        self._weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        self._groups = optimizer.state_dict()["param_groups"]
        root = _Root(networks)
        if stage == 3:
            networks.policy.expect_sharding(deepspeed.zero.GatheredParameters)
        bucket = min(_BUCKET, sum(weight.numel() for weight in self._weights))
        config: dict[str, Any] = {
            "train_micro_batch_size_per_gpu": 1,
            "managed_gradient_accumulation": False,  # a step follows any number of passes
            "gradient_clipping": max_grad_norm or 0.0,
            "bf16": {"enabled": dtype == torch.bfloat16, "check_grad_overflow": True},
            "data_types": {"grad_accum_dtype": "fp32"},
            "zero_allow_untested_optimizer": True,
            "zero_force_ds_cpu_optimizer": False,
            "zero_optimization": {
                "stage": stage,
                "overlap_comm": False,
                "reduce_bucket_size": bucket,
                "allgather_bucket_size": _BUCKET,
                "offload_optimizer": {"device": "cpu" if offload else "none"},
            },
        }
        deepspeed.logger.setLevel(logging.ERROR)
        # On a CPU it would spend a minute compiling an operator that only inference uses.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        with redirect_stdout(io.StringIO()):  # it prints its memory use, whatever the log level
            self._engine = deepspeed.initialize(model=root, optimizer=optimizer, config=config)[0]
        networks.run_pass = self._engine
        super().__init__(optimizer, max_grad_norm, networks.policy.ranks, self._engine.backward)

    def backward(self, loss: Tensor) -> None:
        """DeepSpeed averages over ranks, and skips a step only if the gradient is not finite."""
        super().backward(loss * torch.where(loss.isfinite(), self._ranks.count, math.nan))

    def step(self, loss_is_finite: bool) -> float:
        with torch.autocast(self._engine.device.type, enabled=False):
            self._engine.step()
        return (
            float(self._engine.get_global_grad_norm())
            if self._engine.was_step_applied()
            else math.inf
        )

    def weights_to_save(self, module: nn.Module, unsaved: Collection[str]) -> dict[str, Tensor]:
        """This rank's share of the state dict, with the master weights of all that is trained."""
        trained = set(self._weights)
        share = dict[str, Tensor]()
        names: dict[Tensor, list[str]] = {}
        for name, tensor in module.state_dict(keep_vars=True).items():
            if name not in unsaved:
                names.setdefault(tensor, []).append(name)
        for number, tensor in enumerate(names):
            if tensor in trained:
                kept = self._keep(number, fragments.safe_get_full_fp32_param(tensor))
            else:
                sharded = self._stage == 3 and isinstance(tensor, nn.Parameter)
                with deepspeed.zero.GatheredParameters([tensor]) if sharded else nullcontext():
                    kept = self._keep(number, tensor)
            share |= {} if kept is None else dict.fromkeys(names[tensor], kept)
        return share

    def state_to_save(self) -> dict[str, Any]:
        """This rank's share of the state dict that the optimiser would have without DeepSpeed."""
        self._link_state()
        flat: dict[str, Any] = next(iter(self._optimizer.state.values()), {})
        state = {}
        counters = {key: value for key, value in flat.items() if not _is_per_weight(value)}
        for number, weight in enumerate(self._weights if flat else ()):
            kept = {
                key: self._keep(number, fragments.safe_get_full_optimizer_state(weight, key))
                for key in sorted(flat.keys() - counters.keys())
            }
            if number % self._ranks.count == self._ranks.index:
                state[number] = kept | copy.deepcopy(counters)
        return {"state": state, "param_groups": self._groups}

    def restore(
        self, module: nn.Module, weights: Mapping[str, Tensor], state: Mapping[int, Any]
    ) -> None:
        """Set the master weights and the optimiser's state. The model has its weights already."""
        if state:
            self._allocate_state()
        names = {weight: name for name, weight in module.named_parameters()}
        for number, weight in enumerate(self._weights):
            self._set(weight, weights[names[weight]], None)
            for key, value in state.get(number, {}).items():
                if _is_per_weight(value):
                    self._set(weight, value, key)
        for key, value in next(iter(state.values()), {}).items():
            for flat in self._optimizer.state.values() if not _is_per_weight(value) else ():
                own = flat.get(key)
                flat[key] = own.copy_(value) if isinstance(own, Tensor) else value

    def _allocate_state(self) -> None:
        """An optimiser does so in its first step. This one changes no weight."""
        for group in self._optimizer.param_groups:
            group["lr"] = 0.0  # each iteration sets its own
        self.backward(torch.stack(self._networks.score(FILLER)).sum())
        self.step(loss_is_finite=True)
        self._link_state()

    def _link_state(self) -> None:
        """Stages 1 and 2 do so in their first step, but before the critic's group has any state."""
        if self._stage < 3:
            self._engine.optimizer._relink_hp_params_optimizer_state()

    def _set(self, weight: Tensor, whole: Tensor, key: str | None) -> None:
        if self._stage < 3:
            setters = fragments.safe_set_full_fp32_param, fragments.safe_set_full_optimizer_state
        else:  # whose setters of whole tensors fail unless the ranks divide them evenly
            setters = fragments.safe_set_local_fp32_param, fragments.safe_set_local_optimizer_state
            size = -(-whole.numel() // self._ranks.count)
            part = whole.flatten()[self._ranks.index * size :][:size]
            whole = nn.functional.pad(part, (0, size - len(part)))
        if key is None:
            setters[0](weight, whole)
        else:
            setters[1](weight, whole, key)

    def _keep(self, number: int, whole: Tensor) -> Tensor | None:
        is_own = number % self._ranks.count == self._ranks.index
        return whole.detach().to("cpu", copy=True) if is_own else None


def _is_per_weight(value: object) -> bool:
    return isinstance(value, Tensor) and value.dim() > 0

"""Spreading a run's models over the mesh, one layer at a time.

Only the first rank has read the weights, into its CPU's memory. So no device ever holds more than
its shards and one whole layer, or the embeddings.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from transformers import PreTrainedModel

from envhub.integrations.transformers.forward.layers import PassLayout, decoder_layers
from envhub.lightning_modules.models.model_set import ModelSet
from envhub.lightning_modules.strategies.fsdp.context_parallel import split_nodes
from envhub.lightning_modules.strategies.fsdp.mesh import Mesh
from envhub.lightning_modules.strategies.fsdp.pipeline_parallel import Pipeline, stages_of
from envhub.lightning_modules.strategies.fsdp.shards import Placement, Shards
from envhub.lightning_modules.strategies.fsdp.tensor_parallel import gradient_kind, split_layer


class ShardedModels:
    """Shards `models` in place. All ranks make it together.

    Args:
        dtype: The precision in which weights are gathered. Trained models keep float32 shards.

    Attributes:
        pipeline: This rank's stage, if there are several.
    """

    def __init__(self, models: ModelSet, mesh: Mesh, dtype: torch.dtype) -> None:
        self._mesh = mesh
        self._dtype = dtype
        self.shards = Shards(mesh)
        self.pipeline = Pipeline(mesh, dtype) if mesh.degrees.pipeline_parallel > 1 else None
        for module in nn.ModuleList(models.modules()).modules():
            for name, buffer in [*module.named_buffers(recurse=False, remove_duplicate=False)]:
                setattr(module, name, self._from_first_rank(buffer, buffer.dtype))
        models.policy.expect_sharding(self.shards.whole)
        self._shard_model(models.policy.model, is_trained=True)
        if models.critic:
            if models.critic.body is not None:
                self._shard_model(models.critic.body, is_trained=True)
            self._shard_value_head(models.critic.head)
        for frozen in models.frozen:
            self._shard_model(frozen.model, is_trained=False)

    def _shard_model(self, model: PreTrainedModel, is_trained: bool) -> None:
        mesh = self._mesh
        degrees = mesh.degrees
        stored_dtype = torch.float32 if is_trained else self._dtype
        placements = _place(stages_of(model, degrees.pipeline_parallel))
        by_name = {name: placements[weight] for name, weight in model.named_parameters()}
        in_layers = set(decoder_layers(model).modules())
        self._fetch((m for m in model.modules() if m not in in_layers), placements, stored_dtype)
        for layer in decoder_layers(model):
            own = {name: placements[weight] for name, weight in layer.named_parameters()}
            self._fetch(layer.modules(), placements, stored_dtype)
            if all(mesh.stage in placement.stages for placement in own.values()):
                self._shard_layer(layer, own)
        self._fully_shard(model, by_name, mesh.ends, self._dtype)

        if degrees.context_parallel > 1:
            split_nodes(model, mesh.context)
        if self.pipeline:
            self.pipeline.connect(model, is_trained)
        head_shares = degrees.context_parallel * degrees.tensor_parallel
        has_head = not self.pipeline or self.pipeline.is_last
        model.pass_layout = PassLayout(self._dtype, head_shares, has_head)  # type: ignore[assignment]

    def _shard_layer(self, layer: nn.Module, placements: dict[str, Placement]) -> None:
        if self._mesh.degrees.tensor_parallel > 1:
            split_layer(layer, self._mesh.layers["tensor"])
        for name, weight in layer.named_parameters():
            placements[name].kind = gradient_kind(name, weight)
        self._fully_shard(layer, placements, self._mesh.layers["replicas", "shard"], self._dtype)

    def _shard_value_head(self, head: nn.Module) -> None:
        placements = _place({head: self._mesh.degrees.pipeline_parallel - 1})
        by_name = {name: placements[weight] for name, weight in head.named_parameters()}
        self._fetch([head], placements, torch.float32)
        self._fully_shard(head, by_name, self._mesh.ends, torch.float32)
        if self.pipeline and not self.pipeline.is_last:
            self.pipeline.skip_head(head)

    def _fully_shard(
        self, module: Any, placements: dict[str, Placement], mesh: DeviceMesh, dtype: torch.dtype
    ) -> None:
        """Make one unit of this stage's weights in `module` that are in no unit yet."""
        stage = self._mesh.stage
        elsewhere = {
            w for name, w in module.named_parameters() if stage not in placements[name].stages
        }
        precision = MixedPrecisionPolicy(dtype, torch.float32, cast_forward_inputs=False)
        fully_shard(module, mesh=mesh, mp_policy=precision, ignored_params=elsewhere)
        # FSDP would average the ranks' gradients, but each rank has a part of one loss.
        module.set_gradient_divide_factor(1.0)
        module.set_force_sum_reduction_for_comms(True)
        module.register_forward_hook(_release_without_gradient)
        self.shards.modules.append(module)
        self.shards.placements |= {w: placements[name] for name, w in module.named_parameters()}

    def _fetch(
        self, modules: Iterable[nn.Module], placements: dict[Tensor, Placement], dtype: torch.dtype
    ) -> None:
        """Put the first rank's weights of these modules on the devices of their stages."""

        @cache  # tied weights stay tied
        def fetched(weight: Tensor) -> nn.Parameter:
            is_here = self._mesh.stage in placements.pop(weight).stages
            whole = self._from_first_rank(weight, dtype)
            return nn.Parameter(whole if is_here else whole.new_empty(0), weight.requires_grad)

        for module in modules:
            for name, weight in [*module.named_parameters(recurse=False)]:
                setattr(module, name, fetched(weight))

    def _from_first_rank(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        copy = torch.empty(tensor.shape, dtype=dtype, device=self._mesh.device)
        if dist.get_rank() == 0:
            copy.copy_(tensor.detach())
        dist.broadcast(copy, 0)
        return copy


def _place(stages: dict[nn.Module, int]) -> dict[Tensor, Placement]:
    placements = dict[Tensor, Placement]()
    for module, stage in stages.items():
        for weight in module.parameters():
            placements.setdefault(weight, Placement(weight.shape)).stages.append(stage)
    return placements


def _release_without_gradient(module: Any, inputs: object, output: object) -> None:
    """FSDP keeps a model's outermost unit gathered for a backward pass, even if none will come."""
    if not torch.is_grad_enabled():
        module.reshard()

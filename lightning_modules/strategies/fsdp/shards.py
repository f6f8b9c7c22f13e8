"""A run's weights as shards: where each one lives, and the way between it and the whole tensor."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor, distribute_tensor

from envhub.lightning_modules.strategies.fsdp.mesh import Mesh
from envhub.lightning_modules.strategies.fsdp.tensor_parallel import GradientKind


@dataclass
class Placement:
    """Where a weight lives. On other stages, an empty tensor keeps its name and its place.

    Attributes:
        shape: The whole weight's.
        stages: The pipeline stages that hold it. Tied embeddings are on the first and the last.
        kind: For a weight of a decoder layer, what a tensor rank has of its gradient.
    """

    shape: torch.Size
    stages: list[int] = field(default_factory=list)
    kind: GradientKind | None = None


@dataclass
class Shards:
    """The sharded weights of a run's models, and the FSDP modules that hold them."""

    mesh: Mesh
    placements: dict[Tensor, Placement] = field(default_factory=dict)
    modules: list[FSDPModule] = field(default_factory=list)

    def whole(self, weight: Tensor, part: Tensor | None = None) -> Tensor:
        """A whole copy of `weight`, or of a tensor that is sharded like it and has this `part`.

        All ranks call it together.
        """
        placement = self.placements[weight]
        if isinstance(weight, DTensor):
            sharded = _sharded_like(weight, local(weight) if part is None else part)
            whole = sharded.full_tensor().clone(memory_format=torch.contiguous_format)
        else:
            whole = (weight if part is None else part).new_empty(placement.shape)
        dist.broadcast(whole, group=self.mesh.pipeline, group_src=placement.stages[0])
        return whole

    def part(self, weight: Tensor, whole: Tensor) -> Tensor:
        """This rank's part of `whole`, if that is sharded like `weight`."""
        if not isinstance(weight, DTensor):
            return whole.new_empty(0, device=weight.device)
        on_device = whole.to(weight.device)
        sharded = distribute_tensor(
            on_device, weight.device_mesh, weight.placements, src_data_rank=None
        )
        return sharded.to_local().clone()

    @torch.no_grad()
    def load(self, module: nn.Module, tensors: Mapping[str, Tensor], names: Iterable[str]) -> None:
        """Set the weights and buffers with these `names` from their whole `tensors`."""
        own = module.state_dict(keep_vars=True)
        for name in names:
            target = own[name]
            is_weight = target in self.placements
            local(target).copy_(self.part(target, tensors[name]) if is_weight else tensors[name])

    def release(self) -> None:
        """Drop any weights that are still gathered. A later pass would use them, stale or not."""
        for module in self.modules:
            module.reshard()


def local(tensor: Tensor) -> Tensor:
    """The memory that this rank holds of a tensor, with no gradient."""
    plain = tensor.detach()
    return plain.to_local() if isinstance(plain, DTensor) else plain


def _sharded_like(weight: DTensor, part: Tensor) -> DTensor:
    layout = weight.device_mesh, weight.placements
    return DTensor.from_local(part, *layout, shape=weight.shape, stride=weight.stride())

"""The device mesh: which ranks work together, and on what."""

from datetime import timedelta
from functools import cache

import torch
from torch import Tensor
from torch import distributed as dist
from torch.distributed import ProcessGroup
from torch.distributed.device_mesh import DeviceMesh

from envhub.lightning_modules.strategies.fsdp.degrees import Degrees


class Mesh:
    """The ranks as a grid with the axes pipeline, replicas, data, context and tensor.

    Neighbors on the later axes exchange the most, so they are neighbors on a machine too.

    Attributes:
        stage: This rank's place in its pipeline.
        shares: For each rank, which share of the packs it runs.
        layers: The mesh of this stage's decoder layers: replicas, shard and tensor.
        ends: The mesh of the other weights. They are not split, so tensor ranks shard them too.
        context, pipeline: This rank's neighbors on those axes.
        tied: This rank's neighbors on the first and the last stage, if it is on one of them.
    """

    def __init__(self, degrees: Degrees, device: torch.device, timeout: timedelta) -> None:
        self.degrees = degrees
        self.device = device
        self._timeout = timeout
        stages = degrees.pipeline_parallel
        inner = degrees.context_parallel, degrees.tensor_parallel
        grid = torch.arange(dist.get_world_size()).view(stages, degrees.replicas, -1, *inner)
        self.stage = dist.get_rank() // grid[0].numel()
        self.shares = (grid % grid[0].numel() // grid[0, 0, 0].numel()).flatten().tolist()
        self.layers = self._device_mesh(grid.flatten(2, 3), ("replicas", "shard", "tensor"))
        self.ends = self._device_mesh(grid.flatten(2), ("replicas", "shard"))
        self.context = self._group_along(grid, 3)
        self.pipeline = self._group_along(grid, 0)
        self.tied = self._group_along(grid[sorted({0, stages - 1})], 0)

    def _device_mesh(self, grid: Tensor, names: tuple[str, ...]) -> DeviceMesh:
        """This stage's part of `grid`. `init_device_mesh` would ignore the timeout."""
        groups = [self._group_along(grid, axis) for axis in range(1, grid.dim())]
        return DeviceMesh.from_group(
            groups, self.device.type, grid[self.stage], mesh_dim_names=names
        )

    def _group_along(self, grid: Tensor, axis: int) -> ProcessGroup:
        """This rank's line of the grid. Every rank must help to make every line's group."""
        lines = grid.movedim(axis, -1).reshape(-1, grid.shape[axis]).tolist()
        groups = [_group(dist.group.WORLD, tuple(line), self._timeout) for line in lines]
        own = max(range(len(lines)), key=lambda number: dist.get_rank() in lines[number])
        return groups[own]


@cache  # a group has threads and buffers, so later runs in the same `world` use it again
def _group(world: ProcessGroup, ranks: tuple[int, ...], timeout: timedelta) -> ProcessGroup:
    return dist.new_group(list(ranks), timeout)  # type: ignore[no-any-return]

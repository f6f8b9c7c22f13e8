"""Tensor parallelism: each rank holds and runs some of a layer's attention heads and MLP units.

transformers' own plan is not used, since it sums some gradients again after every backward pass.
"""

import logging
from typing import Literal

from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    ParallelStyle,
    RowwiseParallel,
    parallelize_module,
)

_BY_COLUMNS = ("q_proj", "k_proj", "v_proj", "gate_proj", "up_proj")
_BY_ROWS = ("o_proj", "down_proj")
_ON_EACH_HEAD = ("q_norm", "k_norm")

GradientKind = Literal["split", "partial", "copied"]
"""What a tensor rank has of a weight's gradient: a slice of it, a term of it, or all of it."""


def split_layer(layer: nn.Module, mesh: DeviceMesh) -> None:
    """Divide a decoder layer's linear weights among the ranks of `mesh`.

    Of a LoRA adapter, only the matrix on the divided side is split. The other one is used as the
    layer's norms are, and gets its whole gradient on every rank.
    """
    plan = dict[str, ParallelStyle]()
    for name, module in layer.named_modules():
        path = set(name.split("."))
        if not isinstance(module, nn.Linear):
            continue
        if path.intersection(_BY_COLUMNS) and "lora_A" not in path:
            plan[name] = ColwiseParallel()
        elif path.intersection(_BY_ROWS) and "lora_B" not in path:
            plan[name] = RowwiseParallel()
    parallelize_module(layer, mesh, plan, src_data_rank=None)  # every rank has the whole layer
    for name, style in plan.items():
        if isinstance(style, RowwiseParallel):
            layer.get_submodule(name).register_forward_hook(_await_sum)
    logging.getLogger("torch.distributed.tensor._redistribute").addFilter(_is_news)


def _await_sum(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
    """Use the ranks' sum at once. torch keeps a sum until its first use, and a recomputed layer
    may stop before that."""
    return output.clone()


def _is_news(record: logging.LogRecord) -> bool:
    """False for the warning that gathering a weight takes two steps, as it must on two axes."""
    return "non-ascending order" not in record.getMessage()


def gradient_kind(name: str, weight: Tensor) -> GradientKind:
    """The kind of a layer's weight, after `split_layer` and before any further sharding."""
    if isinstance(weight, DTensor) and weight.placements[0].is_shard():
        return "split"
    return "partial" if set(name.split(".")).intersection(_ON_EACH_HEAD) else "copied"

"""Keeping a GPU's memory free for the state that Adam allocates only in its first step."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from lightning import LightningModule

_MOMENTS = 2
_FLOAT32_BYTES = 4
_WORKSPACE_BYTES = 2**31  # an allowance for the buffers and kernels that a first update leaves


@contextmanager
def room_for_optimizer_state(module: LightningModule) -> Iterator[None]:
    """A context in which a GPU has only the memory free that it will have after the first update.

    vLLM fits its cache into the free memory when it starts, and takes the same amount each time
    that it wakes.
    """
    if module.device.type != "cuda" or not module.trainer.optimizers:
        yield
        return
    size = missing_state_bytes(module) + _WORKSPACE_BYTES
    placeholder = torch.empty(size, dtype=torch.uint8, device=module.device)
    try:
        yield
    finally:
        del placeholder
        torch.cuda.empty_cache()


def missing_state_bytes(module: LightningModule) -> int:
    """What Adam has yet to allocate on this rank's device. For another optimizer, it is 0."""
    optimizer = module.trainer.optimizers[0]
    is_offloaded = getattr(module.trainer.strategy, "offload_optimizer", False)
    if is_offloaded or not isinstance(optimizer, torch.optim.Adam) or any(optimizer.state.values()):
        return 0
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    if weights:
        return _MOMENTS * sum(weight.nbytes for weight in weights)
    # ZeRO-3 shows the optimizer its float32 shards only during a step.
    shards = [vars(weight)["ds_tensor"] for weight in module.parameters() if weight.requires_grad]
    return _MOMENTS * _FLOAT32_BYTES * sum(shard.numel() for shard in shards)

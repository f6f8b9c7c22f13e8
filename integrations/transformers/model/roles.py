"""One LoRA adapter for each role, held as the blocks of one wide adapter.

A mask on the adapter's low-rank activations selects the block. So every pass uses the same
parameters, as sharding requires when ranks run different roles at the same moment.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from envhub.errors import ConfigError, ModelError, describe

FOLDER = "roles"
_CONFIG = "adapter_config.json"
_WEIGHTS = "adapter_model.safetensors"
_ORDER = "order.json"


class RoleMask:
    """A hook on the input of each `lora_B` that zeroes all blocks but that of the `chosen` role."""

    def __init__(self, roles: Sequence[str]) -> None:
        self.roles = tuple(roles)
        self.chosen = 0

    def __call__(self, layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        [inner] = inputs
        rank = inner.shape[-1]
        role_of_column = torch.arange(rank, device=inner.device) * len(self.roles) // rank
        return inner * (role_of_column == self.chosen)


def install(model: Any, roles: Sequence[str]) -> None:
    """Divide the model's adapter among `roles`."""
    model.role_mask = RoleMask(roles)  # on the model, so that a deep copy has a mask of its own
    for name, layer in model.named_modules():
        if name.endswith(".lora_embedding_A") and len(layer):
            raise ConfigError("lora.roles works on linear layers only")
        if name.endswith(".lora_B.default"):
            layer.register_forward_pre_hook(model.role_mask)


def roles_of(model: Any) -> tuple[str, ...]:
    return model.role_mask.roles if hasattr(model, "role_mask") else ()


def adapter_for(model: Any, role: str) -> str:
    """The name of `role`'s adapter, by default the first. It is "" if the model has no roles."""
    if not (roles := roles_of(model)):
        return ""
    if role and role not in roles:
        raise ConfigError(f"the model has adapters for {', '.join(roles)}, and none for {role}")
    return role or roles[0]


def choose(model: Any, adapter: str) -> None:
    """Select an adapter until the next call, and so also for layers that `backward` recomputes."""
    if roles := roles_of(model):
        model.role_mask.chosen = roles.index(adapter) if adapter else 0


def split_saved(wide: Path, folder: Path, roles: Sequence[str]) -> None:
    """Split the adapter that is saved in `wide` into an ordinary one for each role in `folder`."""
    config = json.loads((wide / _CONFIG).read_bytes())
    weights = load_file(wide / _WEIGHTS)
    config |= {"r": config["r"] // len(roles), "lora_alpha": config["lora_alpha"] / len(roles)}
    for index, role in enumerate(roles):
        (folder / role).mkdir(parents=True)
        (folder / role / _CONFIG).write_text(json.dumps(config, indent=2))
        block = {n: w.chunk(len(roles), _axis(n))[index].contiguous() for n, w in weights.items()}
        save_file(block, folder / role / _WEIGHTS)
    (folder / _ORDER).write_text(json.dumps(list(roles)))


def are_saved(folder: Path) -> bool:
    """Whether `folder` has saved adapters, and not only a user's own files."""
    return (folder / _ORDER).exists() or any(folder.glob(f"*/{_WEIGHTS}"))


def read_saved(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The arguments of `LoRA` and the wide adapter's state dict, from what `split_saved` wrote."""
    try:
        roles = json.loads((folder / _ORDER).read_bytes())
        config = json.loads((folder / roles[0] / _CONFIG).read_bytes())
        files = [load_file(folder / role / _WEIGHTS) for role in roles]
        weights = {}
        for name in files[0]:
            key = name.removeprefix("base_model.model.").replace(".weight", ".default.weight")
            weights[key] = torch.cat([file[name] for file in files], _axis(name))
        settings = {"rank": config["r"], "alpha": config["lora_alpha"], "roles": roles}
        return settings | {"modules": sorted(config["target_modules"])}, weights
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, SafetensorError) as error:
        raise ModelError(f"can't load the adapters in {folder}: {describe(error)}") from error


def _axis(name: str) -> int:
    """The axis of that weight along which the roles' blocks lie."""
    return 0 if ".lora_A." in name else 1

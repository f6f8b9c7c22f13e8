"""One LoRA adapter for each role, held as the blocks of one wide adapter.

A mask on its inner activations chooses the block. So every pass uses the same parameters, which
sharded weights demand of ranks that run different roles at the same moment.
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


class RoleMask:
    """A forward hook on each adapter's first matrix. A model's copy has a mask of its own."""

    def __init__(self, roles: Sequence[str]) -> None:
        self.roles = tuple(roles)
        self.chosen = 0

    def __call__(self, layer: nn.Module, inputs: Any, inner: Tensor) -> Tensor:
        blocks = torch.arange(inner.shape[-1], device=inner.device) * len(self.roles)
        return inner * (blocks // inner.shape[-1] == self.chosen)


def install(model: Any, roles: Sequence[str]) -> None:
    model.role_mask = RoleMask(roles)
    for name, layer in model.named_modules():
        if name.endswith(".lora_embedding_A") and len(layer):
            raise ConfigError("lora.roles works on linear layers only")
        if name.endswith(".lora_A.default"):
            layer.register_forward_hook(model.role_mask)


def roles_of(model: Any) -> tuple[str, ...]:
    return model.role_mask.roles if hasattr(model, "role_mask") else ()


def adapter_for(model: Any, role: str) -> str:
    """Nothing for a model without roles. A request that names none gets the first."""
    if not (roles := roles_of(model)):
        return ""
    if role and role not in roles:
        raise ConfigError(f"the model has adapters for {', '.join(roles)}, and none for {role}")
    return role or roles[0]


def choose(model: Any, adapter: str) -> None:
    """It holds until the next choice, so also when a backward pass computes layers again."""
    if roles := roles_of(model):
        model.role_mask.chosen = roles.index(adapter) if adapter else 0


def split_saved(wide: Path, folder: Path, roles: Sequence[str]) -> None:
    """From the files of the wide adapter, those of an ordinary one for each role."""
    config = json.loads((wide / _CONFIG).read_text())
    weights = load_file(wide / _WEIGHTS)
    config |= {"r": config["r"] // len(roles), "lora_alpha": config["lora_alpha"] / len(roles)}
    for place, role in enumerate(roles):
        (folder / role).mkdir(parents=True)
        (folder / role / _CONFIG).write_text(json.dumps(config, indent=2))
        own = {n: w.chunk(len(roles), _axis(n))[place].contiguous() for n, w in weights.items()}
        save_file(own, folder / role / _WEIGHTS)
    (folder / "order.json").write_text(json.dumps([*roles]))


def are_saved(folder: Path) -> bool:
    """Whether `folder` has any file of adapters, and not just a user's."""
    return (folder / "order.json").exists() or any(folder.glob(f"*/{_WEIGHTS}"))


def read_saved(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The inverse: the settings of a `LoRA`, and the wide adapter's weights by a model's names."""
    try:
        roles = json.loads((folder / "order.json").read_text())
        config = json.loads((folder / roles[0] / _CONFIG).read_text())
        files = [load_file(folder / role / _WEIGHTS) for role in roles]
        weights = {
            name.removeprefix("base_model.model.").replace(".weight", ".default.weight"): torch.cat(
                [file[name] for file in files], _axis(name)
            )
            for name in files[0]
        }
        settings = {"rank": config["r"], "alpha": config["lora_alpha"], "roles": roles}
        return settings | {"modules": sorted(config["target_modules"])}, weights
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, SafetensorError) as error:
        raise ModelError(f"can't load the adapters in {folder}: {describe(error)}") from error


def _axis(name: str) -> int:
    return 0 if ".lora_A." in name else 1

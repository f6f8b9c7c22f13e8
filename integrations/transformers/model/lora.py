"""LoRA adapters (Hu et al. 2021), through peft."""

import re
from dataclasses import dataclass
from typing import Any

from transformers import PreTrainedModel

from envhub.errors import ConfigError, check_count, check_range, describe
from envhub.integrations.transformers.model import roles

_FOLDER_NAME = re.compile(r"\w[\w-]*")


@dataclass(frozen=True, kw_only=True)
class LoRA:
    """Only the adapters are trained. They have no dropout, which would part trainer and sampler.

    Args:
        rank: Their rank.
        alpha: They are scaled by `alpha` / `rank`.
        modules: The names of the layers that get one. By default, every linear one but the head.
        roles: Train one adapter for each of these named agents, and not one for all.
    """

    rank: int = 16
    alpha: float = 32.0
    modules: list[str] | None = None
    roles: list[str] | None = None

    def __post_init__(self) -> None:
        check_count("lora.rank", self.rank)
        check_range("lora.alpha", self.alpha, 1e-9)
        if self.modules == []:
            raise ConfigError("lora.modules is empty: leave it out for every linear layer")
        names = self.roles
        if names is not None and not (
            names and len(set(names)) == len(names) and all(map(_FOLDER_NAME.fullmatch, names))
        ):
            raise ConfigError(
                f"lora.roles must be distinct names of letters, digits, _ or -: {names}"
            )

    def attach(self, model: PreTrainedModel) -> Any:
        """Put adapters into `model` itself, and return peft's wrapper around it."""
        import peft  # slow to import

        names = [f".{name}" for name, _ in model.named_modules()]
        for wanted in self.modules or ():  # peft is content if any one of them matches
            if not any(name.endswith(f".{wanted}") for name in names):
                raise ConfigError(f"lora.modules: the model has no layer {wanted!r}")
        width = len(self.roles) if self.roles else 1
        config = peft.LoraConfig(
            r=self.rank * width,
            lora_alpha=self.alpha * width,  # type: ignore[arg-type]
            target_modules=self.modules or "all-linear",
            task_type="CAUSAL_LM",
        )
        tied = model.get_input_embeddings().weight is model.get_output_embeddings().weight
        ends = (model.get_input_embeddings(), model.get_output_embeddings())
        for name, layer in model.named_modules():
            if tied and layer in ends and name.rpartition(".")[2] in (self.modules or ()):
                raise ConfigError(f"lora.modules: {name} is tied, so an adapter can't be merged")
        try:
            wrapper = peft.get_peft_model(model, config).eval()
        except ValueError as error:
            raise ConfigError(f"lora.modules: {describe(error)}") from error
        if self.roles:
            roles.install(model, self.roles)
        return wrapper

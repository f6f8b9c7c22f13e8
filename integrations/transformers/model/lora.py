"""LoRA adapters (Hu et al. 2021), through peft."""

import re
from dataclasses import dataclass
from typing import Any

from transformers import PreTrainedModel

from envhub.errors import ConfigError, describe
from envhub.integrations.transformers.model import roles
from envhub.validation import PositiveFloat, PositiveInt, validated

_FOLDER_NAME = re.compile(r"\w[\w-]*")


@dataclass(frozen=True, kw_only=True)
@validated
class LoRA:
    """Settings for training low-rank adapters, while the model's own weights stay frozen.

    The adapters have no dropout, which would make the trainer disagree with the sampler.

    Attributes:
        rank: The rank of each adapter.
        alpha: An adapter's output is scaled by `alpha` / `rank`.
        modules: The names of the layers to adapt. By default, all linear layers but the LM head.
        roles: Train one adapter for each of these named agents, instead of one for all.
    """

    rank: PositiveInt = 16
    alpha: PositiveFloat = 32.0
    modules: list[str] | None = None
    roles: list[str] | None = None

    def __post_init__(self) -> None:
        if self.modules == []:
            raise ConfigError("lora.modules is empty: leave it out to adapt every linear layer")
        names = self.roles or []
        distinct = {name for name in names if _FOLDER_NAME.fullmatch(name)}
        if self.roles is not None and not 0 < len(distinct) == len(names):
            raise ConfigError(
                f"lora.roles must be distinct names of letters, digits, _ or -: {self.roles}"
            )

    def attach(self, model: PreTrainedModel) -> Any:
        """Put adapters into `model` itself, and return peft's wrapper around it."""
        import peft  # slow to import

        layers = dict(model.named_modules())
        for wanted in self.modules or ():  # peft raises only if none of them matches
            if not any(f".{name}".endswith(f".{wanted}") for name in layers):
                raise ConfigError(f"lora.modules: the model has no layer {wanted!r}")
        embedding = model.get_input_embeddings()
        head = model.get_output_embeddings()
        tied = (embedding, head) if embedding.weight is head.weight else ()
        for name, layer in layers.items():
            if layer in tied and name.rpartition(".")[2] in (self.modules or ()):
                raise ConfigError(f"lora.modules: {name} is tied, so an adapter can't be merged")
        count = len(self.roles) if self.roles else 1
        config = peft.LoraConfig(
            r=self.rank * count,
            lora_alpha=self.alpha * count,  # type: ignore[arg-type]
            target_modules=self.modules or "all-linear",
            task_type="CAUSAL_LM",
        )
        try:
            wrapper = peft.get_peft_model(model, config).eval()
        except ValueError as error:
            raise ConfigError(f"lora.modules: {describe(error)}") from error
        if self.roles:
            roles.install(model, self.roles)
        return wrapper

"""How many ranks each kind of parallelism takes, and which models can be divided that way."""

import math
from dataclasses import asdict, dataclass

from transformers import PreTrainedConfig

from envhub.errors import ConfigError

# The model types whose layers are known to be laid out as each kind of parallelism assumes.
_DENSE = ("llama", "mistral", "qwen2", "qwen3")
_MODEL_TYPES = {
    "context_parallel": _DENSE,
    "tensor_parallel": (*_DENSE, "qwen3_vl"),
    "pipeline_parallel": _DENSE,
}


@dataclass(frozen=True)
class Degrees:
    """The settings of `FSDP`, which describes them."""

    replicas: int = 1
    context_parallel: int = 1
    tensor_parallel: int = 1
    pipeline_parallel: int = 1

    def check_ranks(self, count: int) -> None:
        """Refuse a number of ranks that these degrees don't divide."""
        used = {name: degree for name, degree in asdict(self).items() if degree > 1}
        if count % (product := math.prod(used.values())):
            factors = " times ".join(f"{name} {degree}" for name, degree in used.items())
            raise ConfigError(
                f"trainer.strategy: {factors} needs a multiple of {product} ranks, but "
                f"trainer.devices and trainer.num_nodes give {count}"
            )

    def check_model(self, key: str, config: PreTrainedConfig) -> None:
        """Refuse a model that can't be divided in this way. `key` is its place in the config."""
        used = [name for name in _MODEL_TYPES if getattr(self, name) > 1]
        for name in used:
            if config.model_type not in _MODEL_TYPES[name]:
                raise ConfigError(
                    f"trainer.strategy: {name} works with the model types "
                    f"{', '.join(_MODEL_TYPES[name])}, but {key} is a {config.model_type}"
                )
        if not used:
            return
        text = config.get_text_config()
        tensor = self.tensor_parallel
        both = "context_parallel times tensor_parallel" if tensor > 1 else "context_parallel"
        for name, degree, count, parts in (
            ("tensor_parallel", tensor, text.num_key_value_heads, "key-value heads"),
            ("tensor_parallel", tensor, text.intermediate_size, "units in the MLP"),
            (both, self.context_parallel * tensor, text.num_attention_heads, "attention heads"),
        ):
            if count % degree:
                raise ConfigError(
                    f"trainer.strategy: {name} is {degree}, but must divide the {count} {parts} "
                    f"of {key}"
                )
        if self.pipeline_parallel > text.num_hidden_layers:
            raise ConfigError(
                f"trainer.strategy: pipeline_parallel is {self.pipeline_parallel}, but {key} has "
                f"only {text.num_hidden_layers} layers"
            )

"""Sampling from a Hugging Face model in this process."""

from envhub.extras import require_extra

require_extra("train", "A local model")

from envhub.integrations.transformers.model.lora import LoRA  # noqa: E402
from envhub.integrations.transformers.model.policy import Policy  # noqa: E402
from envhub.integrations.transformers.model.random_model import RandomModel  # noqa: E402
from envhub.integrations.transformers.sampling.sampler import TransformersSampler, load_sampler  # noqa: E402

__all__ = ["LoRA", "Policy", "RandomModel", "TransformersSampler", "load_sampler"]

"""The settings of a run that decide how much memory it needs."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Interval

from envhub.lightning_modules.memory.strategies.sharding import Sharding
from envhub.lightning_modules.models.spec import ModelSpec
from envhub.lightning_modules.update.optimizers import MakeOptimizer
from envhub.validation import PositiveInt, validated

GIB = 2**30


@dataclass(frozen=True, kw_only=True)
@validated
class LocalSampling:
    """The settings of `TransformersSampler`."""

    max_batch: PositiveInt
    cache_tokens: PositiveInt


@dataclass(frozen=True, kw_only=True)
@validated
class VLLMSampling:
    """The settings of `VLLMSampler`'s engine, by their names in vLLM."""

    gpu_memory_utilization: Annotated[float, Interval(gt=0, le=1)]
    enable_sleep_mode: bool
    max_num_batched_tokens: PositiveInt = 2048
    max_num_seqs: PositiveInt = 128
    max_model_len: PositiveInt | None = None
    kv_cache_memory_bytes: PositiveInt | None = None
    kv_cache_dtype: str = "auto"


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A run, as far as its memory depends on it.

    Attributes:
        gpu_memory: The bytes of one GPU.
        is_rl: If false, the run is SFT or DPO, and samples only to validate.
        max_tokens: The most tokens in a prompt and its reply; None for the model's own limit.
        reply_tokens: The most of these that are the reply's, in RL.
        sampler: The sampler on the rank's own GPU, if there is one.
        episodes: The most episodes that a rank plays at once.
        snapshots: How many earlier versions of the policy are kept.
    """

    gpu_memory: float
    spec: ModelSpec
    optimizer: MakeOptimizer
    sharding: Sharding
    is_rl: bool
    max_tokens: int | None
    reply_tokens: int
    sampler: LocalSampling | VLLMSampling | None
    episodes: int
    snapshots: int

    @property
    def limit_key(self) -> str:
        """The setting that limits `max_tokens`."""
        return "model.agent.max_prompt_tokens" if self.is_rl else "model.max_tokens"

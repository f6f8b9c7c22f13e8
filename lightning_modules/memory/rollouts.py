"""The memory of the samplers on a rank's own GPU, and of the snapshots."""

from typing import Any, NamedTuple

import torch
from transformers import PreTrainedModel

from envhub.integrations.transformers.forward.layers import decoder_layers
from envhub.integrations.transformers.sampling.gpu_decoder import HEADROOM
from envhub.lightning_modules.memory.plan import GIB, LocalSampling, Plan, VLLMSampling
from envhub.lightning_modules.memory.strategies.sharding import FLOAT32
from envhub.lightning_modules.memory.weightless import Weight

_CUDA_GRAPHS = GIB  # an allowance, for vLLM's graphs and its kernels' workspace
_LOCAL_PASS = 2048  # tokens in one forward pass of `TransformersSampler`
_BYTES_PER_DRAWN_LOGIT = 20
_SNAPSHOT_SAMPLER = LocalSampling(max_batch=64, cache_tokens=32_768)


class SamplerMemory(NamedTuple):
    """A sampler's bytes, and the tokens of its KV cache.

    Attributes:
        awake: During rollouts.
        asleep: During the update.
    """

    awake: float = 0
    asleep: float = 0
    cache_tokens: int | None = None


def sampler_memory(
    plan: Plan, model: PreTrainedModel, weights: list[Weight], longest: int
) -> SamplerMemory:
    """The memory of the plan's sampler, for the policy `model` and its `weights`."""
    if isinstance(plan.sampler, VLLMSampling):
        return _vllm(plan, plan.sampler, model, weights)
    if plan.sampler is None:
        return SamplerMemory()
    sharding = plan.sharding
    has_copy = sharding.shards_weights or sharding.weights_dtype != sharding.dtype
    held: float = sum(weight.size for weight in weights) * sharding.dtype.itemsize * has_copy
    held += _local_cache(plan, plan.sampler, model, longest)
    working = _pass_bytes(model, _LOCAL_PASS, plan.sampler.max_batch, sharding.dtype)
    return SamplerMemory(held + working, held * plan.is_rl)


def snapshot_memory(
    plan: Plan, model: PreTrainedModel, weights: list[Weight], longest: int
) -> float:
    """The bytes of the snapshots and their caches. They share the frozen weights."""
    if not plan.snapshots:
        return 0
    sharding = plan.sharding
    trained = sum(weight.size for weight in weights if weight.is_trained)
    frozen = sum(weight.size for weight in weights if not weight.is_trained)
    copies_frozen = sharding.shards_weights or sharding.weights_dtype != sharding.dtype
    numbers = plan.snapshots * trained + frozen * copies_frozen
    cache = _local_cache(plan, _SNAPSHOT_SAMPLER, model, longest)
    return numbers * sharding.dtype.itemsize + plan.snapshots * cache


def _vllm(
    plan: Plan, engine: VLLMSampling, model: PreTrainedModel, weights: list[Weight]
) -> SamplerMemory:
    dtype = plan.sharding.dtype
    merged = sum(weight.size for weight in weights if not weight.is_adapter) * dtype.itemsize
    working = _pass_bytes(model, engine.max_num_batched_tokens, engine.max_num_seqs, dtype)
    fixed = merged + working + _CUDA_GRAPHS
    share = engine.gpu_memory_utilization * plan.gpu_memory
    cache = engine.kv_cache_memory_bytes or max(share - fixed, 0)
    size = 1 if engine.kv_cache_dtype.startswith("fp8") else dtype.itemsize
    per_token = _cached_numbers(model) * size
    asleep = _CUDA_GRAPHS if engine.enable_sleep_mode else fixed + cache
    return SamplerMemory(fixed + cache, asleep, int(cache / per_token) if per_token else None)


def _local_cache(plan: Plan, sampler: LocalSampling, model: PreTrainedModel, longest: int) -> float:
    """The bytes of a cache that is full, or that holds a whole batch, with its room to grow."""
    batch = min(plan.episodes, sampler.max_batch) * longest
    tokens = max(9 / 8 * sampler.cache_tokens, HEADROOM * batch)
    caches = len(plan.spec.lora.roles or "1") if plan.spec.lora else 1
    return caches * tokens * _cached_numbers(model) * plan.sharding.dtype.itemsize


def _cached_numbers(model: PreTrainedModel) -> int:
    """How many numbers one token's keys and values have, in all layers with attention."""
    config: Any = model.config.get_text_config()
    layers = decoder_layers(model)
    projections = [m for name, m in layers.named_modules() if name.endswith(".k_proj")]
    if projections:
        return 2 * sum(projection.weight.shape[0] for projection in projections)
    heads = getattr(config, "num_attention_heads", 0)
    if not heads:
        return 0
    size = getattr(config, "head_dim", None) or config.hidden_size // heads
    return int(2 * len(layers) * (getattr(config, "num_key_value_heads", None) or heads) * size)


def _pass_bytes(model: PreTrainedModel, tokens: int, replies: int, dtype: torch.dtype) -> float:
    """The activations of a pass without gradients, and the logits of one token of each reply."""
    vocabulary, width = model.get_output_embeddings().weight.shape
    inner = getattr(model.config.get_text_config(), "intermediate_size", None) or 4 * width
    inner = max(inner) if isinstance(inner, list) else inner
    per_token = 3 * inner * dtype.itemsize + 4 * width * FLOAT32
    return float(tokens * per_token + _BYTES_PER_DRAWN_LOGIT * replies * vocabulary)

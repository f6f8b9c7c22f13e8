"""Finding the mildest changes to a config with which its run fits."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from envhub.integrations.transformers import LoRA
from envhub.lightning_modules.memory.footprint import Footprint
from envhub.lightning_modules.memory.plan import LocalSampling, Plan, VLLMSampling
from envhub.lightning_modules.memory.strategies.fsdp import FullySharded
from envhub.lightning_modules.memory.strategies.zero import Zero
from envhub.lightning_modules.strategies.fsdp.degrees import Degrees
from envhub.lightning_modules.update.optimizers import OptimizerSpec

_ENGINE = "model.sampler.engine_args"
_SHORT_CONTEXT = 8192  # tokens, to propose for a run that allows far more
_SHARE_STEPS = 20  # vLLM's share of the GPU is proposed in steps of 0.05
_LARGEST_SHARE = 0.9


class _Change(NamedTuple):
    plan: Plan
    overrides: dict[str, object]


_Remedy = Callable[[Footprint], _Change | None]


class Advice(NamedTuple):
    """Overrides of a config, and the footprint with them."""

    overrides: dict[str, object]
    footprint: Footprint


def advise(footprint: Footprint) -> Advice:
    """The overrides that `MemoryEstimate.changes` describes."""
    unchanged = Advice({}, footprint)
    if footprint.fits:
        needed = footprint.plan.episodes * footprint.longest
        is_short = (footprint.sampler.cache_tokens or needed) < needed
        return _with_remedy(unchanged, _resize_engine) if is_short else unchanged
    tried = (_until_it_fits(unchanged, remedies) for remedies in _mildest_first(_REMEDIES))
    return next((advice for advice in tried if advice.footprint.fits), unchanged)


def _mildest_first(remedies: Sequence[_Remedy]) -> Iterator[list[_Remedy]]:
    """Every subset. Those with a remedy come after all those that have only milder ones."""
    for bits in range(2 ** len(remedies)):
        yield [remedy for place, remedy in enumerate(remedies) if bits >> place & 1]


def _until_it_fits(advice: Advice, remedies: Sequence[_Remedy]) -> Advice:
    for remedy in (*remedies, _shorten_packs, _shorten_engine_context, _resize_engine):
        if not advice.footprint.fits:
            advice = _with_remedy(advice, remedy)
    return advice


def _with_remedy(advice: Advice, remedy: _Remedy) -> Advice:
    change = remedy(advice.footprint)
    if not change:
        return advice
    return Advice(advice.overrides | change.overrides, replace(advice.footprint, plan=change.plan))


def _recompute_layers(footprint: Footprint) -> _Change | None:
    plan = footprint.plan
    if plan.spec.gradient_checkpointing:
        return None
    spec = replace(plan.spec, gradient_checkpointing=True)
    return _Change(replace(plan, spec=spec), {"model.gradient_checkpointing": True})


def _shorten_packs(footprint: Footprint) -> _Change | None:
    plan = footprint.plan
    if plan.spec.pack_tokens <= footprint.longest or footprint.excess.keys() <= {"rollouts"}:
        return None
    spec = replace(plan.spec, pack_tokens=footprint.longest)
    return _Change(replace(plan, spec=spec), {"model.pack_tokens": footprint.longest})


def _shrink_local_cache(footprint: Footprint) -> _Change | None:
    plan = footprint.plan
    sampler = plan.sampler
    if not (plan.is_rl and isinstance(sampler, LocalSampling)):
        return None
    batch = max(sampler.cache_tokens // footprint.longest, 1)
    if batch >= min(sampler.max_batch, plan.episodes):
        return None
    overrides: dict[str, object] = {
        "model.sampler": "envhub.integrations.transformers.TransformersSampler",
        "model.sampler.max_batch": batch,
    }
    return _Change(replace(plan, sampler=replace(sampler, max_batch=batch)), overrides)


def _shard(footprint: Footprint) -> _Change | None:
    plan = footprint.plan
    sharding = plan.sharding
    degrees = sharding.degrees if isinstance(sharding, FullySharded) else Degrees()
    if sharding.ranks == 1 or not OptimizerSpec(plan.optimizer, None).elementwise:
        return None
    fsdp = FullySharded(
        ranks=sharding.ranks, dtype=sharding.dtype, degrees=replace(degrees, replicas=1)
    )
    if degrees.replicas > 1:
        return _Change(replace(plan, sharding=fsdp), {"trainer.strategy.replicas": 1})
    if isinstance(sharding, FullySharded):
        return None
    return _Change(replace(plan, sharding=fsdp), {"trainer.strategy": "fsdp"})


def _offload(footprint: Footprint) -> _Change | None:
    plan = footprint.plan
    sharding = plan.sharding
    if sharding.dtype == torch.float16 or not OptimizerSpec(plan.optimizer, None).elementwise:
        return None
    zero = Zero(ranks=sharding.ranks, dtype=sharding.dtype, stage=3, offload_optimizer=True)
    return _Change(replace(plan, sharding=zero), {"trainer.strategy": "deepspeed_stage_3_offload"})


def _limit_length(footprint: Footprint) -> _Change | None:
    """Set a limit where the config has none, and so allows the model's whole context."""
    plan = footprint.plan
    reply = plan.reply_tokens if plan.is_rl else 0
    if plan.max_tokens or footprint.longest <= _SHORT_CONTEXT + reply:
        return None
    limited = replace(plan, max_tokens=_SHORT_CONTEXT + reply)
    return _Change(limited, {plan.limit_key: _SHORT_CONTEXT})


def _train_adapters(footprint: Footprint) -> _Change | None:
    plan = footprint.plan
    if plan.spec.lora:
        return None
    lora = LoRA()
    spec = replace(plan.spec, lora=lora)
    return _Change(replace(plan, spec=spec), {"model.lora.rank": lora.rank})


def _shorten_engine_context(footprint: Footprint) -> _Change | None:
    plan = footprint.plan
    engine = plan.sampler
    if not isinstance(engine, VLLMSampling) or footprint.context_length == footprint.longest:
        return None
    shorter = replace(engine, max_model_len=footprint.longest)
    return _Change(replace(plan, sampler=shorter), {f"{_ENGINE}.max_model_len": footprint.longest})


def _resize_engine(footprint: Footprint) -> _Change | None:
    """Give vLLM the largest share of the GPU that the trainer leaves it."""
    plan = footprint.plan
    engine = plan.sampler
    if not isinstance(engine, VLLMSampling) or engine.kv_cache_memory_bytes:
        return None
    phases = ["rollouts"] if engine.enable_sleep_mode else footprint.phases.keys() - {"start"}
    beside = [footprint.phases[name] | {"sampler": 0} for name in phases]
    left = 1 - max(sum(parts.values()) for parts in beside) / plan.gpu_memory
    share = min(math.floor(left * _SHARE_STEPS) / _SHARE_STEPS, _LARGEST_SHARE)
    current = engine.gpu_memory_utilization
    if share <= 0 or (footprint.fits and share <= current):
        return None
    resized = replace(engine, gpu_memory_utilization=share)
    return _Change(replace(plan, sampler=resized), {f"{_ENGINE}.gpu_memory_utilization": share})


# From the mildest to the most drastic.
_REMEDIES: tuple[_Remedy, ...] = (
    _recompute_layers,
    _shard,
    _limit_length,
    _shrink_local_cache,
    _offload,
    _train_adapters,
)

"""A plan's memory on one GPU, part by part, at the fullest moment of each phase of a run."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import get_args

from envhub.errors import ConfigError
from envhub.integrations.transformers.forward.flex import padded_length
from envhub.lightning_modules.memory.optimizer_trial import OptimizerMemory, try_optimizer
from envhub.lightning_modules.memory.passes.model_cache import ModelCache
from envhub.lightning_modules.memory.passes.moments import update_moments
from envhub.lightning_modules.memory.plan import GIB, Plan, VLLMSampling
from envhub.lightning_modules.memory.rollouts import SamplerMemory, sampler_memory, snapshot_memory
from envhub.lightning_modules.memory.strategies.sharding import Sharding
from envhub.lightning_modules.memory.weightless import Role, Weight, WeightlessModels

Parts = dict[str, int]

RESERVE = "reserve"
_CONTEXT = 2 * GIB  # an allowance for CUDA's context, its libraries' workspace and NCCL's buffers
_FRAGMENTATION = 0.1  # an allowance, as a share of the tensors that come and go in a phase
_ROWS: dict[Role, str] = {role: role for role in get_args(Role)} | {"policy": "weights"}


@dataclass(frozen=True)
class Footprint:
    """What a plan needs of the fullest rank's GPU, in bytes."""

    plan: Plan
    cache: ModelCache

    @cached_property
    def phases(self) -> dict[str, Parts]:
        by_rank = [self._phases_of(sharding) for sharding in self.plan.sharding.kinds_of_rank()]
        return {name: _fullest(phases[name] for phases in by_rank) for name in by_rank[0]}

    @property
    def excess(self) -> dict[str, int]:
        """By how much each phase exceeds the GPU's memory, for the phases that do."""
        totals = {name: sum(parts.values()) for name, parts in self.phases.items()}
        limit = self.plan.gpu_memory
        return {name: round(total - limit) for name, total in totals.items() if total > limit}

    @property
    def fits(self) -> bool:
        """Whether all phases fit, and vLLM can cache one whole context, as it must to start."""
        cached = self.sampler.cache_tokens
        can_start = cached is None or cached >= (self.context_length or self.longest)
        return can_start and not self.excess

    @property
    def offloaded(self) -> float:
        return self.plan.sharding.state(self.models.weights, self.optimizer).offloaded

    @property
    def models(self) -> WeightlessModels:
        return self.cache.models(self.plan)

    @cached_property
    def optimizer(self) -> OptimizerMemory:
        return try_optimizer(self.plan.optimizer)

    @cached_property
    def sampler(self) -> SamplerMemory:
        return sampler_memory(self.plan, self.models.policy, self._weights("policy"), self.longest)

    @cached_property
    def context_length(self) -> int | None:
        """The most tokens that the model and its sampler take."""
        config = self.models.policy.config.get_text_config()
        sampler = self.plan.sampler
        of_engine = sampler.max_model_len if isinstance(sampler, VLLMSampling) else None
        return of_engine or getattr(config, "max_position_embeddings", None)

    @cached_property
    def longest(self) -> int:
        """The most tokens in a prompt and its reply."""
        limits = [limit for limit in (self.plan.max_tokens, self.context_length) if limit]
        if not limits:
            raise ConfigError(f"the model has no limit on its length: set {self.plan.limit_key}")
        return min(limits)

    @cached_property
    def pack_tokens(self) -> int:
        """The most tokens in a pass, with FlexAttention's padding."""
        return padded_length(max(self.plan.spec.pack_tokens, self.longest))

    def _phases_of(self, sharding: Sharding) -> dict[str, Parts]:
        plan = replace(self.plan, sharding=sharding)
        state = sharding.state(self.models.weights, self.optimizer)
        buffers = sharding.buffers(self.models.weights, self.optimizer)
        loaded = {row: sharding.loaded(self._weights(role)) for role, row in _ROWS.items()}
        resting = {row: sharding.held(self._weights(role)) for role, row in _ROWS.items()}
        resting["gradients"] = state.resting_gradients
        resting["optimizer"] = state.optimizer
        resting["snapshots"] = snapshot_memory(
            plan, self.models.policy, self._weights("policy"), self.longest
        )

        phases = {"start": _with_reserve(loaded)}
        phases["rollouts"] = _with_reserve(resting | {"sampler": self.sampler.awake})
        resting["sampler"] = self.sampler.asleep
        gradients = {"gradients": state.gradients - state.resting_gradients}
        update = update_moments(plan, self.cache, buffers, self.pack_tokens, self.longest)
        for name, moments in update.items():
            phases[name] = _fullest(_with_reserve(resting, gradients, each) for each in moments)
        return phases

    def _weights(self, role: Role) -> list[Weight]:
        return [weight for weight in self.models.weights if weight.role == role]


def _fullest(candidates: Iterable[Parts]) -> Parts:
    return max(candidates, key=lambda parts: sum(parts.values()))


def _with_reserve(lasting: Mapping[str, float], *passing: Mapping[str, float]) -> Parts:
    parts = Counter({name: round(size) for name, size in lasting.items()})
    for more in passing:
        parts.update({name: round(size) for name, size in more.items()})
    changing = sum(size for more in passing for size in more.values())
    parts[RESERVE] = round(_CONTEXT + _FRAGMENTATION * changing)
    return {name: size for name, size in parts.items() if size}

"""The answer to whether a run will fit."""

from dataclasses import dataclass

from envhub.lightning_modules.memory.advice import advise
from envhub.lightning_modules.memory.checkpoints import disk_use
from envhub.lightning_modules.memory.footprint import Footprint
from envhub.lightning_modules.memory.passes.model_cache import ModelCache
from envhub.lightning_modules.memory.plan import Plan


@dataclass(frozen=True, kw_only=True)
class MemoryEstimate:
    """What `estimate_memory` returns. Sizes are in bytes, and for the rank that needs the most.

    Attributes:
        fits: Whether every phase fits in `gpu_memory`, and vLLM has enough cache to start.
        changes: Overrides that make the run fit, or that give vLLM a larger cache if it fits
            already. It is empty if none is needed, or if none was found.
        changed: The estimate with those overrides, if there are any.
        gpu_memory: The memory of one GPU.
        ranks: The number of GPUs that train.
        strategy: How they divide the models, in words.
        weights: How many weights the policy has, with any adapters.
        trained_weights: How many weights the optimizer trains.
        longest: The most tokens in a prompt and its reply.
        limit_key: The setting that limits `longest`.
        pack_tokens: The most tokens in one forward pass.
        phases: For each phase, the memory of each part at the phase's fullest moment.
        offloaded: What a rank keeps in the CPU's memory instead.
        cache_tokens: The tokens that vLLM's cache holds; None without `VLLMSampler`.
        context_length: The tokens that the cache must hold for vLLM to start.
        episodes: The most episodes that a rank plays at once.
        checkpoint_files: How many files a checkpoint has.
        checkpoint_file_size: The size of the largest.
        checkpoint_size: The size of all of them, without any replay buffer.
        model_size: The size of the trained model's folder.
    """

    fits: bool
    changes: dict[str, object]
    changed: "MemoryEstimate | None"
    gpu_memory: int
    ranks: int
    strategy: str
    weights: int
    trained_weights: int
    longest: int
    limit_key: str
    pack_tokens: int
    phases: dict[str, dict[str, int]]
    offloaded: int
    cache_tokens: int | None
    context_length: int
    episodes: int
    checkpoint_files: int
    checkpoint_file_size: int
    checkpoint_size: int
    model_size: int

    @property
    def peak(self) -> int:
        """The memory of the fullest phase."""
        return max(sum(parts.values()) for parts in self.phases.values())

    @property
    def spare(self) -> int:
        """The memory that the fullest phase leaves free. It is negative if that does not fit."""
        return self.gpu_memory - self.peak


def estimate(plan: Plan) -> MemoryEstimate:
    footprint = Footprint(plan, ModelCache())
    changes, changed = advise(footprint)
    return _summary(footprint, changes, _summary(changed, {}, None) if changes else None)


def _summary(
    footprint: Footprint, changes: dict[str, object], changed: MemoryEstimate | None
) -> MemoryEstimate:
    plan = footprint.plan
    weights = footprint.models.weights
    disk = disk_use(plan, weights, footprint.optimizer)
    return MemoryEstimate(
        fits=footprint.fits,
        changes=changes,
        changed=changed,
        gpu_memory=round(plan.gpu_memory),
        ranks=plan.sharding.ranks,
        strategy=plan.sharding.name,
        weights=sum(weight.size for weight in weights if weight.role == "policy"),
        trained_weights=sum(weight.size for weight in weights if weight.is_trained),
        longest=footprint.longest,
        limit_key=plan.limit_key,
        pack_tokens=footprint.pack_tokens,
        phases=footprint.phases,
        offloaded=round(footprint.offloaded),
        cache_tokens=footprint.sampler.cache_tokens,
        context_length=footprint.context_length or footprint.longest,
        episodes=plan.episodes,
        checkpoint_files=len(disk.files),
        checkpoint_file_size=max(disk.files),
        checkpoint_size=sum(disk.files),
        model_size=disk.model,
    )

"""The guard against a sampler whose weights are not the trainer's."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

from envhub.agents import Episode, Message, Request, Task, Trajectory, Turn
from envhub.errors import ModelError
from envhub.lightning_modules.models.model_set import ModelSet
from envhub.lightning_modules.packing.batch import Batch
from envhub.lightning_modules.packing.exchange import Exchange
from envhub.lightning_modules.rollouts.runner import RolloutRunner

# Rounding alone gives mean gaps of about 0.00003 in float32 and 0.035 in bfloat16.
_FLOAT32_LIMIT = 0.01
_HALF_LIMIT = 0.2
_ENOUGH_TOKENS = 16
_PROBES = 8
_PROBE_TOKENS = 8
_PROBE_PROMPT = "Name a thing that you could find in a house, and say what it is for."


class LogProbGap(NamedTuple):
    """The mean absolute gap between two models' log-probs, over so many `tokens`."""

    mean: float
    tokens: int

    @classmethod
    def between(cls, batch: Batch, one: Tensor, other: Tensor, version: int | None = None) -> Self:
        """The gap over the tokens that were not forced. With `version`, only those it sampled."""

        def measure() -> tuple[float, int]:
            compared = batch.per_token([version in (None, r.policy_version) for r in batch.records])
            gaps = (one - other).abs()[compared.bool() & batch.drawn()]
            return float(gaps.sum()) / max(len(gaps), 1), len(gaps)

        return cls(*batch.ranks.first(measure))

    @classmethod
    def to_sampler(cls, batch: Batch, models: ModelSet) -> Self:
        """The gap between the policy's current log-probs and those that the sampler recorded."""
        return cls.between(batch, batch.gather(models.logprobs), batch.sampler_logprobs)

    def is_within(self, limit: float) -> bool:
        """Whether the gap is at most `limit`, which is widened for a mean of few tokens."""
        return self.mean <= limit * max(1, math.sqrt(_ENOUGH_TOKENS / max(self.tokens, 1)))

    def check(self, limit: float) -> None:
        if math.isfinite(self.mean) and not self.is_within(limit):  # a NaN skips its step instead
            raise ModelError(
                f"the sampler's log-probs differ from the trainer's by {self.mean:.3g} on average, "
                f"and rounding explains at most {limit:.3g}: its weights are stale, or it computes "
                "another model. `envhub preflight` tests the sync. If the gap is expected, as with "
                "quantization, raise model.max_sampler_gap and set model.importance"
            )


def rounding_limit(dtypes: set[torch.dtype], temperature: float) -> float:
    """The largest gap that rounding explains. A low temperature magnifies it."""
    half = any(dtype.itemsize < 4 for dtype in dtypes)
    return (_HALF_LIMIT if half else _FLOAT32_LIMIT) / min(temperature, 1)


def sample_probes(
    rollouts: RolloutRunner, models: ModelSet, temperature: float, seed: int
) -> Batch:
    """Short replies from the sampler's current weights. Each is a task, so all servers get some."""

    async def probe(task: Task, seed: int) -> Episode:
        messages = (Message("user", _PROBE_PROMPT),)
        reply = await rollouts.sampler.sample(
            Request(messages=messages, max_tokens=_PROBE_TOKENS, temperature=temperature, seed=seed)
        )
        turn = Turn(observation="", anchor="", reply="", action="", reward=0, tokens=reply.tokens)
        return Episode(task=task, trajectories=(Trajectory((turn,)),), termination="done")

    tasks = [Task("probe", str(n)) for n in range(_PROBES)]
    groups = Exchange(rollouts.ranks).gather(rollouts.run(probe, tasks, seed))
    faults = [e.error for group in groups for e in group.episodes if e.faulted]
    if errors := rollouts.ranks.first(lambda: faults):
        raise ModelError(f"the sampler failed a probe: {errors[0]}")
    return Batch(models.packer, [g.trajectories for g in groups], models.policy.model.device)

"""Frozen earlier versions of the policy, to play against."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from envhub.agents import Sampler
from envhub.integrations.transformers import Policy, TransformersSampler
from envhub.validation import PositiveInt, validated


@dataclass(frozen=True, kw_only=True)
@validated
class Snapshots:
    """Keeps earlier versions of the policy for `earlier` seats, starting with the initial weights.

    Attributes:
        every: Iterations between snapshots.
        keep: How many of the latest are kept. Each holds a copy of the trained weights.
    """

    every: PositiveInt = 10
    keep: PositiveInt = 4


class SnapshotPool:
    """A run's snapshots. They always sample in this process, and share the frozen weights."""

    def __init__(self, settings: Snapshots) -> None:
        self._settings = settings
        self._trained: dict[int, dict[str, Tensor]] = {}
        self._frozen: dict[str, Tensor] | None = None
        self._samplers: dict[int, Sampler] = {}

    def samplers(self, policy: Policy, dtype: torch.dtype, version: int) -> dict[int, Sampler]:
        """A sampler for each kept version, after any snapshot that is due. All ranks call it."""
        trained = {name for name, weight in policy.model.named_parameters() if weight.requires_grad}
        if self._frozen is None:
            self._frozen = {n: w.to(dtype) for n, w in policy.weights() if n not in trained}
        is_due = not self._trained or version % self._settings.every == 0
        if is_due and version not in self._trained:
            weights = policy.weights()
            self._trained[version] = {n: w.to(dtype, copy=True) for n, w in weights if n in trained}
        self._trained = dict(sorted(self._trained.items())[-self._settings.keep :])
        self._samplers = {
            v: self._samplers.get(v) or self._make(policy, v, dtype) for v in self._trained
        }
        return self._samplers

    def dump(self) -> dict[int, Any]:
        return {v: {n: w.cpu() for n, w in weights.items()} for v, weights in self._trained.items()}

    def load(self, dumped: dict[int, Any]) -> None:
        self._trained = dict(dumped)
        self._frozen = None
        self._samplers = {}

    def _make(self, policy: Policy, version: int, dtype: torch.dtype) -> Sampler:
        weights = {n: w.to(policy.model.device, dtype) for n, w in self._trained[version].items()}
        self._trained[version] = weights
        return TransformersSampler(policy.with_weights((self._frozen or {}) | weights))

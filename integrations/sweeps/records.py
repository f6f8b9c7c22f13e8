"""What one run of a sweep has measured so far, from its metrics and its summary alone."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from envhub.integrations.evaluation.reports.curves import read_curves
from envhub.integrations.evaluation.reports.totals import COSTS, running_totals
from envhub.integrations.sweeps.folder import RunState, RunStatus, SweepRun

FIGURES = ("success", "score", "loss", "accuracy", "margin")
"""The held-out figures that a report compares. The first that a sweep has is its main figure."""


@dataclass(frozen=True)
class RunRecord:
    """A run's results.

    Attributes:
        curves: For each metric, its value by iteration.
        totals: For each cost, its running total by iteration, as far as it was all counted.
    """

    run: SweepRun
    state: RunState
    status: RunStatus
    summary: dict[str, Any]
    curves: dict[str, dict[int, float]]
    totals: dict[str, dict[float, float]]

    @classmethod
    def read(cls, run: SweepRun) -> Self:
        state = run.state()  # first, so that a run that ends meanwhile has all its metrics
        path = run.folder / "metrics.csv"
        points = read_curves(path) if path.exists() else {}
        curves = {name: {int(x): y for x, y in curve} for name, curve in points.items()}
        totals = {name: running_totals(points, metrics) for name, metrics in COSTS.items()}
        return cls(run, state, run.status(), run.summary(), curves, totals)

    @property
    def is_finished(self) -> bool:
        return self.state == "finished"

    @property
    def iterations(self) -> int:
        logged = max((max(curve) for curve in self.curves.values()), default=0)
        return int(self.summary["iterations"]) if self.is_finished else logged

    @property
    def final(self) -> dict[str, Any]:
        """The held-out result after training. It is empty unless the run is finished."""
        return self.summary.get("val_after", {}) if self.is_finished else {}

    def latest(self) -> dict[str, float]:
        """The figures of the latest validation."""
        curves = {name: self.curves.get(f"val/{name}") for name in FIGURES}
        return {name: curve[max(curve)] for name, curve in curves.items() if curve}

    @cached_property
    def validations(self) -> dict[int, int]:
        """The number of episodes that faulted in each validation, by iteration."""
        steps = {at for name in FIGURES for at in self.curves.get(f"val/{name}", ())}
        faults = {at: self.faults_at("val", at) for at in sorted(steps)}
        if "faults" in self.final:
            faults[self.iterations] = self.final["faults"]
        return faults

    @property
    def latest_faults(self) -> int:
        """The number of episodes that faulted in the latest validation."""
        return self.validations[max(self.validations)] if self.validations else 0

    def faults_at(self, phase: str, iteration: int) -> int:
        count = self.curves.get(f"{phase}/faults", {}).get(iteration, 0)
        return round(count) if math.isfinite(count) else 0

    def faults_until(self, iteration: int | None) -> int:
        """The faults of the validations up to and including an iteration. None stands for all."""
        return sum(n for at, n in self.validations.items() if iteration is None or at <= iteration)

    def cost_of(self, iteration: int) -> dict[str, float]:
        """What training had used up by the end of an iteration, as far as it was all counted."""
        known = {n: round(own[iteration]) for n, own in self.totals.items() if iteration in own}
        return {"iteration": iteration, **known}

    def first_reaching(self, target: float) -> int | None:
        """The first iteration whose held-out success is at least `target`."""
        rounded = float(f"{target:.6g}")  # as metrics.csv is
        successes = self.curves.get("val/success", {}).items()
        return min((at for at, success in successes if success >= rounded), default=None)

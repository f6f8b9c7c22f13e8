"""Comparing checkpoints: each plays the same episodes, and a report shows the differences."""

from envhub.comparison.runner import Comparison, compare
from envhub.integrations.evaluation.settings import CompareSettings

__all__ = ["CompareSettings", "Comparison", "compare"]

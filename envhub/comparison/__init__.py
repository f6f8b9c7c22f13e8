"""Comparing checkpoints or agents: all play the same episodes, and one report covers them."""

from envhub.comparison.runner import Comparison, compare
from envhub.integrations.evaluation.settings import CompareSettings

__all__ = ["CompareSettings", "Comparison", "compare"]

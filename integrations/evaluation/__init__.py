"""Scoring a player, comparing checkpoints in a report, and collecting episodes."""

from envhub.integrations.evaluation.comparison import Comparison, compare
from envhub.integrations.evaluation.rollout_result import RolloutResult
from envhub.integrations.evaluation.rollouts import collect, evaluate
from envhub.integrations.evaluation.settings import CollectSettings, CompareSettings, EvalSettings

__all__ = [
    "CollectSettings",
    "CompareSettings",
    "Comparison",
    "EvalSettings",
    "RolloutResult",
    "collect",
    "compare",
    "evaluate",
]

"""Scoring a player, and collecting episodes."""

from envhub.integrations.evaluation.rollout_result import RolloutResult
from envhub.integrations.evaluation.rollouts import collect, evaluate
from envhub.integrations.evaluation.settings import CollectSettings, EvalSettings

__all__ = ["CollectSettings", "EvalSettings", "RolloutResult", "collect", "evaluate"]

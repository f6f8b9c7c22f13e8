"""Customer service in a shop and at an airline, as in tau2-bench."""

from envhub.envs.tau.env import TauEnv

__all__ = ["TauEnv"]

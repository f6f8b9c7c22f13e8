"""Math problems."""

from envhub.envs.math.env import MathEnv

__all__ = ["MathEnv"]

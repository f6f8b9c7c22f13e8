"""A simulated phone."""

from envhub.envs.mobile.env import MobileEnv

__all__ = ["MobileEnv"]

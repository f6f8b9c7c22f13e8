"""A client of MobileWorld's HTTP API."""

from envhub.envs.mobileworld.env import MobileWorldEnv

__all__ = ["MobileWorldEnv"]

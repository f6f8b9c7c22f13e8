"""The MiniWoB++ tasks, in a real Chromium."""

from envhub.envs.miniwob.env import MiniWoBEnv

__all__ = ["MiniWoBEnv"]

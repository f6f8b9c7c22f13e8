"""An environment that runs on a server."""

from envhub.envs.remote.env import RemoteEnv

__all__ = ["RemoteEnv"]

"""A real Android phone or an emulator, through adb."""

from envhub.envs.android.env import AndroidEnv

__all__ = ["AndroidEnv"]

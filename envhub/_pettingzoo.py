"""Imports PettingZoo, which would otherwise switch the whole process's audio driver."""

import importlib
import os

_driver = os.environ.get("SDL_AUDIODRIVER")
importlib.import_module("pettingzoo")
os.environ.pop("SDL_AUDIODRIVER", None)
os.environ.update({} if _driver is None else {"SDL_AUDIODRIVER": _driver})

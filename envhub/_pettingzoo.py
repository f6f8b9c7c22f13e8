"""Imports PettingZoo, which would otherwise switch the whole process's audio driver."""

import importlib
import os

_driver = os.environ.get("SDL_AUDIODRIVER")
importlib.import_module("pettingzoo")
if _driver is None:
    os.environ.pop("SDL_AUDIODRIVER", None)
else:
    os.environ["SDL_AUDIODRIVER"] = _driver

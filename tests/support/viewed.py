"""Episodes for the viewer's tests."""

import json

import numpy as np

from envhub.agents import EpisodeStore, Image, Task
from tests.support.toys import make_episode, make_turn

SCREEN = Image.of(np.full((200, 100, 3), 200, np.uint8))


def acted(actions, won, task="fork", **fields):
    """An episode in which each letter of `actions` is an action."""
    turns = [make_turn(actions[:n], action=action) for n, action in enumerate(actions)]
    result = {"success": won, "score": float(won)}
    return make_episode(*turns, task=Task("toy", task), **result | fields)


def on_screen(observation="", **action):
    return make_turn(image=SCREEN, observation=observation, action=json.dumps(action))


def stored(folder, *episodes, phase="train", iteration=1):
    """Add episodes to the store of a run's folder, and return the folder."""
    with EpisodeStore(folder / "episodes.sqlite", create=True) as store:
        store.add(episodes, phase=phase, iteration=iteration)
    return folder

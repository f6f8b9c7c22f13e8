"""Playing ALFWorld in tests."""

import json
from collections import defaultdict

import gymnasium as gym

ALFWORLD = "envhub/ALFWorld-v0"


def make(**kwargs):
    return gym.make(ALFWORLD, **{"max_episode_steps": -1} | kwargs)


def random_command(rng, actions):
    """Balanced over verbs, or nearly every step would be a walk."""
    by_verb = defaultdict(list)
    for action in actions:
        by_verb[action.split()[0]].append(action)
    return rng.choice(by_verb[rng.choice(sorted(by_verb))])


def follow_expert(env, limit=50):
    """The expert's commands up to its win, or None if it does not win."""
    commands = []
    for _ in range(limit):
        commands.append(env.unwrapped.expert_action())
        *_, info = env.step(commands[-1])
        assert info["valid"]
        if info["success"]:
            return commands
    return None


def edit(path, part, old, new):
    game = json.loads(path.read_text())
    assert old in game[part]
    path.write_text(json.dumps(game | {part: game[part].replace(old, new)}))

"""The checker, on environments that break the contract."""

import random

import gymnasium as gym
import pytest

import envhub


class Door(envhub.TextEnv):
    """A one-step environment that has the flaw it is asked to have."""

    simulated = True

    def __init__(self, split="train", flaw=None):
        super().__init__(split)
        self.flaw = flaw
        self.tasks = ["shared" if flaw == "overlap" else f"{split} door"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.task = self.choose_task(options)
        return f"A door {random.random() if self.flaw == 'random' else ''}", self.info(True, False)

    def step(self, action):
        if self.flaw == "raises":
            action.split()[0]
        done = action == "open" or self.flaw == "free"
        return "A door", float(done), done, False, self.info(action in ("open", "wait"), done)

    def expert_action(self):
        return "wait" if self.flaw == "lazy" else "open"

    def info(self, valid, done):
        info = {
            "task": self.task, "source": "toy", "instruction": "Open it.", "anchor": str(done),
            "actions": ("open", "wait", *["kick"] * (self.flaw == "listed")), "valid": valid,
            "score": int(done) if self.flaw == "int" else float(done), "success": done,
        }  # fmt: skip
        return {key: value for key, value in info.items() if key != self.flaw}


gym.register("Door-v0", Door, max_episode_steps=20)


def test_a_sound_environment_passes():
    assert envhub.check_env("Door-v0") is None


@pytest.mark.parametrize(
    ("flaw", "advice"),
    [
        ("anchor", "lacks 'anchor'"),
        ("int", "must always be a float"),
        ("random", "self.np_random"),
        ("raises", "Any string is a legal action"),
        ("free", "passed by doing nothing"),
        ("lazy", "expert does not succeed"),
        ("listed", "'kick' is listed"),
        ("overlap", "in val and in test"),
    ],
)
def test_each_flaw_is_named(flaw, advice):
    with pytest.raises(envhub.ContractError, match=advice):
        envhub.check_env("Door-v0", flaw=flaw)

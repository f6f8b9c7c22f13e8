"""A whole environment: guess a number from hints.

Run these in this folder:

    envhub check guess:Guess-v0
    envhub eval guess:Guess-v0 --player random
"""

from typing import Any

import gymnasium as gym

import envhub

SPLITS = {"test": range(20), "val": range(20, 40), "train": range(40, 1000), "all": range(1000)}


class Guess(envhub.TextEnv):
    guide = "Find the secret digit. After each guess you are told to go higher or lower."
    simulated = True

    def __init__(self, split: envhub.Split = "train") -> None:
        super().__init__(split)
        self.tasks = [str(number) for number in SPLITS[split]]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        self.task = self.choose_task(options)
        self.secret = int(self.task) * 7 % 10
        self.low = 0
        self.high = 9
        return "Guess a digit.", self.info(valid=True, won=False)

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        if action not in self.digits():
            return "That can't be it.", 0.0, False, False, self.info(valid=False, won=False)
        if int(action) == self.secret:
            return "Right!", 1.0, True, False, self.info(valid=True, won=True)
        if int(action) < self.secret:
            self.low = int(action) + 1
            hint = "Higher."
        else:
            self.high = int(action) - 1
            hint = "Lower."
        return hint, 0.0, False, False, self.info(valid=True, won=False)

    def expert_action(self) -> str:
        return str((self.low + self.high) // 2)

    def digits(self) -> tuple[str, ...]:
        return tuple(map(str, range(self.low, self.high + 1)))

    def info(self, valid: bool, won: bool) -> dict[str, Any]:
        return {
            "task": self.task,
            "source": "generated",
            "instruction": "Guess the secret digit.",
            "actions": self.digits(),
            "valid": valid,
            "score": float(won),
            "success": won,
            "anchor": f"{self.low}-{self.high}",
        }


gym.register("Guess-v0", Guess, max_episode_steps=4)

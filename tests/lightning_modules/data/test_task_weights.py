"""An environment's `task_weights` decide every draw of its tasks."""

import json
from collections import Counter

import gymnasium as gym
import pytest

from envhub import ConfigError, TextEnv
from envhub.agents import EnvPool
from envhub.cli import main
from envhub.lightning_modules import TaskDataModule

ENV = "Weighed-v0"


class Weighed(TextEnv):
    """Only the task `heavy` can be won."""

    simulated = True
    tasks = ("never", "light", "heavy")

    def __init__(self, split="train", weights=(0, 1, 4)):
        super().__init__(split)
        self.task_weights = weights

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._task = self.choose_task(options)
        return self._task, {}

    def step(self, action):
        return "", float(self._task == "heavy"), True, False, {}


@pytest.fixture(autouse=True)
def _registered():
    gym.register(ENV, Weighed)
    yield
    del gym.registry[ENV]


def trained_on(count):
    data = TaskDataModule(ENV, groups=count)
    feed = data.train_dataloader()
    feed.seed = 0
    return [task.id for task in feed.draw(ENV, 0)]


@pytest.mark.parametrize(
    "draw",
    [
        lambda count: [Weighed().reset(seed=seed)[0] for seed in range(count)],
        lambda count: [task.id for task in EnvPool(ENV).sample_tasks(count)],
        trained_on,
    ],
    ids=["reset", "sample", "training"],
)
def test_tasks_come_in_proportion_to_their_weights(draw):
    counts = Counter(draw(1000))
    assert counts.keys() == {"light", "heavy"}
    assert counts["heavy"] == pytest.approx(800, abs=40)


def test_a_report_counts_a_task_as_often_as_it_was_drawn(tmp_path):
    assert main(["eval", ENV, "--player=random", "--tasks=40", f"--report={tmp_path}"]) == 0
    [figures] = json.loads((tmp_path / "report.json").read_text())["checkpoints"]
    wins = sum(task.id == "heavy" for task in EnvPool(ENV, split="test").sample_tasks(40))
    assert (figures["tasks"], figures["success"]) == (40, wins / 40)


@pytest.mark.parametrize("weights", [(1, 2), (0, 0, 0), (1, -1, 1), (1, 1, float("nan")), "abc"])
def test_wrong_weights_are_refused(weights):
    with pytest.raises(ConfigError, match="task_weights must be 3 finite numbers"):
        EnvPool(ENV, {"weights": weights})

"""An estimator of your own. From this folder:

lightning fit --config ../configs/tiny_grpo.yaml --model.estimator median.MedianBaseline
"""

from dataclasses import dataclass
from statistics import median

from envhub.agents import Group
from envhub.lightning_modules import Estimator


@dataclass
class MedianBaseline(Estimator):
    """An episode's reward minus the group's median, multiplied by `decay` for each later turn."""

    decay: float = 0.9

    def __call__(self, group: Group) -> list[list[float]]:
        baseline = median(trajectory.reward for trajectory in group.trajectories)
        return [
            [(t.reward - baseline) * self.decay**left for left in reversed(range(len(t.turns)))]
            for t in group.trajectories
        ]

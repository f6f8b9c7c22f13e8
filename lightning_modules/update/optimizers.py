"""A config's optimizer: tried out before any model loads, then built and fitted to checkpoints."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from envhub.errors import ConfigError, describe
from envhub.lightning_modules.algorithms.critic import Critic

MakeOptimizer = Callable[[Iterable[Tensor]], Optimizer]


class OptimizerSpec:
    """An optimizer with one parameter group for the policy, and one for any critic.

    It learns the optimizer's settings from one step on toy weights, which also exposes bad ones.

    Attributes:
        name: The name of the optimizer's class.
        elementwise: Whether it treats a matrix as it treats the same numbers in a row.
    """

    def __init__(self, make: MakeOptimizer, critic: Critic | None) -> None:
        matrix = torch.ones(2, 2)
        row = torch.ones(4)
        trial = _try_out(make, [matrix, row])
        self._make = make
        self._state_keys = set(trial.state[row])
        self.name = type(trial).__name__
        has_same_keys = set(trial.state[matrix]) == self._state_keys
        self.elementwise = has_same_keys and torch.allclose(matrix.flatten(), row, 1e-6, 0)
        settings = {key: value for key, value in trial.param_groups[0].items() if key != "params"}
        self._group_settings = [settings]
        if critic:
            critic_lr = {} if critic.lr is None else {"lr": critic.lr}
            self._group_settings.append(settings | critic_lr)

    def build(self, policy: Sequence[Tensor], critic: Sequence[Tensor] = ()) -> Optimizer:
        """An optimizer of the policy's trained weights, and of the critic's."""
        optimizer = self._make(policy)
        if critic:
            optimizer.add_param_group({"params": critic} | self._group_settings[1])
        return optimizer

    def set_learning_rates(self, optimizer: Optimizer, factor: float) -> None:
        """Set each group's learning rate to `factor` times the configured one."""
        for group, settings in zip(optimizer.param_groups, self._group_settings, strict=True):
            group["lr"] = settings["lr"] * factor

    def adapt(self, saved: dict[str, Any]) -> None:
        """Give a checkpoint's optimizer state the config's settings, such as betas and decay."""
        for state in saved["state"].values():
            if missing := self._state_keys - state.keys():
                raise ConfigError(
                    f"model.optimizer can't change with --ckpt_path to need {min(missing)}"
                )
        for group, settings in zip(saved["param_groups"], self._group_settings, strict=True):
            group.update(settings)


def _try_out(make: MakeOptimizer, weights: list[Tensor]) -> Optimizer:
    """An optimizer that has taken one step on `weights`, which have four numbers each."""
    for weight in weights:
        weight.grad = torch.tensor([0.0, 1.0, 2.0, 4.0]).view_as(weight)
    try:
        optimizer = make(weights)
        optimizer.step()
    except Exception as error:
        raise ConfigError(f"model.optimizer can't be used: {describe(error)}") from error
    if not all(weight.isfinite().all() for weight in weights):
        raise ConfigError("model.optimizer makes weights that are not finite: check its lr and eps")
    return optimizer

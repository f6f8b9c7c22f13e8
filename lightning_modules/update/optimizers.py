"""Trying out a config's optimiser, so that a bad one shows before a model is loaded."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

from envhub.errors import ConfigError, describe


class OptimizerInfo(NamedTuple):
    """An optimiser's class, its settings, and what it keeps for each weight.

    Attributes:
        elementwise: Whether it treats a matrix as it treats the same numbers in a row.
    """

    name: str
    settings: dict[str, Any]
    state: set[str]
    elementwise: bool


def try_out(make: Callable[[Iterable[Tensor]], Optimizer]) -> OptimizerInfo:
    weights = [torch.ones(2, 2), torch.ones(4)]
    for weight in weights:
        weight.grad = torch.tensor([0.0, 1.0, 2.0, 4.0]).view_as(weight)
    try:
        optimizer = make(weights)
        optimizer.step()
    except Exception as error:
        raise ConfigError(f"model.optimizer can't be used: {describe(error)}") from error
    if not all(weight.isfinite().all() for weight in weights):
        raise ConfigError("model.optimizer makes weights that are not finite: check its lr and eps")
    settings = {key: value for key, value in optimizer.param_groups[0].items() if key != "params"}
    matrix, row = (set(optimizer.state[weight]) for weight in weights)
    elementwise = matrix == row and torch.allclose(weights[0].flatten(), weights[1], 1e-6, 0)
    return OptimizerInfo(type(optimizer).__name__, settings, row, elementwise)

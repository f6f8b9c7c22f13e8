"""PettingZoo's own tests, for an environment of text."""

import contextlib
import io
import warnings
from collections.abc import Callable
from typing import Any

from pettingzoo import AECEnv
from pettingzoo.utils.wrappers.base import BaseWrapper

from envhub.errors import ContractError, describe

_CYCLES = 100


def check_with_pettingzoo(make: Callable[[], Any]) -> None:
    """Raise `ContractError` unless the game passes PettingZoo's API and seed tests."""
    from pettingzoo.test.api_test import api_test
    from pettingzoo.test.parallel_test import parallel_api_test
    from pettingzoo.test.seed_test import parallel_seed_test, seed_test

    try:
        with (
            contextlib.closing(make()) as game,
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            if isinstance(game, AECEnv):
                api_test(_WithDtype(game), _CYCLES)
                seed_test(make, _CYCLES)
            else:
                parallel_api_test(game, _CYCLES)
                parallel_seed_test(make, _CYCLES)
    except Exception as error:
        raise ContractError(f"PettingZoo's tests fail: {describe(error)}") from error


class _TextWithDtype(str):
    dtype: Any


class _WithDtype(BaseWrapper[Any, Any, Any]):
    """Gives each text observation a `dtype`, which `api_test` reads."""

    def observe(self, agent: Any) -> Any:
        observation = super().observe(agent)
        if not isinstance(observation, str):
            return observation
        text = _TextWithDtype(observation)
        text.dtype = self.observation_space(agent).dtype
        return text

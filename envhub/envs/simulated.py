"""The base class of the simulated environments, which makes copies cheap."""

import copy
from typing import Any, ClassVar, Self

import numpy as np

from envhub.contract import TextEnv


class SimulatedEnv(TextEnv):
    """An environment whose state is small immutable data, over content that copies share."""

    _shared: ClassVar[frozenset[str]] = frozenset()
    """Attributes whose values are replaced but never changed, so that a copy can share them."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        clone = memo[id(self)] = object.__new__(type(self))
        for name, value in vars(self).items():
            shared = name in self._shared or name in ("spec", "tasks")
            vars(clone)[name] = value if shared else _copy(value, memo)
        return clone


def _copy(value: object, memo: dict[int, Any]) -> object:
    """A deep copy. NumPy's own copy of a generator is slow: it seeds one from the system first."""
    if type(value) is np.random.Generator and id(value) not in memo:
        bits = value.bit_generator
        clone = type(bits)(copy.copy(bits.seed_seq))  # type: ignore[arg-type]
        clone.state = bits.state
        memo[id(value)] = np.random.Generator(clone)
    return copy.deepcopy(value, memo)

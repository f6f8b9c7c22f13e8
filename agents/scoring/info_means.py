"""The means of the numbers that an environment adds to `info`."""

import logging
import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from statistics import fmean
from typing import Any

from envhub.own_info import NOT_FINITE, as_plain, leaves

_log = logging.getLogger(__name__)

MAX_INFO_NAMES = 64
"""How many names get means. An environment may make up new keys without end."""

_LARGEST = 1e38  # metrics are float32


@dataclass(frozen=True, kw_only=True)
class InfoSummary:
    """The figures of one number in the turns' `info`. A flag counts as 0 or 1.

    Attributes:
        last: The mean over trajectories of its last value, which suits a counter or a result.
        mean: Its mean over the turns that have it, which suits an event or a cost per step.
        turns: How many turns have it.
    """

    last: float
    mean: float
    turns: int


class InfoTally:
    """Adds up the numbers in trajectories' infos, with the same result in any order."""

    def __init__(self) -> None:
        self._lasts: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
        self._sums: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
        self._turns = defaultdict[str, int](int)

    def add(self, infos: Iterable[Mapping[str, Any]]) -> None:
        """Add one trajectory, given the `info` of each of its turns."""
        series = defaultdict[str, list[float]](list)
        for info in filter(None, infos):
            for name, value in leaves(as_plain(info)):
                if isinstance(value, int | float) and abs(value) < _LARGEST:
                    series[name].append(value)
                elif isinstance(value, int | float) or value in NOT_FINITE:
                    _warn_of_not_finite(name)
        for name, values in series.items():
            self._lasts[name].append(values[-1])
            self._sums[name].append(math.fsum(values))
            self._turns[name] += len(values)

    def summary(self) -> dict[str, InfoSummary]:
        """The figures by name. Of too many names, those that the most turns have are kept."""
        names = sorted(self._turns, key=lambda name: (-self._turns[name], name))
        if len(names) > MAX_INFO_NAMES:
            warn_of_too_many_names()
        return {
            name: InfoSummary(
                last=fmean(self._lasts[name]),
                mean=math.fsum(self._sums[name]) / self._turns[name],
                turns=self._turns[name],
            )
            for name in sorted(names[:MAX_INFO_NAMES])
        }


@cache
def warn_of_too_many_names() -> None:
    """Say, once in a process, that some numbers have no means."""
    _log.warning(
        f"The environment's info has over {MAX_INFO_NAMES} different numbers, and the rest get no "
        "means. Turns keep them all."
    )


@lru_cache(maxsize=1_024)
def _warn_of_not_finite(name: str) -> None:
    _log.warning(f"info[{name!r:.100}] is not finite in some turns, which its means leave out.")

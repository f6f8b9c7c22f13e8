"""Goals, numbered by their position in the original's shuffled order."""

import bisect
import itertools
import json
import math
import random
from array import array
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from envhub.envs.webshop.content.mapped_files import (
    MappedTexts,
    load_array,
    load_numbers,
    save_array,
)
from envhub.envs.webshop.content.products import Instruction, Product
from envhub.errors import DataError

GoalSet = Literal["synthetic", "human"]
GOAL_SETS: tuple[GoalSet, ...] = ("synthetic", "human")

SEED = 233  # the original's, for the shuffle; here it also fixes prices and price caps
MAX_GOALS = 200_000_000

_PRICE_CAPS = [10.0 * step for step in range(1, 100)]
_NO_CAP = 1_000_000.0

GoalOption = str | tuple[str, str]
"""A value in a human goal; a (group, value) pair in a synthetic one."""


class ShoppingGoal(NamedTuple):
    """What the shopper is asked for. `product`, at `position`, is the one it was written from."""

    instruction: str
    attributes: Sequence[str]
    options: Sequence[GoalOption]
    price_cap: float
    product: Product
    position: int

    def option_values(self) -> list[str]:
        return [option if isinstance(option, str) else option[1] for option in self.options]


class GoalWriter:
    """Collects one set's instructions in file order. Each stands for a run of goals."""

    def __init__(self, name: GoalSet, write_instruction: Callable[[str], None]) -> None:
        self._name = name
        self._write_instruction = write_instruction
        self._positions = array("i")
        self._starts = array("q", [0])
        self._prices = array("d")

    def add(self, instruction: Instruction, product: Product, position: int) -> None:
        combinations = math.prod(map(len, product.options.values()))
        total = self._starts[-1] + (combinations if instruction.options is None else 1)
        if total > MAX_GOALS:
            raise DataError(
                f"product {product.asin}, with {combinations:,} combinations of options, takes "
                f"the catalog past the limit of {MAX_GOALS:,} goals"
            )
        self._write_instruction(json.dumps(instruction))
        self._positions.append(position)
        self._starts.append(total)
        self._prices.append(product.price)

    def save(self, folder: Path, rng: random.Random) -> None:
        """Draw the price caps and write the goals. `rng` must have just drawn the prices."""
        caps = [_draw_cap(price, rng) for price in self._prices]
        order = array("i", range(self._starts[-1]))
        random.Random(SEED).shuffle(order)
        save_array(folder, f"{self._name}.caps", caps, np.float64)
        save_array(folder, f"{self._name}.positions", self._positions, np.int32)
        save_array(folder, f"{self._name}.starts", self._starts, np.int64)
        save_array(folder, f"{self._name}.order", order, np.int32)


def _draw_cap(price: float, rng: random.Random) -> float:
    first = bisect.bisect_right(_PRICE_CAPS, price)
    candidates = _PRICE_CAPS[first : first + 4]
    return max(rng.sample(candidates, 2)) if len(candidates) >= 2 else _NO_CAP


class GoalTable:
    """One set of goals. They are put together on demand: the full catalog has millions."""

    def __init__(self, folder: Path, name: GoalSet, product: Callable[[int], Product]) -> None:
        self._product = product
        self._instructions = MappedTexts(folder, name)
        self._caps = load_numbers(folder, f"{name}.caps")
        self._starts = load_numbers(folder, f"{name}.starts")
        self._positions = load_array(folder, f"{name}.positions")
        self._order: NDArray[np.int32] = load_array(folder, f"{name}.order")

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, number: int) -> ShoppingGoal:
        unshuffled = int(self._order[number])
        run = bisect.bisect_right(self._starts, unshuffled) - 1
        return self._goals_of(run)(unshuffled - self._starts[run])

    def product_ranks(self) -> NDArray[np.intp]:
        """For each goal, the rank of its product among the products that have goals."""
        _, ranks = np.unique(self._positions, return_inverse=True)
        return ranks.repeat(np.diff(self._starts))[self._order]

    @cached_property
    def rarity(self) -> NDArray[np.float64]:
        """For each goal, the mean over its attributes of 1 / (how many goals list that one)."""
        sizes = np.diff(self._starts)
        lists = [json.loads(self._instructions[run])[1] for run in range(len(sizes))]
        counts = Counter[str]()
        for attributes, size in zip(lists, sizes.tolist(), strict=True):
            for attribute in attributes:
                counts[attribute] += size
        means = [fmean([1 / max(counts[a], 1) for a in attributes] or [0]) for attributes in lists]
        return np.repeat(np.array(means), sizes)[self._order]

    def judge(self, test: Callable[[Sequence[ShoppingGoal]], Sequence[bool]]) -> NDArray[np.bool_]:
        """A verdict for each goal. `test` gets the goals of one instruction at a time."""
        verdicts = np.empty(len(self), bool)
        for run, (start, end) in enumerate(itertools.pairwise(self._starts)):
            if start < end:
                goal_at = self._goals_of(run)
                verdicts[start:end] = test([goal_at(index) for index in range(end - start)])
        return verdicts[self._order]

    def _goals_of(self, run: int) -> Callable[[int], ShoppingGoal]:
        """A function from an index within one instruction's run of goals to that goal."""
        text, attributes, human_options = json.loads(self._instructions[run])
        position = int(self._positions[run])
        cap = self._caps[run]
        product = self._product(position)
        price = "" if cap == _NO_CAP else f", and price lower than {cap:.2f} dollars"

        def goal(index: int) -> ShoppingGoal:
            if human_options is not None:
                return ShoppingGoal(text + price, attributes, human_options, cap, product, position)
            options: list[tuple[str, str]] = []
            for group in sorted(product.options, reverse=True):  # the last group varies fastest
                index, choice = divmod(index, len(product.options[group]))
                options.insert(0, (group, product.options[group][choice]))
            wanted = ", and ".join(f"{group}: {value}" for group, value in options)
            instruction = f"{text} with {wanted}{price}" if options else text + price
            return ShoppingGoal(instruction, attributes, options, cap, product, position)

        return goal

"""A small task with tools, registered as a user would."""

from typing import Literal

from envhub.tools import register_task


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def spell(digit: int, case: Literal["lower", "upper"] = "lower") -> str:
    """Write a digit as a word."""
    word = ["zero", "one", "two"][digit]
    return word.upper() if case == "upper" else word


ROWS = [{"question": f"What is {n} + 2?", "answer": n + 2, "split": "train"} for n in range(30)]
SUMS = "tests.support.sums:Sums-v0"
register_task("Sums-v0", tasks=ROWS, tools=[add, spell], forkable=True)

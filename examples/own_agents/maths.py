"""A Strands agent with a tool of its own, and a reward for the number in its last words."""

import re

from strands import Agent, tool
from strands.models import Model

from envhub.tools import Attempt, calculator


@tool
def calculate(expression: str) -> str:
    """Work out an arithmetic expression."""
    return calculator(expression)


def make_agent(model: Model) -> Agent:
    return Agent(model, tools=[calculate], system_prompt="Calculate, then give only the result.")


def reward(attempt: Attempt) -> float:
    """Full marks if the last number is right, and a little for having calculated it."""
    right = attempt.task["answer"]
    numbers = re.findall(r"-?\d+", attempt.answer.replace(",", ""))
    calculated = any(result == right for _, result in attempt.calls)
    return 1.0 if numbers[-1:] == [right] else 0.3 * calculated

"""Tool use in several steps: an order leads to its customer, and the customer to a city."""

from collections.abc import Sequence

from strands import Agent, tool
from strands.models import Model

from envhub.agents import Message
from envhub.tools import Attempt

CITIES = ("Lyon", "Porto", "Graz", "Turku", "Ghent", "Bergen", "Split")


@tool
def customer_of(order: str) -> str:
    """The id of the customer who placed an order, such as A17."""
    return f"C{int(order.removeprefix('A')) * 7 % 41}"


@tool
def city_of(customer: str) -> str:
    """The city in which a customer lives, such as C5."""
    return CITIES[int(customer.removeprefix("C")) % len(CITIES)]


def make_agent(model: Model) -> Agent:
    guide = "Look up the order's customer, then the customer's city. Answer with the city alone."
    return Agent(model, tools=[customer_of, city_of], system_prompt=guide)


def reward(attempt: Attempt) -> float:
    """A quarter for each right look-up, and half for the answer."""
    customer = customer_of(attempt.task["order"])
    city = city_of(customer)
    results = {result for _, result in attempt.calls}
    return 0.25 * len(results & {customer, city}) + 0.5 * (attempt.answer.strip(" .") == city)


def known_so_far(messages: Sequence[Message]) -> str:
    """GiGPO then compares turns that know the same, however they came to know it."""
    return str(sorted({m.content for m in messages if m.role == "tool" and not m.failed}))

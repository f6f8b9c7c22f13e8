"""A support task over SQLite: the user wants an order canceled, and names it only when asked."""

import sqlite3
from pathlib import Path

import gymnasium as gym

from envhub.agents.sampling.tool_calls import write_call
from envhub.tools import Attempt, register_task

ROWS = [
    {"id": order, "question": "Cancel my order.", "order": order, "script": [f"It is {order}."]}
    for order in ("A1", "B2", "C3", "D4")
]


def setup(attempt):
    db = attempt.state["db"] = sqlite3.connect(":memory:")
    db.execute("CREATE TABLE orders (id, status)")
    db.executemany("INSERT INTO orders VALUES (?, 'open')", [[row["order"]] for row in ROWS])


def teardown(attempt):
    attempt.state["db"].close()
    if log := attempt.task.get("log"):
        with Path(log).open("a") as file:
            file.write(f"{attempt.task['id']}\n")


def cancel_in(db, order):
    if not db.execute("UPDATE orders SET status = 'canceled' WHERE id = ?", [order]).rowcount:
        raise LookupError(f"no order {order}")
    return "Canceled."


def cancel(order: str, attempt: Attempt) -> str:
    """Cancel an order."""
    return cancel_in(attempt.state["db"], order)


async def count(attempt: Attempt) -> int:
    """Count the open orders."""
    query = "SELECT count(*) FROM orders WHERE status = 'open'"
    return attempt.state["db"].execute(query).fetchone()[0]


def reward(attempt):
    canceled = attempt.state["db"].execute("SELECT id FROM orders WHERE status = 'canceled'")
    return canceled.fetchall() == [(attempt.task["order"],)]


def register(**settings):
    defaults = {"tasks": ROWS, "reward": reward, "setup": setup, "teardown": teardown}
    gym.registry.pop("Helpdesk-v0", None)
    register_task("Helpdesk-v0", **defaults | {"user": "script"} | settings)
    return "Helpdesk-v0"


def clerk(request):
    """A rule for a sampler: ask for the order, cancel it, and say so."""
    last = request.messages[-1]
    if last.role == "tool":
        return "That is done."
    if "It is " in last.content:
        return write_call("cancel", {"order": last.content.rpartition("It is ")[2][:2]})
    return "Which order?\nTell me its id."

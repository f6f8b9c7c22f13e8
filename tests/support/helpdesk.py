"""A support task over SQLite: the user wants an order canceled, and names it only when asked."""

import asyncio
import sqlite3
import time
from pathlib import Path

import gymnasium as gym

from envhub.agents import EnvPool, ModelPlayer, MultiTurn, RolloutEngine
from envhub.agents.sampling.tool_calls import write_call
from envhub.tools import Attempt, register_task
from tests.support.scripts import Script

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


def stop_in_a_tool(isolation, log):
    """Cancel a run while a tool blocks, as Ctrl-C does."""

    def block() -> None:
        log.touch()
        time.sleep(0.5)

    async def run(envs):
        workflow = MultiTurn(envs, ModelPlayer(Script(write_call("block", {}))))
        playing = asyncio.create_task(RolloutEngine().run_async(workflow, [envs.task(0)]))
        while not log.exists():
            await asyncio.sleep(0.01)
        playing.cancel()

    env = register(tasks=[ROWS[0] | {"log": str(log)}], tools=[block])
    asyncio.run(run(EnvPool(env, isolation=isolation)))

"""Playing `Tau-v0`, and a small data folder in the official layout."""

import json
from random import Random

from envhub.envs.tau.generated import airline_records, retail_records
from envhub.envs.tau.generated.drafts import draw_profile


def tables_of(records):
    rng = Random(0)
    return records.draw_tables(rng, draw_profile(rng))


def call(name, **arguments):
    return json.dumps({"name": name, "arguments": arguments})


def follow_expert(env):
    """The expert's actions to the end of the episode, and the last info."""
    actions = []
    for _ in range(100):
        actions.append(env.unwrapped.expert_action())
        *_, terminated, truncated, info = env.step(actions[-1])
        if terminated or truncated:
            break
    return actions, info


def row(task_id, *actions, **criteria):
    instructions = {
        "domain": "retail",
        "reason_for_call": "You changed your mind.\n\nCancel the order.",
        "known_info": "You are Zoë.",
        "unknown_info": None,
        "task_instructions": "Be brief.",
    }
    return {
        "id": task_id,
        "user_scenario": {"persona": None, "instructions": instructions},
        "initial_state": None,
        "evaluation_criteria": {"actions": [*map(json.loads, actions)], **criteria},
    }


def write_data(root):
    """Write three retail tasks and an airline task. Returns the action that solves task `0`."""
    shop = tables_of(retail_records)
    order = next(key for key, order in shop["orders"].items() if order["status"] == "pending")
    cancel = call("cancel_pending_order", order_id=order, reason="no longer needed")
    judged = {"reward_basis": ["DB", "NL_ASSERTION"], "communicate_info": ["1200"]}
    retail = [
        row("0", call("get_order_details", order_id="#W0"), cancel),
        row("1", cancel, **judged, nl_assertions=["It gives the total.", "It is polite."]),
        row("2", cancel, **judged, nl_assertions=None),
    ]
    domains = {
        "retail": (shop, retail),
        "airline": (tables_of(airline_records), [row("0", communicate_info=["No"])]),
    }
    for domain, (tables, rows) in domains.items():
        folder = root / "domains" / domain
        folder.mkdir(parents=True)
        ids = [each["id"] for each in rows]
        splits = {"train": ids[:2], "test": ids[2:], "base": ids}
        for name, data in {"db": tables, "tasks": rows, "split_tasks": splits}.items():
            text = json.dumps(data, indent=1, ensure_ascii=False)
            (folder / f"{name}.json").write_text(text, encoding="utf-8")
        (folder / "policy.md").write_text(f"# {domain}\nBe fair.\n")
    (root / "user_simulator").mkdir()
    (root / "user_simulator/simulation_guidelines.md").write_text("Play a customer.\nBe real.\n")
    return cancel

"""Tau-v0: the time of a reset, a tool call, a copy and scoring, and what doing nothing wins."""

import copy
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import gymnasium as gym
from harness import make_parser, report

from envhub.tools.conversations.speech import read_speech

T = TypeVar("T")

GENERATED_TASKS = 1_000


def measure(**settings: Any) -> dict[str, Any]:
    """The expert plays each task. Its last step is the one that scores the episode."""
    started = time.perf_counter()
    env = gym.make("envhub:envhub/Tau-v0", **settings)
    env.reset(seed=0)
    opening_seconds = time.perf_counter() - started
    inner: Any = env.unwrapped
    tasks = inner.tasks[:GENERATED_TASKS]
    milliseconds = defaultdict[str, list[float]](list)

    def timed(name: str, function: Callable[[], T]) -> T:
        started = time.thread_time()
        result = function()
        milliseconds[name].append(1e3 * (time.thread_time() - started))
        return result

    expert_wins = 0
    for task in tasks:
        _, info = timed("reset", partial(env.reset, options={"task": task}))
        while info["actions"]:
            action = inner.expert_action()
            timed("copy", partial(copy.deepcopy, env))
            name = "call" if read_speech(action) is None else "message"
            info = timed(name, partial(env.step, action))[4]
        milliseconds["scoring"].append(milliseconds["message"].pop())
        expert_wins += info["success"]
    times = {
        f"{name}_ms": {"median": statistics.median(own), "highest": max(own)}
        for name, own in milliseconds.items()
        if own
    }
    return {
        "tasks": len(tasks),
        "expert_wins": expert_wins,
        "doing_nothing_wins": sum(wins_by_doing_nothing(env, task) for task in tasks),
        "opening_seconds": opening_seconds,
        **times,
    }


def wins_by_doing_nothing(env: gym.Env[str, str], task: str) -> bool:
    _, info = env.reset(options={"task": task})
    while info["actions"]:
        info = env.step("I am sorry.")[4]
    return bool(info["success"])


def main() -> None:
    parser = make_parser(__doc__)
    reference = os.environ.get("ENVHUB_REFERENCE_DATA")
    parser.add_argument(
        "--data-dir",
        default=reference and Path(reference, "tau"),
        help="the official data (default: $ENVHUB_REFERENCE_DATA/tau)",
    )
    args = parser.parse_args()
    results: dict[str, Any] = {}
    for domain in ("retail", "airline"):
        results[f"generated_{domain}"] = measure(domain=domain, split="test")
        results[f"official_{domain}"] = (
            measure(domain=domain, split="all", data_dir=args.data_dir, user=["Hello."])
            if args.data_dir
            else "not run: give --data-dir"
        )
    report(results, args.json)


if __name__ == "__main__":
    main()

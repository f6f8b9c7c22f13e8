"""The WebShop part of `envs.py`."""

import json
import random
import statistics
import time
from pathlib import Path
from typing import Any

from harness import in_fresh_process, peak_megabytes

FULL_SIZE = 1_181_436
PASSES = 5
QUERIES = 300


def make(**kwargs: Any) -> Any:
    """Imports happen here, so that a fresh process counts them in its start-up time."""
    import gymnasium as gym

    return gym.make("envhub:envhub/WebShop-v0", split="all", **kwargs)


def start_up(data_dir: Path) -> dict[str, float]:
    started = time.perf_counter()
    make(data_dir=data_dir).reset(seed=0)
    return {"seconds": time.perf_counter() - started, "peak_mb": peak_megabytes()}


def replay(folder: Path) -> dict[str, float]:
    """One pass over the recorded episodes, resets included, with nothing warmed up."""
    with (folder / "episodes.jsonl").open(encoding="utf-8") as file:
        episodes = [
            (e["goal_set"], str(e["goal_index"]), [step["action"] for step in e["steps"]])
            for e in map(json.loads, file)
        ]
    envs = {goals: make(data_dir=folder / "data", goals=goals) for goals in ("synthetic", "human")}
    started = time.process_time()
    for goals, task, actions in episodes:
        env = envs[goals]
        env.reset(options={"task": task})
        for action in actions:
            env.step(action)
    seconds = time.process_time() - started
    steps = sum(len(actions) for *_, actions in episodes)
    return {"steps": steps, "rate": steps / seconds, "peak_mb": peak_megabytes()}


def measure_real(folder: Path) -> dict[str, float]:
    first = in_fresh_process(start_up, folder / "data")
    starts = [in_fresh_process(start_up, folder / "data") for _ in range(PASSES)]
    passes = [in_fresh_process(replay, folder) for _ in range(PASSES)]
    return {
        "steps": passes[0]["steps"],
        "steps_per_cpu_second": statistics.median(p["rate"] for p in passes),
        "slowest_pass": min(p["rate"] for p in passes),
        "ready_seconds": statistics.median(start["seconds"] for start in starts),
        "first_ready_seconds": first["seconds"],
        "peak_mb": max(run["peak_mb"] for run in [first, *passes]),
    }


def write_catalogue(folder: Path, size: int) -> None:
    """A generated catalogue in the official format, as costly to index as real text.

    Generated products are terse, so each description gets words from a Zipf distribution, which
    brings it to the real catalogue's 108 terms a product and gives a vocabulary of millions.
    """
    import numpy as np

    from envhub.envs.webshop.content.generator import GeneratedProducts

    rng = np.random.default_rng(0)
    with (
        (folder / "items_shuffle.json").open("w") as products,
        (folder / "items_ins_v2.json").open("w") as attributes,
    ):
        for number, (item, details) in enumerate(GeneratedProducts(size).items()):
            ranks = np.exp(rng.random(rng.integers(10, 160)) * np.log(2e6)).astype(int) + 2
            item["full_description"] += "".join(f" w{rank:x}" for rank in ranks.tolist())
            products.write(f"{',' if number else '['}{json.dumps(item)}")
            attributes.write(f'{"," if number else "{"}"{item["asin"]}": {json.dumps(details)}')
        products.write("]")
        attributes.write("}")


def time_searches(data_dir: Path) -> dict[str, float]:
    """Searches for whole instructions, the longest queries that agents commonly make."""
    env = make(data_dir=data_dir)
    rng = random.Random(0)
    milliseconds = []
    for seed in range(QUERIES):
        _, info = env.reset(seed=seed)
        common = " ".join(f"w{rng.randrange(3, 50):x}" for _ in range(3))
        started = time.perf_counter()
        env.step(f"search[{info['instruction']} {common}]")
        milliseconds.append(1000 * (time.perf_counter() - started))
    return {
        "median_search_ms": statistics.median(milliseconds),
        "p95_search_ms": statistics.quantiles(milliseconds, n=20)[-1],
    }


def measure_large(folder: Path, size: int) -> dict[str, float]:
    folder.mkdir()
    in_fresh_process(write_catalogue, folder, size)
    build = in_fresh_process(start_up, folder)
    return {
        "products": size,
        "build_seconds": build["seconds"],
        "build_peak_mb": build["peak_mb"],
        "open_seconds": in_fresh_process(start_up, folder)["seconds"],
        **in_fresh_process(time_searches, folder),
    }

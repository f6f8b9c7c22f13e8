"""The ALFWorld part of `envs.py`: the native engine beside the original."""

import copy
import gzip
import importlib.util
import json
import random
import statistics
import subprocess
import sys
import tarfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from harness import in_fresh_process, peak_megabytes

PASSES = 5
LIVE_ENVS = 1024
WALK_STEPS = 100
ROOTS = ("original", "patched", "regenerated")


class Recording(NamedTuple):
    root: Path
    task: str
    actions: list[str]


def make(root: Path, **kwargs: Any) -> Any:
    import gymnasium as gym

    return gym.make("envhub:envhub/ALFWorld-v0", data_dir=root, split="all", **kwargs)


def install_original() -> None:
    """Into the cache, unless it can be imported as it is. Child processes inherit the path."""
    from envhub.io.cache import cache_dir
    from envhub.io.files import staged

    folder = cache_dir() / "benchmarks" / f"alfworld-{sys.implementation.cache_tag}"
    if all(map(importlib.util.find_spec, ("alfworld", "textworld", "fast_downward"))):
        return
    if not folder.exists():
        print(f"Building the original engine in {folder}: a few minutes", file=sys.stderr)
        pins = Path(__file__).parents[1] / "constraints.txt"
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--constraint", pins]
        with staged(folder) as draft:
            packages = ["--target", draft, "alfworld", "textworld[pddl]"]
            if subprocess.run([*pip, *packages], stdout=sys.stderr).returncode:
                sys.exit("The build failed. It needs a C++ compiler; --episodes 0 does without it.")
    sys.path.append(str(folder))


def unpack(reference: Path, scratch: Path) -> list[Recording]:
    """One recorded episode for each game file, so that every reset is a cold one."""
    with tarfile.open(reference / "games.tar.xz") as archive:
        archive.extractall(scratch, filter="data")
    with gzip.open(reference / "transcripts.jsonl.gz") as file:
        episodes = [json.loads(line) for line in file]
    random.Random(0).shuffle(episodes)
    return [
        Recording(
            scratch / episode["variant"],
            "/".join(episode["game"].split("/")[-4:-1]),
            [step["action"] for step in episode["steps"][1:]],
        )
        for episode in {episode["game"]: episode for episode in episodes}.values()
    ]


def time_play(
    episodes: Sequence[Recording], start: Callable[[Recording], Callable[[str], object]]
) -> dict[str, float]:
    resetting = stepping = 0.0
    for episode in episodes:
        before = time.process_time()
        step = start(episode)
        between = time.process_time()
        for action in episode.actions:
            step(action)
        stepping += time.process_time() - between
        resetting += between - before
    steps = sum(len(episode.actions) for episode in episodes)
    return {
        "steps": steps,
        "steps_per_cpu_second": steps / stepping,
        "cold_reset_ms": 1000 * resetting / len(episodes),
    }


def time_native(episodes: Sequence[Recording]) -> dict[str, float]:
    envs = {root: make(root) for root in {episode.root for episode in episodes}}

    def start(episode: Recording) -> Any:
        envs[episode.root].reset(options={"task": episode.task})
        return envs[episode.root].step

    return time_play(episodes, start)


def time_original(episodes: Sequence[Recording]) -> dict[str, float]:
    """The bare engine, in this process and reused, without the batch wrappers around it."""
    from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
    from textworld import EnvInfos
    from textworld.envs.pddl import PddlEnv

    env = AlfredDemangler(PddlEnv(EnvInfos(won=True, admissible_commands=True)))

    def start(episode: Recording) -> Any:
        env.load(str(episode.root / "json_2.1.1" / episode.task / "game.tw-pddl"))
        env.reset()
        return env.step

    return time_play(episodes, start)


def hold_many(root: Path) -> dict[str, float]:
    """Environments in the middle of episodes, on as many different games as there are."""
    envs = [make(root) for _ in range(LIVE_ENVS)]
    for number, env in enumerate(envs):
        tasks = env.unwrapped.tasks
        env.reset(seed=number, options={"task": tasks[number % len(tasks)]})
        for _ in range(2):
            env.step(env.unwrapped.expert_action())
    peak = peak_megabytes()
    milliseconds = []
    for env in envs:
        started = time.perf_counter()
        copy.deepcopy(env)
        milliseconds.append(1000 * (time.perf_counter() - started))
    return {"copy_ms": statistics.median(milliseconds), f"peak_mb_with_{LIVE_ENVS}_envs": peak}


def median_pass(episodes: Sequence[Recording]) -> dict[str, float]:
    passes = [in_fresh_process(time_native, episodes) for _ in range(PASSES)]
    return {name: statistics.median(one[name] for one in passes) for name in passes[0]}


def measure(episodes: Sequence[Recording], shared: int) -> dict[str, Any]:
    results: dict[str, Any] = {"native_on_all": median_pass(episodes)}
    if shared:
        ours = median_pass(episodes[:shared])
        theirs = in_fresh_process(time_original, episodes[:shared])
        results |= {
            "native": ours,
            "official": theirs,
            "step_speedup": ours["steps_per_cpu_second"] / theirs["steps_per_cpu_second"],
            "reset_speedup": theirs["cold_reset_ms"] / ours["cold_reset_ms"],
        }
    return results | in_fresh_process(hold_many, episodes[0].root.with_name("patched"))


def compare(scratch: Path, walks: int, seed: int) -> dict[str, Any]:
    """Play the same random commands on both engines, and count the walks on which they part."""
    rng = random.Random(seed)
    steps = 0
    differences = 0
    for turn, name in enumerate(ROOTS):
        open_env = partial(make, scratch / name, anchor="observation", max_episode_steps=-1)
        with open_env() as native, open_env(backend="official") as official:
            for _ in range(turn, walks, len(ROOTS)):
                task = rng.choice(native.unwrapped.tasks)
                ours, theirs = (env.reset(options={"task": task}) for env in (native, official))
                commands = list[str]()
                while ours == theirs and len(commands) < WALK_STEPS:
                    commands.append(choose(rng, ours[-1]["actions"], commands))
                    ours, theirs = (env.step(commands[-1]) for env in (native, official))
                steps += len(commands)
                if ours != theirs:
                    differences += 1
                    print(f"{name}/{task} after {commands}:\n{ours}\n{theirs}", file=sys.stderr)
    return {"seed": seed, "walks": walks, "steps": steps, "differences": differences}


def choose(rng: random.Random, actions: Sequence[str], earlier: Sequence[str]) -> str:
    """Balanced over verbs. One command in eight is an earlier one, which is often stale by now."""
    if earlier and rng.random() < 1 / 8:
        return rng.choice(earlier)
    by_verb = defaultdict(list)
    for action in actions:
        by_verb[action.split()[0]].append(action)
    return rng.choice(rng.choice([*by_verb.values()]))

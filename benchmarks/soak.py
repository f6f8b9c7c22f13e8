"""Episodes across the hub, under injected faults. It needs Linux and bubblewrap.

It fails unless every episode is stored, as finished or as a named fault, and threads, descriptors,
child processes and memory stay flat. Faults are not retried here, so that each one shows.
"""

import asyncio
import gc
import math
import os
import random
import re
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from harness import make_parser, report
from soak_faults import FLAKY, failing_endpoint
from tqdm import trange

from envhub.agents import (
    EnvPool,
    EnvWorkflow,
    EpisodeStore,
    ModelPlayer,
    Move,
    MultiAgent,
    MultiTurn,
    RandomPlayer,
    RolloutEngine,
    Session,
    Turn,
)
from envhub.integrations.openai import OpenAISampler

ROUNDS = 20
TURNS = 6
ALLOWED_GROWTH = {"threads": 2, "descriptors": 8, "children": 2, "megabytes": 25}
ALONE = {"WebShop": 16, "ALFWorld": 16, "Sokoban": 8, "FrozenLake": 12, "Research": 3, "Mobile": 10}
IN_WORKERS = {"FrozenLake": 4, "WebShop": 2, "Math": 2, "Code": 0.25, "GAIA": 0.25}
GAMES = {"Negotiation": 6, "TicTacToe": 8, "ConnectFour": 5, "TeamHouse": 4}
"""Each with its percentage of the episodes. The endpoint has the rest."""


class Lane(NamedTuple):
    """A workflow, and its percentage of the episodes."""

    workflow: EnvWorkflow
    share: float
    timeout: float | None = None


class Unsteady(RandomPlayer):
    """A player that raises, and hangs until the episode's time is up."""

    async def act(self, session: Session, turns: Sequence[Turn], seed: int) -> Move:
        luck = random.Random(seed + 1).random()
        if luck < 0.002:
            raise RuntimeError("an injected error")
        if luck > 0.9999:
            await asyncio.sleep(3600)
        return await super().act(session, turns, seed)


def open_lanes(stack: ExitStack) -> Iterator[Lane]:
    def pool(name: str, isolation: Any, **chances: float) -> EnvPool:
        inner = {"observation_mode": "text"} if name == "Mobile" else {}
        kwargs = {"inner": f"envhub/{name}-v0", "kwargs": inner, "max_episode_steps": TURNS}
        settings = {"isolation": isolation, "max_workers": 2, "step_timeout": 5}
        return stack.enter_context(EnvPool(FLAKY, kwargs | chances, name=name, **settings))

    for name, share in ALONE.items():
        yield Lane(MultiTurn(pool(name, "inline", raises=0.005), RandomPlayer()), share)
    for name, share in IN_WORKERS.items():
        envs = pool(name, "process", raises=0.001, hangs=0.0005, dies=0.001)
        yield Lane(MultiTurn(envs, RandomPlayer()), share)
    for name, share in GAMES.items():
        envs = stack.enter_context(EnvPool(f"envhub/{name}-v0", {"max_episode_steps": TURNS}))
        yield Lane(MultiAgent(envs, Unsteady()), share, timeout=2)
    model = ModelPlayer(OpenAISampler(stack.enter_context(failing_endpoint()), "any", retries=0))
    envs = pool("FrozenLake", "inline", raises=0)
    # An endpoint that has never answered stops a run, so the first request succeeds.
    RolloutEngine().run(MultiTurn(envs, model), envs.sample_tasks(1))
    rest = 100 - sum(share for part in (ALONE, IN_WORKERS, GAMES) for share in part.values())
    yield Lane(MultiTurn(envs, model), rest)


def resources() -> dict[str, float]:
    """This process's threads, open descriptors, children and resident memory."""
    gc.collect()
    process = Path("/proc/self")
    threads = [*(process / "task").iterdir()]
    parents = (
        _text(path).rpartition(")")[2].split()[1:2] for path in process.parent.glob("[0-9]*/stat")
    )
    return {
        "threads": len(threads),
        "descriptors": len([*(process / "fd").iterdir()]),
        "children": sum(parent == [str(os.getpid())] for parent in parents),
        "megabytes": int(_text(process / "statm").split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6,
    }


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:  # the process has just ended
        return ""


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--episodes", type=int, default=100_000, help="default: %(default)s")
    args = parser.parse_args()
    started = time.perf_counter()
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        store = stack.enter_context(EpisodeStore(Path(scratch, "episodes.sqlite"), create=True))
        lanes = [*open_lanes(stack)]
        asked = 0
        samples = []
        for number in trange(ROUNDS, disable=None):
            for workflow, share, timeout in lanes:
                rng = random.Random(number)
                envs = workflow.envs
                count = math.ceil(args.episodes * share / 100 / ROUNDS)
                tasks = [envs.task(rng.randrange(len(envs)), number) for _ in range(count)]
                engine = RolloutEngine(concurrency=32, timeout=timeout, retries=0)
                asked += count
                groups = engine.run(workflow, tasks, seed=number)
                store.add((e for group in groups for e in group.episodes), iteration=number)
            time.sleep(0.5)  # workers that were told to end
            samples.append(resources())
        endings = Counter[str]()
        causes = Counter[str]()
        unnamed = 0
        for episode in store.episodes():
            endings[episode.termination] += 1
            is_scored = episode.score is not None
            unnamed += (is_scored or not episode.error) if episode.faulted else not is_scored
            if episode.faulted or episode.failed:
                causes[re.sub(r"http\S+", "the endpoint", str(episode.error))[:70]] += 1
    half = ROUNDS // 2  # caches fill at first
    peaks = {
        name: {
            "first_half": max(s[name] for s in samples[:half]),
            "second_half": max(s[name] for s in samples[half:]),
        }
        for name in ALLOWED_GROWTH
    }
    is_flat = all(p["second_half"] - p["first_half"] <= ALLOWED_GROWTH[n] for n, p in peaks.items())
    counts = {"episodes": asked, "stored": endings.total(), "neither_scored_nor_named": unnamed}
    results = {"endings": endings, "causes": causes, "peaks": peaks, "flat": is_flat}
    report(counts | results | {"seconds": time.perf_counter() - started}, args.json)
    sys.exit(not (is_flat and asked == endings.total() and not unnamed))


if __name__ == "__main__":
    main()

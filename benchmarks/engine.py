"""The rollout engine and the store alone, with a sampler that answers at once.

The agent keeps its full history, and each turn records its messages and 24 new tokens. The
environments are real ones. What they take alone is measured too, and taken off in a second figure.
"""

import asyncio
import tempfile
import time
from pathlib import Path
from statistics import median

import gymnasium as gym
from harness import in_fresh_process, make_parser, peak_megabytes, report

from envhub.agents import (
    EnvPool,
    EpisodeStore,
    ModelPlayer,
    MultiTurn,
    Reply,
    Request,
    RolloutEngine,
    TokenRecord,
)

IN_FLIGHT = 1024
TURNS = 10
GROUP_SIZE = 8
ENV = "envhub/FrozenLake-v0"
KWARGS = {"observation_mode": "local"}


class Instant:
    """A sampler whose action is never admissible, so every episode runs to its limit."""

    async def sample(self, request: Request) -> Reply:
        await asyncio.sleep(0)  # so that all episodes are under way at once
        earlier = request.earlier
        tokens = TokenRecord(
            earlier=earlier,
            kept=earlier.kept + len(earlier.suffix) + len(earlier.response_ids) if earlier else 0,
            suffix=tuple(range(20)),
            response_ids=(1, 2, 3, 4),
            logprobs=(-0.5,) * 4,
        )
        return Reply("wait", tokens=tokens)


def with_the_engine(episodes: int, turns: int) -> tuple[float, float]:
    """The seconds and the added megabytes that playing and storing the episodes take."""
    with (
        EnvPool(ENV, KWARGS | {"max_episode_steps": turns}) as envs,
        tempfile.TemporaryDirectory() as scratch,
        EpisodeStore(Path(scratch, "episodes.sqlite"), create=True) as store,
    ):
        tasks = envs.sample_tasks(episodes // GROUP_SIZE)
        workflow = MultiTurn(envs, ModelPlayer(Instant()))
        before = peak_megabytes()
        started = time.perf_counter()
        groups = RolloutEngine(concurrency=IN_FLIGHT).run(workflow, tasks, group_size=GROUP_SIZE)
        store.add(episode for group in groups for episode in group.episodes)
        seconds = time.perf_counter() - started
        [(stored,)] = store.query("SELECT sum(turns) FROM episodes")
    if stored != episodes * turns:
        raise RuntimeError(f"{stored} turns were stored, of {episodes * turns}")
    return seconds, peak_megabytes() - before


def environments_alone(episodes: int, turns: int) -> float:
    """The seconds to make, reset and step the environments as the engine does."""
    with EnvPool(ENV, KWARGS) as pool:
        tasks = pool.sample_tasks(episodes // GROUP_SIZE)
    started = time.perf_counter()
    envs = [gym.make(ENV, max_episode_steps=turns, **KWARGS) for _ in range(IN_FLIGHT)]
    for number in range(episodes):
        env = envs[number % IN_FLIGHT]
        task = tasks[number // GROUP_SIZE]
        env.reset(seed=task.seed, options={"task": task.id})
        for _ in range(turns):
            env.step("wait")
    return time.perf_counter() - started


def measure(episodes: int, turns: int, repeats: int) -> dict[str, float]:
    runs = [in_fresh_process(with_the_engine, episodes, turns) for _ in range(repeats)]
    alone = median(in_fresh_process(environments_alone, episodes, turns) for _ in range(repeats))
    seconds, megabytes = map(median, zip(*runs, strict=True))
    return {
        "seconds": seconds,
        "seconds_of_the_environments": alone,
        "turns_per_second": episodes * turns / (seconds - alone),
        "turns_per_second_with_environments": episodes * turns / seconds,
        "added_megabytes": megabytes,
    }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="default: %(default)s")
    args = parser.parse_args()
    sizes = {
        "base": (IN_FLIGHT, TURNS),
        "ten_times_the_turns": (IN_FLIGHT, 10 * TURNS),
        "ten_times_the_episodes": (10 * IN_FLIGHT, TURNS),
    }
    report({name: measure(*size, args.repeats) for name, size in sizes.items()}, args.json)


if __name__ == "__main__":
    main()

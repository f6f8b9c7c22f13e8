"""The rollout engine and the store alone, with a sampler that answers at once.

The agent keeps its full history, and each turn records its messages and 24 new tokens.
"""

import asyncio
import tempfile
import time
from pathlib import Path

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

IN_FLIGHT, TURNS = 1024, 10


class Instant:
    """Its action is never admissible, so every episode runs to its limit."""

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


def measure(episodes: int, turns: int) -> dict[str, float]:
    kwargs = {"observation_mode": "local", "max_episode_steps": turns}
    with (
        EnvPool("envhub/FrozenLake-v0", kwargs) as envs,
        tempfile.TemporaryDirectory() as scratch,
        EpisodeStore(Path(scratch, "episodes.sqlite"), create=True) as store,
    ):
        tasks, workflow = envs.sample_tasks(episodes // 8), MultiTurn(envs, ModelPlayer(Instant()))
        before, started = peak_megabytes(), time.perf_counter()
        groups = RolloutEngine(concurrency=IN_FLIGHT).run(workflow, tasks, group_size=8)
        store.add(episode for group in groups for episode in group.episodes)
        seconds = time.perf_counter() - started
        [(stored,)] = store.query("SELECT sum(turns) FROM episodes")
    return {
        "turns": stored,
        "turns_per_second": stored / seconds,
        "seconds": seconds,
        "added_megabytes": peak_megabytes() - before,
    }


def main() -> None:
    args = make_parser(__doc__).parse_args()
    sizes = {
        "base": (IN_FLIGHT, TURNS),
        "ten_times_the_turns": (IN_FLIGHT, 10 * TURNS),
        "ten_times_the_episodes": (10 * IN_FLIGHT, TURNS),
    }
    report({name: in_fresh_process(measure, *size) for name, size in sizes.items()}, args.json)


if __name__ == "__main__":
    main()

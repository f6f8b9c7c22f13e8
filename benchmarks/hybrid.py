"""Rollouts and whole GRPO iterations of a random Qwen3.5 and a random Gemma 3.

A rollout of 8 episodes is compared with sampling one sequence at a time, and an iteration with
TRL's `GRPOTrainer`. It needs no download.
"""

import itertools
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import hybrid_work
import iteration
import iteration_envhub
import iteration_trl
import torch
from harness import make_parser, report
from iteration_work import AGENT, Work

from envhub.agents import Agent, EnvPool, ModelPlayer, MultiTurn, RolloutEngine, Task, TokenRecord
from envhub.integrations.transformers import Policy, TransformersSampler, hardware

REPLY_TOKENS = {"short_replies": 8, "long_replies": 64}


def roll_out(
    sampler: TransformersSampler, envs: EnvPool, task: Task, max_tokens: int
) -> tuple[float, list[TokenRecord]]:
    """The seconds that a group of 8 takes from an empty cache, and its turns."""
    sampler.update_weights(0)
    agent = Agent(**AGENT | {"max_tokens": max_tokens})
    started = time.perf_counter()
    [group] = RolloutEngine().run(
        MultiTurn(envs, ModelPlayer(sampler, agent)), [task], group_size=8
    )
    seconds = time.perf_counter() - started
    return seconds, [turn.tokens for episode in group.episodes for turn in episode.turns]


def compare_rollouts(model: str, max_tokens: int, repeats: int) -> dict[str, float]:
    """Medians over groups that the two samplers play in turn, with the same seeds."""
    policy = Policy.load(model)
    batched = TransformersSampler(policy)
    single = TransformersSampler(policy)
    single._max_depth = 0  # as for a model that takes no trees
    times = []
    turns = []
    with EnvPool(hybrid_work.ENV) as envs:
        for task in envs.sample_tasks(repeats):
            seconds, found = roll_out(batched, envs, task, max_tokens)
            single_seconds, expected = roll_out(single, envs, task, max_tokens)
            times.append((seconds, single_seconds))
            turns += zip(found, expected, strict=True)
    # Rounding can tip a draw, after which the two episodes differ.
    same = [(a.logprobs, b.logprobs) for a, b in turns if a.ids == b.ids]
    return {
        "seconds": median(seconds for seconds, _ in times),
        "one_at_a_time_seconds": median(seconds for _, seconds in times),
        "speedup": median(single_seconds / seconds for seconds, single_seconds in times),
        "same_turns": len(same) / len(turns),
        "logprob_gap": max(abs(a - b) for pair in same for a, b in zip(*pair, strict=True)),
    }


def compare_iterations(model: str, repeats: int, scratch: Path) -> dict[str, Any]:
    work = Work(hybrid_work.ENV, {}, policy=model, iterations=repeats)
    sides = {
        "envhub": (iteration_envhub.train,),
        "trl": (iteration_trl.train, iteration_trl.OwnGeneration, 1),
    }
    return iteration.compare(work, sides, scratch)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--only", choices=["rollout", "iteration"], help="default: both")
    parser.add_argument("--repeats", type=int, default=2, help="default: %(default)s")
    args = parser.parse_args()
    hardware.prepare_process()
    results: dict[str, Any] = {"threads": torch.get_num_threads()}
    with tempfile.TemporaryDirectory() as scratch:
        for family, size in itertools.product(hybrid_work.FAMILIES, hybrid_work.SIZES):
            name = f"{family}_{size}"
            model = hybrid_work.save_model(family, size, Path(scratch, name))
            figures = results[name] = {}
            if args.only != "iteration":
                for replies, max_tokens in REPLY_TOKENS.items():
                    figures[replies] = compare_rollouts(model, max_tokens, args.repeats)
            if args.only != "rollout" and size == "small":
                runs = Path(scratch, f"{name}_runs")
                figures["iteration"] = compare_iterations(model, args.repeats, runs)
    report(results, args.json)


if __name__ == "__main__":
    main()

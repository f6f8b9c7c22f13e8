"""Time the two local samplers on the rollouts of `iteration.py`. It needs vLLM.

They take turns on the same tasks, each with an empty cache, as after an update.
"""

import os
import tempfile
import time
from pathlib import Path
from statistics import median

import iteration_work
import torch
from harness import make_parser, report

from envhub.agents import Agent, EnvPool, ModelPlayer, MultiTurn, RolloutEngine
from envhub.integrations.transformers import Policy, TransformersSampler, hardware
from envhub.integrations.vllm import VLLMSampler


def main() -> None:
    args = make_parser(__doc__).parse_args()
    dtype = hardware.fast_dtype(torch.device("cpu"))
    hardware.prepare_process()
    with tempfile.TemporaryDirectory() as scratch:
        work = iteration_work.webshop(Path(os.environ["ENVHUB_REFERENCE_DATA"]), Path(scratch))
    policy = Policy.load(iteration_work.with_trained_policy(work).policy)
    samplers = {
        "transformers": TransformersSampler(policy, dtype),
        "vllm": VLLMSampler(policy, dtype),
    }
    rows: dict[str, list[tuple[float, int]]] = {name: [] for name in samplers}
    with EnvPool(work.env, work.env_kwargs) as envs:
        for number, tasks in enumerate(work.draws()):
            for name, sampler in samplers.items():
                sampler.update_weights(number)
                workflow = MultiTurn(envs, ModelPlayer(sampler, Agent(**iteration_work.AGENT)))
                started = time.perf_counter()
                groups = RolloutEngine().run(workflow, tasks, group_size=work.group_size)
                seconds = time.perf_counter() - started
                turns = [turn for g in groups for e in g.episodes for turn in e.turns]
                rows[name].append((seconds, sum(len(t.tokens.response_ids) for t in turns)))
    results = {
        name: {
            "seconds": median(seconds for seconds, _ in draws),
            "sampled_tokens": median(tokens for _, tokens in draws),
            "tokens_per_second": median(tokens / seconds for seconds, tokens in draws),
        }
        for name, draws in rows.items()
    }
    report({"precision": str(dtype), **results}, args.json)


if __name__ == "__main__":
    main()

"""Branching against independent rollouts, at equal sampled tokens.

Each run is the tiny GiGPO config on a larger lake, at a constant learning rate. It stops, and is
validated, once it has sampled so many tokens. Branching samples fewer in an iteration.
"""

import os
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from harness import make_parser, report
from lightning.pytorch import Callback, Trainer

from envhub.integrations.transformers.hardware import prepare_process
from envhub.lightning_modules import fit

CONFIG = Path(__file__).parents[1] / "configs/tiny_gigpo.yaml"
SETTINGS = {
    "data.env_kwargs.size": 8,
    "data.env_kwargs.holes": 0.1,
    "data.env_kwargs.max_episode_steps": 16,
    "data.groups": 8,
    "data.val_tasks": 512,
    "model.schedule.decay": "constant",
    "model.schedule.floor": 0.0,
    "trainer.max_steps": 100_000,
    "trainer.val_check_interval": 100_000,
    "trainer.precision": "32-true",
    "trainer.enable_checkpointing": False,
    "trainer.enable_progress_bar": False,
}
WORKFLOWS = {
    "independent": None,
    "branching": {"class_path": "envhub.agents.Branching", "init_args": {"at": [2, 4]}},
}


class StopAt(Callback):
    def __init__(self, tokens: int) -> None:
        self.limit = tokens
        self.tokens = 0

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self.tokens += int(trainer.callback_metrics["tokens/sampled"])
        trainer.should_stop = self.tokens >= self.limit


def train(workflow: object, seed: int, tokens: int) -> dict[str, float]:
    prepare_process()
    stop = StopAt(tokens)
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(None):
        overrides = SETTINGS | {"seed_everything": seed, "model.workflow": workflow}
        trainer = {"default_root_dir": folder, "callbacks": [stop]}
        summary = fit(CONFIG, overrides, trainer=trainer).summary
    return {
        "before": summary["val_before"]["success"],
        "after": summary["val_after"]["success"],
        "iterations": summary["iterations"],
        "sampled_tokens": stop.tokens,
    }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--tokens", type=int, default=100_000, help="default: %(default)s")
    args = parser.parse_args()
    if min(args.seeds, args.tokens) < 1:
        parser.error("--seeds and --tokens must be at least 1")
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=get_context("spawn"), max_tasks_per_child=1) as pool:
        started = {
            name: [pool.submit(train, workflow, seed, args.tokens) for seed in range(args.seeds)]
            for name, workflow in WORKFLOWS.items()
        }
        results: dict[str, dict[str, object]] = {}
        for name, futures in started.items():
            runs = [future.result() for future in futures]
            results[name] = {key: statistics.fmean(run[key] for run in runs) for key in runs[0]}
            results[name]["after_by_seed"] = [round(run["after"], 3) for run in runs]
    report(results, args.json)


if __name__ == "__main__":
    main()

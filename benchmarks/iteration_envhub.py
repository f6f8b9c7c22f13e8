"""Our side: `lightning fit`, with its episode store and its metrics."""

import os
import time
from multiprocessing.connection import Connection
from statistics import fmean
from typing import Any

import torch
from harness import forward_flops, peak_megabytes
from iteration_work import AGENT, LEARNING_RATE, Work, wait_for_turn
from lightning.pytorch import Callback

from envhub.integrations.transformers.hardware import prepare_process
from envhub.lightning_modules.config.sources import Sources
from envhub.lightning_modules.training.process import run_context
from envhub.lightning_modules.training.training_cli import TrainingCLI


class TakeTurns(Callback):
    def __init__(self, turns: Connection) -> None:
        self._turns = turns

    def on_train_batch_start(self, *args: Any) -> None:
        wait_for_turn(self._turns)
        self._started = time.perf_counter()

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *args: Any) -> None:
        seconds = time.perf_counter() - self._started
        episodes = outputs["episodes"]
        metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
        update = metrics["time/update"]
        computed = metrics["tokens/computed"]
        sampled = metrics["tokens/sampled"]
        flops = 3 * forward_flops(module.policy.model, computed, pairs=0, heads_applied=sampled)
        self._turns.send(
            {
                "tasks": [*dict.fromkeys(episode.task.id for episode in episodes)],
                "seconds": seconds,
                "rollout_seconds": metrics["time/rollout"],
                "sampled_tokens": sampled,
                "episode_tokens": sum(len(e.turns[-1].tokens.ids) for e in episodes),
                "turn_tokens": metrics["tokens/in_turns"],
                "computed_tokens": computed,
                "no_signal": metrics["train/no_signal"],
                "turns": metrics["train/turns"],
                "valid": 1 - metrics["train/invalid"],
                "score": fmean(episode.score for episode in episodes),
                "update_gflops": flops / update / 1e9,
                "peak_megabytes": peak_megabytes(module.device.type),
            }
        )


def matmul_gflops(dtype: torch.dtype) -> float:
    """The best GFLOPS of 2,048 rows times a matrix as large as the model's largest."""
    left = torch.randn(2048, 576).to(dtype)
    right = torch.randn(576, 1536).to(dtype)
    seconds = []
    for _ in range(30):
        started = time.perf_counter()
        left @ right
        seconds.append(time.perf_counter() - started)
    return 2 * 2048 * 576 * 1536 / min(seconds) / 1e9


@run_context()
def train(work: Work, folder: str, turns: Connection, *overrides: str) -> None:
    os.dup2(2, 1)  # what the run prints must stay out of the JSON
    prepare_process()
    rate = {"class_path": "AdamW", "init_args": {"lr": LEARNING_RATE, "fused": True}}
    data = {"env": work.env, "env_kwargs": work.env_kwargs, "groups": work.groups}
    agent = AGENT | {"max_tokens": work.max_tokens}
    model = {"policy": work.policy, "agent": agent, "optimizer": rate}
    trainer = {"default_root_dir": folder, "accelerator": work.device, "max_steps": work.iterations}
    trainer |= {"limit_val_batches": 0, "enable_checkpointing": False, "enable_progress_bar": False}
    config = {
        "trainer": trainer,
        "data": {
            "class_path": "envhub.lightning_modules.TaskDataModule",
            "init_args": data | {"group_size": work.group_size},
        },
        "model": {"class_path": "envhub.lightning_modules.RLModule", "init_args": model},
    }
    cli = TrainingCLI(Sources.of(config, overrides, {}))
    cli.trainer.callbacks.append(TakeTurns(turns))  # after the one that stores the episodes
    cli.run.execute()
    turns.send(None)

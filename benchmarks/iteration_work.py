"""The work that both trainers get, and the checkpoint that they start from."""

import ctypes
import hashlib
import os
import platform
import subprocess
import sys
import tarfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
import yaml

from envhub.agents import Task
from envhub.agents.sampling.seeds import derive_seed
from envhub.io.cache import cache_dir

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# A step costs the same at any rate. At one that moves the weights, the sides' rounding would
# differ, and they would go on to play episodes of different lengths.
LEARNING_RATE = 1e-15
MAX_TOKENS = 48
AGENT = {"system_prompt": "{guide}", "turn_prompt": "{observation}", "max_tokens": MAX_TOKENS}
# The chat template of the random models. TRL's side writes the same marks between turns.
CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}"
    "{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
)


@dataclass(frozen=True)
class Work:
    """Full history, unconstrained sampling at temperature 1, and one AdamW step an iteration."""

    env: str
    env_kwargs: dict[str, Any]
    demonstrations: int = 0
    quick_kwargs: dict[str, Any] = field(default_factory=dict)  # added by `shortened`
    policy: str = MODEL
    groups: int = 1
    group_size: int = 8
    iterations: int = 3
    max_tokens: int = MAX_TOKENS
    device: str = "cpu"

    def shortened(self) -> "Work":
        """One iteration of short episodes, from a checkpoint with a quarter of the training."""
        kwargs = self.env_kwargs | self.quick_kwargs
        fewer = self.demonstrations // 4
        return replace(self, env_kwargs=kwargs, demonstrations=fewer, iterations=1)

    def draws(self) -> list[list[Task]]:
        """Each iteration's tasks, as `lightning fit` draws them with seed 0."""
        from envhub.lightning_modules import TaskDataModule

        torch.manual_seed(0)
        feed = TaskDataModule(self.env, self.env_kwargs, groups=self.groups).train_dataloader()
        return [feed.draw(self.env, derive_seed(0, number)) for number in range(self.iterations)]


def wait_for_turn(turns: Connection) -> None:
    """An idle side gives its freed memory back: the peaks of three would not fit together."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
    turns.send(None)
    turns.recv()


def webshop(reference: Path, scratch: Path) -> Work:
    """The pages are `compact`: a model of this size can't copy the ASINs of the `text` ones."""
    kwargs = {"data_dir": str(reference / "webshop/data"), "observation_mode": "compact"}
    quick = {"max_episode_steps": 6, "page_size": 3}
    return Work("envhub/WebShop-v0", kwargs | {"max_episode_steps": 15}, 96, quick)


def alfworld(reference: Path, scratch: Path) -> Work:
    """The recorded games have no train split, so `valid_train` stands in."""
    with tarfile.open(reference / "alfworld/games.tar.xz") as archive:
        archive.extractall(scratch, filter="data")
    games = scratch / "games"
    games.mkdir()
    (games / "train").symlink_to(scratch / "patched/json_2.1.1/valid_train")
    kwargs = {"data_dir": str(games), "expert": "search", "max_episode_steps": 15}
    return Work("envhub/ALFWorld-v0", kwargs, 160, {"max_episode_steps": 6})


def with_trained_policies(works: Sequence[Work]) -> list[Work]:
    """SFT on the expert's episodes, once and side by side. The models stay in the cache."""
    threads = max(torch.get_num_threads() // len(works), 1)
    with ThreadPoolExecutor() as pool:
        return list(pool.map(partial(_with_trained_policy, threads=threads), works))


def _with_trained_policy(work: Work, threads: int) -> Work:
    rate = {"class_path": "torch.optim.AdamW", "init_args": {"lr": 3e-4, "fused": True}}
    model = {"freeze_embeddings": True, "freeze_layers": 0.5, "optimizer": rate}
    stages = {
        "rollout": {"player": "expert", "tasks": work.demonstrations, "seed": 1},
        "dataset": {},
        "sft": {
            "trainer": {"max_epochs": 1, "enable_checkpointing": False},
            "data": {"batch_size": 2},
            "model": model
            | {"schedule": {"decay": "linear", "iterations": work.demonstrations // 2}},
        },
    }
    settings = work.env, work.env_kwargs | {"data_dir": None}, work.policy, AGENT, stages
    name = hashlib.sha256(repr(settings).encode()).hexdigest()[:12]
    folder = cache_dir() / "benchmarks" / f"iteration-{name}"
    if not (folder / "sft/model").exists():
        shared = {"env": work.env, "env_kwargs": work.env_kwargs, "agent": AGENT}
        config = {"folder": str(folder), "model": work.policy, **shared, "stages": stages}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "pipeline.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        command = [sys.executable, "-m", "envhub", "pipeline", f"--config={folder}/pipeline.yaml"]
        variables = os.environ | {"OMP_NUM_THREADS": str(threads)}
        subprocess.run(command, check=True, stdout=sys.stderr, env=variables)
    return replace(work, policy=str(folder / "sft/model"))

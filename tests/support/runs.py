"""Starting training runs, and reading their folders."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file

ROOT = Path(__file__).parents[2]
CONFIGS = sorted(path for path in ROOT.glob("configs/*.yaml") if "stages:" not in path.read_text())
GPU_CONFIGS = [path for path in CONFIGS if "accelerator: gpu" in path.read_text()]
QUICKSTART, TINY = ROOT / "configs/webshop.yaml", ROOT / "configs/tiny_grpo.yaml"
MIXED = ROOT / "tests/scale/mixed.yaml"


def in_fresh_process(args):
    subprocess.run([sys.executable, "-m", "envhub", *args], check=True, capture_output=True)


def metrics(folder):
    with (folder / "metrics.csv").open() as file:
        return [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file)]


def repeatable(rows):
    """The rows of metrics without those that depend on the machine."""
    measured = ("time/", "throughput/", "memory/")
    return [{k: v for k, v in row.items() if not k.startswith(measured)} for row in rows]


def weights(folder):
    return torch.cat(
        [w.flatten() for _, w in sorted(load_file(folder / "model.safetensors").items())]
    )


def summary(folder):
    return json.loads((folder / "summary.json").read_text())

"""Running a shipped config as a user would, and reading its held-out success."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from envhub.integrations.evaluation.reports.curves import read_curves

CONFIGS = Path(__file__).parents[1] / "configs"


class Fit(NamedTuple):
    successes: dict[int, float]  # held out, by the number of iterations before
    seconds: float


def fit(config: str, settings: Mapping[str, object], threads: int) -> Fit:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "envhub", "fit", f"--config={CONFIGS / config}.yaml"]
        command += [f"--{key}={value}" for key, value in settings.items()]
        command += [f"--trainer.default_root_dir={folder}"]
        started = time.perf_counter()
        variables = os.environ | {"OMP_NUM_THREADS": str(threads)}
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        seconds = time.perf_counter() - started
        if done.returncode:
            sys.exit(done.stderr)
        successes = read_curves(Path(folder, "metrics.csv"))["val/success"]
    return Fit({int(step): success for step, success in successes}, seconds)

"""`benchmarks/gpu.py` in its small form, so that it works when a GPU is at hand."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.runs import ROOT

pytestmark = pytest.mark.learning


def run_without_a_gpu(*flags):
    return subprocess.run(
        [sys.executable, ROOT / "benchmarks/gpu.py", *flags],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )


def test_the_small_form_passes_its_checks_and_gives_every_figure():
    done = run_without_a_gpu("--small", "--json")
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    assert results["small.gradient_against_rows"]["passed"]
    assert results["small.sampler_against_trainer"]["passed"]
    assert "unmeasured" in results["small.flex_attention"]
    for part in ("sampler", "tree", "padded_rows"):
        assert {"seconds", "utilization", "peak_gigabytes"} <= results[f"small.{part}"].keys()
    ours, theirs = results["iteration.envhub"], results["iteration.trl"]
    assert ours["episode_tokens"] == pytest.approx(theirs["episode_tokens"], rel=0.02)
    assert results["iteration.speedup"]["over_trl"] == theirs["seconds"] / ours["seconds"]


def test_the_full_form_says_that_it_needs_a_gpu():
    done = run_without_a_gpu()
    assert done.returncode == 2
    assert "there is no GPU" in done.stderr

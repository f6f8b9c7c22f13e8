"""The package as users get it: from a wheel or a Git URL, into a fresh environment elsewhere."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[2]
PLAY = """
import importlib.util, gymnasium as gym, envhub
env = gym.make("envhub/WebShop-v0")
_, info = env.reset(seed=0)
while not info["success"]:
    *_, info = env.step(env.unwrapped.expert_action())
print([name for name in ("torch", "agents", "configs") if importlib.util.find_spec(name)])
"""


@pytest.fixture
def run(tmp_path):
    """Runs a command of a fresh environment, in a folder outside the checkout."""
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(command, *args, fails=False):
        done = subprocess.run(
            [tmp_path / "venv/bin" / command, *args],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stderr if fails else done.stdout

    return run


def build_wheel(folder):
    """By way of the source distribution, so that both are tested."""
    subprocess.run(
        [sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True, capture_output=True
    )
    [wheel] = folder.glob("*.whl")
    return wheel.as_uri()


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_base_install_plays_and_the_train_extra_trains(run, tmp_path, origin):
    repository = ROOT.as_uri().replace("file://", "git+file://localhost")  # old pip needs a host
    url = build_wheel(tmp_path / "dist") if origin == "wheel" else repository
    run("pip", "install", f"envhub-rl @ {url}")
    assert run("python", "-c", PLAY).strip() == "[]"
    assert "1.000" in run("envhub", "eval", "envhub/WebShop-v0", "--player", "expert")
    (tmp_path / "webshop.yaml").write_text(run("envhub", "config", "webshop"))
    [message] = run("lightning", "fit", "--config", "webshop.yaml", fails=True).splitlines()
    assert "'train' extra" in message

    pins = (ROOT / "constraints.txt").read_text().splitlines()
    torch = next(pin for pin in pins if pin.startswith("torch=="))  # all else as a user gets it
    run("pip", "install", "--no-compile", torch, f"envhub-rl[train] @ {url}")
    short = ["--trainer.max_steps=2", "--data.val_tasks=4"]
    assert "Model saved" in run("lightning", "fit", "--config", "webshop.yaml", *short)
    assert json.loads((tmp_path / "runs/webshop/summary.json").read_text())["iterations"] == 2

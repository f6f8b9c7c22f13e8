"""Small data sets, made with the commands that users type."""

from envhub.cli import main
from tests.support.runs import ROOT

LAKE = ["envhub/FrozenLake-v0", "--set=observation_mode=local", "--max-steps=8"]
LAKE += ["--system-prompt=", "--turn-prompt={observation}", "--history=1"]
LAMPS = ["tests.support.vision:Lamps-v0", "--max-steps=4", "--reply-format", "mobile-use"]
LAMPS += ["--system-prompt=", "--screenshots=2"]
SFT, DPO = ROOT / "configs/sft.yaml", ROOT / "configs/dpo.yaml"


def collect(folder, env=LAKE, tasks=12, players=("expert", "random")):
    store = folder / "episodes.sqlite"
    for player in players:
        flags = [f"--player={player}", f"--tasks={tasks}", f"--output={store}"]
        assert main(["rollout", *env, *flags]) == 0
    return store


def build(store, name="samples", *flags):
    output = store.with_name(f"{name}.jsonl")
    paths = [f"--input={store}", f"--output={output}"]
    assert main(["dataset", "build", *paths, "--val-fraction=0.25", *flags]) == 0
    return output

"""`lightning fit` on games."""

import pytest
import torch
from safetensors.torch import load_file

from envhub.agents import Episode, EpisodeStore, Group, Task, TokenRecord, Trajectory, Turn
from envhub.cli import lightning
from envhub.integrations.transformers import Policy
from envhub.integrations.transformers.model import roles
from envhub.lightning_modules import GRPO, Allocation, GiGPO
from envhub.lightning_modules.algorithms.estimation import has_signal
from tests.support.runs import ROOT, in_fresh_process, metrics, summary, weights
from tests.support.tiny import plain_scores

SELFPLAY, NEGOTIATION = ROOT / "configs/tiny_selfplay.yaml", ROOT / "configs/negotiation.yaml"
ROLES = ["--model.lora.rank=2", "--model.lora.roles=[player_1, player_2]"]


def stored(folder, phase="train"):
    with EpisodeStore(folder / "episodes.sqlite") as store:
        return [*store.episodes(phase=phase)]


@pytest.mark.parametrize("estimator", ["GAE", "GRPO", "GiGPO"])
def test_each_algorithm_trains_on_the_policys_turns_alone(lake, tmp_path, estimator):
    flags = [f"--model.estimator={estimator}", "--model.snapshots.every=1", "--data.val_tasks=8"]
    assert lightning(lake(*flags, config=SELFPLAY)) == 0
    last, episodes = metrics(tmp_path / "run")[-1], stored(tmp_path / "run")
    assert last["train/sampler_gap"] < 1e-5 < last["train/grad_norm"]
    assert {f"{p}/role/player_{n}/success" for p in ("train", "val") for n in "12"} <= last.keys()
    trajectories = [t for episode in episodes for t in episode.trajectories]
    assert {"", "earlier 0"} < {t.player for t in trajectories}
    assert all((turn.tokens is None) == bool(t.player) for t in trajectories for turn in t.turns)
    opponents = {t.player for e in stored(tmp_path / "run", "val") for t in e.trajectories}
    assert opponents == {"", "random"}


def test_baselines_are_taken_within_a_role():
    """X always wins here, which is no news to either side."""

    def side(role, reward):
        tokens = TokenRecord(suffix=(1,), response_ids=(2,), logprobs=(-1.0,))
        turn = Turn(observation="", anchor="", reply="", action="", reward=reward, tokens=tokens)
        return Trajectory((turn,), role)

    def episode():
        sides = side("x", 1.0), side("o", -1.0)
        return Episode(task=Task("", ""), trajectories=sides, termination="done", score=0.5)

    for estimator in (GRPO(), GiGPO()):
        assert not has_signal(estimator, Allocation(), Group(Task("", ""), (episode(), episode())))


def test_a_run_with_snapshots_and_roles_resumes_exactly(lake, tmp_path):
    flags = [*ROLES, "--model.snapshots.every=2", "--model.snapshots.keep=2"]
    flags += ["--model.schedule.iterations=6"]
    assert lightning(lake(*flags, "--trainer.max_steps=6", folder="whole", config=SELFPLAY)) == 0
    assert lightning(lake(*flags, config=SELFPLAY)) == 0
    assert (
        lightning(lake(*flags, "--trainer.max_steps=6", "--ckpt_path=last", config=SELFPLAY)) == 0
    )
    assert stored(tmp_path / "run") == stored(tmp_path / "whole")
    assert {t.player for e in stored(tmp_path / "run")[-16:] for t in e.trajectories} <= {
        *("", "earlier 2", "earlier 4")
    }


def test_each_role_trains_its_own_adapter_and_the_saved_model_plays_as_it_did(lake, tmp_path):
    flags = [
        *ROLES,
        "--model.workflow.opponent=random",
        "--model.workflow.seats={player_1: policy}",
    ]
    assert lightning(lake(*flags, "--model.optimizer.lr=0.05", config=SELFPLAY)) == 0
    folder = tmp_path / "run/model"
    moved = {
        role: any(w.any() for n, w in load_file(file).items() if "lora_B" in n)
        for role in ("player_1", "player_2")
        for file in [folder / "roles" / role / "adapter_model.safetensors"]
    }
    assert moved == {"player_1": True, "player_2": False}
    policy, checked = Policy.load(folder), set()
    for turn in (turn for e in stored(tmp_path / "run", "val")[-4:] for turn in e.own_turns):
        roles.choose(policy.model, turn.tokens.adapter)
        found = plain_scores(policy, turn.tokens)[0]
        torch.testing.assert_close(found, torch.tensor(turn.tokens.logprobs), atol=1e-4, rtol=0)
        checked.add(turn.tokens.adapter)
    assert checked == {"player_1", "player_2"}


def test_roles_that_share_a_prompt_are_not_merged(lake, tmp_path):
    flags = [*ROLES, "--model.agent.turn_prompt=Move", "--model.optimizer.lr=0.05"]
    assert lightning(lake(*flags, config=SELFPLAY)) == 0
    assert metrics(tmp_path / "run")[-1]["train/sampler_gap"] < 1e-5


@pytest.mark.parametrize(
    "flags",
    [
        [],
        [
            *("--data.env=envhub/TeamHouse-v0", "--data.env_kwargs={max_cycles: 2, size: small}"),
            *("--model.workflow.rewards=team", "--model.workflow.opponent=null"),
        ],
    ],
    ids=["negotiation", "team"],
)
def test_the_other_games_train(lake, model, tmp_path, flags):
    assert lightning(lake(f"--model.policy={model}", *flags, config=NEGOTIATION)) == 0
    assert metrics(tmp_path / "run")[-1]["train/sampler_gap"] < 1e-4
    assert not torch.equal(weights(tmp_path / "run/model"), weights(model))


@pytest.mark.long
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_self_play_learns_to_beat_a_random_player(tmp_path, seed):
    flags = [f"--seed_everything={seed}", f"--trainer.default_root_dir={tmp_path}"]
    assert lightning(["fit", "--config", str(SELFPLAY), *flags]) == 0
    result = summary(tmp_path)
    assert result["val_before"]["success"] < 0.55
    assert result["val_after"]["success"] >= 0.65


@pytest.mark.long
def test_a_pretrained_model_learns_to_negotiate(tmp_path):
    in_fresh_process(["fit", f"--config={NEGOTIATION}", f"--trainer.default_root_dir={tmp_path}"])
    result = summary(tmp_path)
    assert result["val_after"]["score"] >= result["val_before"]["score"] + 0.1

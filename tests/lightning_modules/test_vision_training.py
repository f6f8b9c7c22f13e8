"""`lightning fit` on screenshots."""

import pytest
import torch

from envhub.agents import EpisodeStore, as_tokens
from envhub.cli import lightning
from envhub.integrations.transformers import Policy
from tests.support.runs import MIXED, TINY, in_fresh_process, metrics, summary
from tests.support.vision import save_vision_model

LAMPS = MIXED.with_stem("lamps")


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        ("idefics3", ["--model.estimator=GAE", "--model.kl.weight=0.1"]),
        ("qwen3_vl", ["--model.freeze_vision=false", "--model.gradient_checkpointing=true"]),
        ("qwen2_5_vl", ["--model.lora.rank=2", "--model.kl.weight=0.1", "--model.estimator=GiGPO"]),
        ("qwen2_vl", ["--model.estimator=GAE", "--model.estimator.critic.model=policy"]),
    ],
)
def test_a_vision_model_trains_on_exact_tokens(tmp_path, kind, flags):
    model, run = save_vision_model(tmp_path / "model", kind), tmp_path / "run"
    flags = [f"--model.policy={model}", f"--trainer.default_root_dir={run}", *flags]
    assert lightning(["fit", f"--config={LAMPS}", *flags, "--trainer.max_steps=2"]) == 0
    assert max(row["train/sampler_gap"] for row in metrics(run)) < 1e-4
    before, after = (dict(Policy.load(folder).weights()) for folder in (model, run / "model"))
    moved = {"vis" in name for name in before if not torch.equal(before[name], after[name])}
    assert moved == {False, "--model.freeze_vision=false" in flags}
    with EpisodeStore(run / "episodes.sqlite") as store:
        longest = max(store.episodes(), key=lambda episode: len(episode.turns))
    assert [len(row.images) for row in as_tokens(longest)] == [2, 2]


@pytest.mark.long
def test_smolvlm_is_updated_on_screenshots_of_the_phone(tmp_path):
    flags = [f"--trainer.default_root_dir={tmp_path}", "--trainer.precision=32-true"]
    in_fresh_process(["fit", f"--config={TINY.with_stem('mobile')}", *flags])
    rows = metrics(tmp_path)[1:]
    assert max(row["train/sampler_gap"] for row in rows) < 1e-3
    assert min(row["train/grad_norm"] for row in rows) > 0


@pytest.mark.long
def test_the_text_only_phone_is_learnt(tmp_path):
    config = TINY.with_stem("mobile_text")
    in_fresh_process(["fit", f"--config={config}", f"--trainer.default_root_dir={tmp_path}"])
    assert summary(tmp_path)["val_after"]["success"] >= 0.5  # any switch at all would give 0.2

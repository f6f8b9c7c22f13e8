"""Checkpoints in the form in which hybrid models are published can be trained, saved and loaded."""

import pytest
import torch
import transformers

from envhub.integrations.transformers import Policy
from envhub.lightning_modules import fit
from tests.support.runs import TINY, metrics
from tests.support.tiny import tiny_policy

_ENCODER = {"hidden_size": 16, "intermediate_size": 16}
WRAPPERS = {  # the multimodal config around each text model, and its image encoder
    "qwen3_5_text": ("qwen3_5", _ENCODER | {"depth": 1, "num_heads": 2, "out_hidden_size": 32}),
    "gemma3_text": ("gemma3", _ENCODER | {"num_hidden_layers": 1, "num_attention_heads": 2}),
}


def publish(architecture, folder):
    """Save a tiny model of that architecture as its makers do, and return the model."""
    policy = tiny_policy(architecture, initializer_range=0.05)
    model = policy.model
    if architecture in WRAPPERS:
        kind, encoder = WRAPPERS[architecture]
        text = model.config.to_dict()
        config = transformers.AutoConfig.for_model(kind, text_config=text, vision_config=encoder)
        model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    model.save_pretrained(folder)
    policy.tokenizer.save_pretrained(folder)
    return model


@pytest.mark.parametrize("architecture", ["qwen3_5_text", "gemma3_text", "gpt_oss"])
@pytest.mark.parametrize(
    "settings",
    [
        {"trainer.precision": "32-true"},
        pytest.param({"trainer.precision": "bf16-mixed"}, marks=pytest.mark.thorough),
        pytest.param({"model.lora": {"rank": 2}}, marks=pytest.mark.thorough),
    ],
    ids=str,
)
def test_fit_trains_it_on_trees_and_saves_it(architecture, settings, tmp_path, caplog):
    ids = torch.arange(3, 60)[None]
    published = publish(architecture, tmp_path / "start")(ids).logits
    torch.testing.assert_close(Policy.load(tmp_path / "start").model(ids).logits, published)

    data = {"groups": 1, "group_size": 4, "val_tasks": 1, "env_kwargs.max_episode_steps": 3}
    overrides = {f"data.{key}": value for key, value in data.items()} | settings
    overrides |= {"model.policy": str(tmp_path / "start"), "model.agent.history": None}
    trainer = {"default_root_dir": tmp_path / "run", "max_steps": 2, "accelerator": "cpu"}
    fit(TINY, overrides, trainer=trainer)
    assert "prefix tree" not in caplog.text
    steps = [row for row in metrics(tmp_path / "run") if "tokens/computed" in row]
    assert [row["tokens/computed"] < row["tokens/in_turns"] / 2 for row in steps] == [True, True]
    trained = Policy.load(tmp_path / "run/model").model(ids).logits
    assert 1e-4 < (trained - published).abs().mean() < 0.2 * published.std()

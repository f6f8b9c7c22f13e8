import pytest
import torch

from envhub import ConfigError, ModelError
from envhub.integrations.transformers import LoRA, Policy, TransformersSampler
from tests.integrations.transformers.helpers import ask, assert_matches_a_plain_row, sample
from tests.support.tiny import tiny_policy


def test_saving_replaces_a_model_but_no_other_files(tmp_path):
    for _ in range(2):
        tiny_policy().save(tmp_path / "model")
    with pytest.raises(ConfigError, match="holds other files"):
        tiny_policy().save(tmp_path)
    assert (tmp_path / "model/config.json").exists()


def test_the_weights_are_as_readable_as_the_other_files(tmp_path):
    tiny_policy().save(tmp_path / "model")
    assert len({file.stat().st_mode for file in (tmp_path / "model").iterdir()}) == 1


def test_a_saved_policy_loads_and_a_broken_one_is_named(tmp_path):
    policy = tiny_policy()
    policy.save(tmp_path / "model")
    loaded = Policy.load(tmp_path / "model")
    assert_matches_a_plain_row(policy, sample(TransformersSampler(loaded), ask())[0])
    assert "envhub" not in (tmp_path / "model/config.json").read_text()

    config = tmp_path / "model/config.json"
    config.write_text(
        config.read_text().replace('"num_hidden_layers": 2', '"num_hidden_layers": 3')
    )
    with pytest.raises(ModelError, match="lacks 9 weights"):
        Policy.load(tmp_path / "model")
    (tmp_path / "model/model.safetensors").write_bytes(b"cut")
    for name, cause in [
        ("model", "can't load"),
        ("absent", "does not exist"),
        ("", "no config.json"),
    ]:
        with pytest.raises(ModelError, match=cause):
            Policy.load(tmp_path / name)


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize(
    ("architecture", "modules"), [("qwen2", ["q_proj", "embed_tokens", "lm_head"]), ("gpt2", None)]
)
def test_merged_weights_are_those_that_peft_merges(architecture, modules, tmp_path):
    policy = tiny_policy(architecture)
    policy.add_adapters(LoRA(rank=2, modules=modules))
    for name, weight in policy.model.named_parameters():
        if "lora_" in name:
            torch.nn.init.normal_(weight)
    merged = dict(policy.merged_weights(torch.float32))
    policy.save(tmp_path / "model")
    torch.testing.assert_close(merged, dict(Policy.load(tmp_path / "model").weights()))


def test_a_model_loads_without_its_weights(tmp_path):
    tiny_policy().save(tmp_path / "model")
    whole = Policy.load(tmp_path / "model")
    empty = Policy.load(tmp_path / "model", weights=False)
    assert all(weight.is_meta for weight in empty.model.parameters())
    assert [(n, w.shape) for n, w in empty.weights()] == [(n, w.shape) for n, w in whole.weights()]

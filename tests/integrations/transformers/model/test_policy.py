import pytest

from envhub import ConfigError, ModelError
from envhub.integrations.transformers import Policy, TransformersSampler
from tests.integrations.transformers.helpers import ask, assert_matches_a_plain_row, sample
from tests.support.tiny import tiny_policy


def test_saving_replaces_a_model_but_no_other_files(tmp_path):
    for _ in range(2):
        tiny_policy().save(tmp_path / "model")
    with pytest.raises(ConfigError, match="holds other files"):
        tiny_policy().save(tmp_path)
    assert (tmp_path / "model/config.json").exists()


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

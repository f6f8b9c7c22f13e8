"""What FSDP can't do is refused before any model loads. tests/scale has the runs on real ranks."""

import pytest
import transformers

from envhub.cli import lightning
from envhub.errors import ConfigError
from envhub.integrations.transformers import LoRA, RandomModel
from envhub.lightning_modules import FSDP, KL, RLModule

SIZES = {"num_attention_heads": 12, "num_key_value_heads": 2, "num_hidden_layers": 3}


@pytest.fixture
def config_only(tmp_path):
    def config_only(model_type):
        config = transformers.AutoConfig.for_model(model_type, hidden_size=48, **SIZES)
        config.save_pretrained(tmp_path / model_type)
        return str(tmp_path / model_type)

    return config_only


def check(degrees, policy, **settings):
    FSDP(**degrees).check_models(RLModule(policy, **settings)._spec)


@pytest.mark.parametrize(
    ("degrees", "model_type", "message"),
    [
        (
            {"tensor_parallel": 4},
            "qwen2",
            "is 4, but must divide the 2 key-value heads of model.policy",
        ),
        (
            {"context_parallel": 8},
            "qwen2",
            "context_parallel is 8, but must divide the 12 attention",
        ),
        ({"context_parallel": 4, "tensor_parallel": 2}, "qwen3", "times tensor_parallel is 8"),
        ({"pipeline_parallel": 4}, "llama", "model.policy has only 3 layers"),
        ({"context_parallel": 2}, "qwen3_moe", "but model.policy is a qwen3_moe"),
    ],
)
def test_a_model_that_cant_be_divided_is_refused_by_its_config(
    config_only, degrees, model_type, message
):
    with pytest.raises(ConfigError, match=message):
        check(degrees, config_only(model_type))
    check({"replicas": 4}, config_only(model_type))


def test_every_model_of_a_run_is_checked(config_only):
    degrees = {"tensor_parallel": 4}
    check(degrees, RandomModel())
    with pytest.raises(ConfigError, match=r"heads of model\.kl\.reference"):
        check(degrees, RandomModel(), kl=KL(reference=config_only("qwen2")))


def test_a_pipeline_cant_switch_adapters():
    with pytest.raises(ConfigError, match=r"lora\.roles"):
        check({"pipeline_parallel": 2}, RandomModel(), lora=LoRA(roles=["a", "b"]))


def test_degrees_must_divide_the_ranks(lake, tmp_path, capsys):
    strategy = "--trainer.strategy=envhub.lightning_modules.FSDP"
    degrees = ["--trainer.strategy.replicas=2", "--trainer.strategy.tensor_parallel=2"]
    assert lightning(lake("--trainer.devices=6", strategy, *degrees)) == 2
    assert "replicas 2 times tensor_parallel 2 needs a multiple of 4" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()

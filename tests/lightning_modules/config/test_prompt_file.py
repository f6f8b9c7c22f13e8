import pytest
import yaml

from envhub.cli import lightning


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_prompt_file_ends_up_in_the_resolved_config(lake, tmp_path, encoding):
    (tmp_path / "prompts.yaml").write_text("turn_prompt: |\r\n  Café: {observation}\r\n", encoding)
    assert (
        lightning(lake(f"--prompt_file={tmp_path / 'prompts.yaml'}", "--trainer.max_steps=1")) == 0
    )
    config = yaml.safe_load((tmp_path / "run/config.yaml").read_text())
    agent = config["model"]["init_args"]["agent"]
    assert (agent["turn_prompt"], agent["system_prompt"]) == ("Café: {observation}\n", "")
    assert config["prompt_file"] is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("You are a shopper.", "must be YAML with any of system_prompt, turn_prompt"),
        ("turn_promt: x", "Did you mean 'turn_prompt'"),
        ("turn_prompt: {observation}", "put it in quotes"),
        ("turn_prompt: '{page}'", "unknown field {page}"),
    ],
)
def test_a_bad_prompt_file_is_refused(lake, tmp_path, capsys, text, message):
    (tmp_path / "prompts.yaml").write_text(text)
    assert lightning(lake(f"--prompt_file={tmp_path / 'prompts.yaml'}")) == 2
    assert message in capsys.readouterr().err

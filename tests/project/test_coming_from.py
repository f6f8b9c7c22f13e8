"""The page for users of other trainers names settings that exist, on both sides."""

import inspect
import re

import pytest
import yaml

from envhub.cli import lightning
from envhub.lightning_modules import check_config
from tests.support.runs import ROOT

PAGE = (ROOT / "docs/coming-from.md").read_text()


def column(text, index):
    rows = [line.split("|") for line in text.splitlines() if line.startswith("| `")]
    return {name for row in rows for name in re.findall(r"`([\w.]+)`", row[index])}


def test_its_config_is_accepted():
    config = yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
    assert check_config(config) is None


def test_our_keys_are_those_of_a_resolved_config(capsys):
    config = f"--config={ROOT / 'configs/alfworld_1.5b.yaml'}"
    flags = ["--data.env_kwargs.data_dir=games", "--model.lora.rank=8", "--print_config"]
    with pytest.raises(SystemExit):
        lightning(["fit", config, *flags])
    resolved = yaml.safe_load(capsys.readouterr().out)
    for key in column(PAGE, 2):
        section = resolved
        for name in key.split("."):
            section = section.get("init_args", section)
            assert name in section, key
            section = section[name]


def test_trls_keys_are_those_of_its_trainer():
    from trl import GRPOConfig, GRPOTrainer

    known = {*inspect.signature(GRPOConfig).parameters, *inspect.signature(GRPOTrainer).parameters}
    assert column(PAGE.partition("## From TRL")[2], 1) - known == set()

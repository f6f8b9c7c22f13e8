"""What a config takes from environment variables is used, and is neither stored nor shown."""

import logging
from dataclasses import dataclass

import pytest
import yaml

from envhub import ConfigError
from envhub.agents import EnvReward
from envhub.cli import lightning, main
from envhub.lightning_modules import RLModule
from tests.support.runs import TINY

KEY = "sk-0123456789abcdef"


@dataclass(frozen=True)
class Keyed(EnvReward):
    api_key: str = ""
    header: str = ""
    again: str = ""

    def __post_init__(self):
        logging.getLogger(__name__).warning("Using %s", self.api_key)
        if (self.header, self.again) != (f"Bearer {self.api_key}", self.api_key):
            raise ConfigError(f"{self.api_key!r} does not fit")


class Saving(RLModule):
    def __init__(self, *args, note: str = "", **kwargs):
        super().__init__(*args, **kwargs)
        self.save_hyperparameters({"note": note})


@pytest.fixture
def keyed(lake, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", KEY)
    monkeypatch.setenv("GROUPS", "1")
    config = yaml.safe_load(TINY.read_text())
    settings = {"api_key": "${oc.env:KEY}", "header": "Bearer ${oc.env:KEY}"}
    settings["again"] = "${model.init_args.rewards[0].init_args.api_key}"
    config["model"]["class_path"] = f"{__name__}.Saving"
    config["model"]["init_args"]["rewards"] = [
        {"class_path": f"{__name__}.Keyed", "init_args": settings}
    ]
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(config))
    return lake(
        "--model.note=is ${model.init_args.rewards[0].init_args.again}",
        "--trainer.max_steps=1",
        "--data.groups=${oc.env:GROUPS}",
        config=tmp_path / "run.yaml",
    )


def test_a_run_stores_no_value_and_its_config_runs_again(keyed, tmp_path, monkeypatch, caplog):
    run = tmp_path / "run"
    assert (
        lightning([*keyed, "--trainer.logger=CSVLogger", f"--trainer.logger.save_dir={run}"]) == 0
    )
    assert "note: is ${" in (run / "lightning_logs/version_0/hparams.yaml").read_text()
    assert not [p for p in run.rglob("*") if p.is_file() and KEY.encode() in p.read_bytes()]
    assert "Using ${oc.env:KEY}" in caplog.text
    assert KEY not in caplog.text

    monkeypatch.setenv("KEY", "another key")
    assert lightning(["validate", f"--config={run / 'config.yaml'}", "--ckpt_path=last"]) == 0
    assert "another key" not in (run / "validate/config.yaml").read_text()
    monkeypatch.delenv("KEY")
    assert main(["export-model", str(run), f"--output={tmp_path / 'out'}"]) == 0


def test_neither_the_printed_config_nor_an_error_has_a_value(keyed, capsys, monkeypatch):
    with pytest.raises(SystemExit):
        lightning([*keyed, "--print_config"])
    printed = capsys.readouterr().out
    assert KEY not in printed
    assert yaml.safe_load(printed)["data"]["init_args"]["groups"] == "${oc.env:GROUPS}"
    monkeypatch.setenv("ENVHUB_DEBUG", "1")
    for mistake in ("--data.groups=${oc.env:KEY}", "--model.rewards.header=none"):
        assert lightning([*keyed, mistake]) == 2
        errors = capsys.readouterr().err
        assert KEY not in errors
        assert "${oc.env:KEY}" in errors

"""W&B and TensorBoard get the curves and the settings. W&B stays offline: see conftest.py."""

import json
import struct
from dataclasses import dataclass

import pytest
import yaml
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger
from lightning_utilities.core.imports import RequirementCache

from envhub.agents import Agent, EnvReward, InfoReward
from envhub.cli import lightning
from envhub.integrations.transformers import RandomModel
from envhub.io.redaction import shareable
from envhub.lightning_modules import RLModule, TaskDataModule, fit
from tests.support.runs import TINY, metrics

SECRETS = "from-a-variable", "typed-in", "in-a-url"


@dataclass(frozen=True)
class Remote(EnvReward):
    login: str = ""
    api_key: str = ""
    url: str = ""


@pytest.fixture
def wandb(tmp_path, monkeypatch):
    for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    monkeypatch.setenv("WANDB_CONSOLE", "off")
    wandb = pytest.importorskip("wandb")
    pytest.importorskip("tensorboard")
    yield wandb
    wandb.teardown()


def read_wandb(path):
    """The config and the rows of an offline run. Its file is a LevelDB log of records."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pending, config, rows = path.read_bytes(), 7, b"", {}, []
    while at + 7 <= len(data):
        _, size, kind = struct.unpack_from("<IHB", data, at)
        pending += data[at + 7 : at + 7 + size]
        at += 7 + size
        at += -at % 2**15 if -at % 2**15 < 7 else 0
        if kind in (1, 4):  # a whole record, or its last part
            record, pending = Record.FromString(pending), b""
            config |= values_of(record.config.update)
            rows.append(values_of(record.history.item))
    return config, rows


def values_of(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def check_logs(run, wandb_file, board):
    """Both loggers have the run's curve and equal settings. Returns those."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

    config, rows = read_wandb(wandb_file)
    events = EventAccumulator(str(board)).Reload()
    for name in ("val/turns", "train/reward/Remote"):
        curve = pytest.approx({r["step"]: r[name] for r in metrics(run) if name in r}, rel=1e-4)
        assert {row["trainer/global_step"]: row[name] for row in rows if name in row} == curve
        assert {event.step: event.value for event in events.Scalars(name)} == curve
        assert curve.expected

    assert config.items() >= yaml.safe_load((board / "hparams.yaml").read_text()).items()
    start = events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    shown = HParamsPluginData.FromString(start).session_start_info.hparams
    assert shown["data/groups"].number_value == config["data"]["groups"] == 2
    sent = [wandb_file, *board.iterdir()]
    assert not [(p, s) for p in sent for s in SECRETS if s.encode() in p.read_bytes()]
    return config


@pytest.mark.heavy
def test_loggers_in_a_config_and_a_run_of_their_own_for_each_fit(wandb, tmp_path, monkeypatch):
    monkeypatch.setenv("LOGIN", SECRETS[0])
    config = yaml.safe_load(TINY.read_text())
    settings = {"login": "${oc.env:LOGIN}", "api_key": SECRETS[1]}
    settings["url"] = f"http://me:{SECRETS[2]}@127.0.0.1/v1?sig={SECRETS[2]}"
    reward = {"class_path": f"{__name__}.Remote", "init_args": settings}
    config["model"]["init_args"]["rewards"] = [reward]
    config["data"]["init_args"] |= {"groups": 2, "group_size": 2, "val_tasks": 2}
    config["trainer"] |= {"max_steps": 2, "accelerator": "cpu"}
    config["trainer"]["logger"] = [
        {"class_path": "WandbLogger", "init_args": {"save_dir": ".", "offline": True}},
        {"class_path": "TensorBoardLogger", "init_args": {"save_dir": "board", "name": "lake"}},
    ]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(config))
    for number, rate in enumerate((1e-3, 2e-3)):
        flags = f"--trainer.default_root_dir=run{number}", f"--model.optimizer.lr={rate}"
        assert lightning(["fit", "--config=run.yaml", *flags]) == 0
        assert wandb.run is None
        file = sorted(tmp_path.glob("wandb/offline-run-*/*.wandb"), key=lambda p: p.stat().st_mtime)
        board = tmp_path / f"board/lake/version_{number}"
        model = check_logs(tmp_path / f"run{number}", file[number], board)["model"]
        assert model["optimizer"]["lr"] == rate
        hidden = {"login": "${oc.env:LOGIN}", "api_key": "<hidden>", "url": "http://127.0.0.1/v1"}
        assert model["rewards"][0].items() >= hidden.items()


@pytest.mark.heavy
def test_loggers_and_modules_as_objects(wandb, tmp_path):
    loggers = [WandbLogger(save_dir=tmp_path, offline=True), TensorBoardLogger(tmp_path)]
    rewards = [Remote(api_key=SECRETS[1], url=f"http://a:{SECRETS[2]}@b"), InfoReward("cost")]
    model = RLModule(RandomModel(), agent=Agent(constrain=True, history=0), rewards=rewards)
    data = TaskDataModule(
        "envhub/FrozenLake-v0", {"max_episode_steps": 2}, groups=2, group_size=2, val_tasks=2
    )
    trainer = {"default_root_dir": str(tmp_path / "run"), "max_steps": 1, "accelerator": "cpu"}
    result = fit(model=model, data=data, trainer=trainer | {"logger": loggers})
    assert wandb.run is loggers[0].experiment
    wandb.run.finish()
    [file] = tmp_path.glob("wandb/offline-run-*/*.wandb")
    config = check_logs(result.folder, file, tmp_path / "lightning_logs/version_0")
    assert config["model"]["rewards"][1]["name"] == "cost"


def test_a_missing_library_is_one_line_that_says_how_to_install_it(monkeypatch, capsys):
    absent = RequirementCache("wandb>=999")
    monkeypatch.setattr("lightning.pytorch.loggers.wandb._WANDB_AVAILABLE", absent)
    assert lightning(["fit", f"--config={TINY}", "--trainer.logger=WandbLogger"]) == 2
    assert capsys.readouterr().err.endswith("not installed: run pip install wandb\n")


@pytest.mark.parametrize(
    ("settings", "shared"),
    [
        ({"max_tokens": 8, "tokenizer": "a", "env": "Shop-v0", "api_key": None}, None),
        ({"api_key": "${oc.env:KEY}", "prompt": "Why? #1 is a@b.c"}, None),
        ({"Password": 1234, "auth": ["me", "pw"]}, {"Password": "*", "auth": ["*", "*"]}),
        ({"api_tokens": ["a"], "tokens": "a"}, {"api_tokens": ["*"], "tokens": "*"}),
        (
            {"access_tokens": {"bob": "a"}, "token": 1},
            {"access_tokens": {"bob": "*"}, "token": "*"},
        ),
        (
            ["redis://:a/b@host", "ws://me:1/b@host", "ws://h?to=a@b&k=c"],
            ["redis://*", *["ws://*"] * 2],
        ),
        (["host=h password=a", "PWD = 'a b' x=1"], ["host=h password=*", "PWD = * x=1"]),
        ({"extra_headers": {"X": "a"}}, {"extra_headers": {"X": "*"}}),
        ([{"env": {"PAT": "a"}, "args": ["a"]}], [{"env": {"PAT": "*"}, "args": ["*"]}]),
        ({"note": "is ${oc.env:KEY, sk-1}"}, {"note": "is ${oc.env:KEY}"}),
        ({"url": "see ws://me:p@ss@host/v1?k=a#b now"}, {"url": "see ws://host/v1 now"}),
    ],
)
def test_what_may_be_a_secret_is_not_shared(settings, shared):
    assert repr(shareable(settings)).replace("<hidden>", "*") == repr(shared or settings)

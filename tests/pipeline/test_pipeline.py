import asyncio
import json
import os
import signal
import subprocess
import sys
import time

import pytest
import yaml

from envhub.cli import main
from envhub.errors import ConfigError
from envhub.pipeline import run_pipeline, runner
from envhub.pipeline.stages import Stage
from envhub.pipeline.state import PipelineState
from envhub.processes.jobs import ChildDied, run_in_child
from tests.integrations.datasets.inputs import chat, write_rows
from tests.support.runs import ROOT, metrics, weights
from tests.support.tiny import tiny_policy

TRAINER = {"accelerator": "cpu", "precision": "32-true", "max_steps": 4, "val_check_interval": 2}
PIPELINE = {
    "env": "envhub/FrozenLake-v0",
    "env_kwargs": {"observation_mode": "local", "max_episode_steps": 6},
    "agent": {
        "system_prompt": "",
        "turn_prompt": "- {observation}",
        "memory": {"class_path": "envhub.agents.Window", "init_args": {"turns": 1}},
        "constrain": True,
    },
    "stages": {
        "collect": {"run": "rollout", "player": "expert", "tasks": 8},
        "data": {"run": "dataset", "val_fraction": 0.25},
        "sft": {"trainer": TRAINER},
        "rl": {"trainer": TRAINER, "data": {"groups": 2, "group_size": 4, "val_tasks": 2}},
        "report": {"run": "eval", "tasks": 4},
    },
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    tiny_policy(initializer_range=0.05).save(folder := tmp_path_factory.mktemp("tiny") / "model")
    return folder


@pytest.fixture
def command(model, tmp_path):
    def command(*flags, folder="the pipé", **changes):
        config = PIPELINE | {"model": str(model), "folder": str(tmp_path / folder)} | changes
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        (tmp_path / "p.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
        return ["pipeline", f"--config={tmp_path / 'p.yaml'}", *flags]

    return command


@pytest.fixture
def run(command, monkeypatch):
    """The stages run in this process, which saves each the import of torch."""

    def run(*flags, call=Stage.run, status=0, **changes):
        calls = []

        def run_here(method):
            calls.append(method.__self__)
            call(method.__self__)

        monkeypatch.setattr(runner, "run_in_child", run_here)
        assert main(command(*flags, **changes)) == status
        return calls

    return run


def kinds(calls):
    return [stage.kind for stage in calls]


def test_a_stage_runs_again_only_if_its_inputs_or_settings_changed(run, tmp_path, capsys):
    root = tmp_path / "the pipé"
    assert (run("--dry-run"), root.exists()) == ([], False)
    assert kinds(run("--stages", "collect,data")) == ["rollout", "dataset"]
    assert run("--stages", "rl", status=2) == []
    assert "stage rl needs sft" in capsys.readouterr().err
    assert kinds(run()) == ["sft", "rl", "eval"]
    report = json.loads((root / "report/report.json").read_text())
    assert [(c["name"], c["episodes"]) for c in report["checkpoints"]] == [
        ("base", 4),
        ("sft", 4),
        ("rl", 4),
    ]
    harmless = "--set=stages.data.min_score=0"
    assert kinds(run(harmless)) == ["dataset"]
    root.rename(root := tmp_path / "moved")
    os.utime(root / "data/samples.jsonl")
    assert run(harmless, folder="moved") == []
    shorter = [harmless, "--set=stages.rl.trainer.max_steps=1"]
    assert kinds(run(*shorter, folder="moved")) == ["rl", "eval"]
    assert [len(metrics(root / name)) for name in ("rl", "previous/rl/1")] == [2, 5]
    held_out = root / "data/samples.val.jsonl"
    held_out.write_text(held_out.read_text().splitlines()[0])
    assert kinds(run(*shorter, "--stages", "sft", folder="moved")) == ["sft"]


def test_each_round_collects_with_the_model_of_the_last(run, model, tmp_path):
    stages = {
        "rollout": {"tasks": 12, "group_size": 8},
        "dataset": {},
        "dpo": {"trainer": TRAINER | {"max_steps": 1}},
    }
    calls = run(stages={"improve": {"run": "rounds", "count": 2, "stages": stages}})
    first, second = (tmp_path / f"the pipé/improve/{number}" for number in (1, 2))
    players = [(s.model, s.seed) for s in (calls[n].episode_settings() for n in (0, 3))]
    assert players == [(str(model), 1), (str(first / "dpo/model"), 2)]
    assert calls[4].settings["input"] == [str(second / "rollout/episodes.sqlite")]
    assert not weights(second / "dpo/model").equal(weights(first / "dpo/model"))


def test_a_data_set_can_take_the_episodes_of_all_rounds(run, tmp_path):
    stages = {"rollout": {"player": "expert", "tasks": 2}, "dataset": {"all_episodes": True}}
    shown = {"run": "rollout", "player": "expert", "tasks": 1}
    run(stages={"shown": shown, "dagger": {"run": "rounds", "count": 2, "stages": stages}})
    stats = (tmp_path / f"the pipé/dagger/{n}/dataset/processing_stats.json" for n in (1, 2))
    assert [json.loads(path.read_text())["written_trajectories"] for path in stats] == [3, 5]


def test_parts_are_named_as_in_training_and_false_overrides_a_file(run, tmp_path):
    (tmp_path / "data.yaml").write_text("remove_duplicates: true")
    stages = {
        "rollout": {"player": "expert", "tasks": 1, "group_size": 2},
        "dataset": {"config": str(tmp_path / "data.yaml"), "remove_duplicates": False},
    }
    run(agent={"reply_format": "ReAct", "memory": {"class_path": "Window"}}, stages=stages)
    stats = json.loads((tmp_path / "the pipé/dataset/processing_stats.json").read_text())
    assert stats["written_steps"] == stats["total_steps"]
    assert "Action: " in (tmp_path / "the pipé/dataset/samples.jsonl").read_text()


def test_a_failed_stage_is_tried_again_and_stores_nothing_twice(run, tmp_path, capsys):
    statuses = iter([1, 1, 1, 0, 0])

    def fail_at_the_end(stage):
        stage.run()
        if status := next(statuses):
            raise ChildDied(status)

    flaky = {"call": fail_at_the_end}
    assert kinds(run("--stages", "collect", "data", **flaky, status=1)) == ["rollout"] * 2
    assert kinds(run("--stages", "collect", "data", **flaky)) == ["rollout"] * 2 + ["dataset"]
    assert "in 8 episodes" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stages.report.taks=3", "stage report: there is no setting 'taks'. Did you mean 'tasks'?"),
        ("stages.report.tasks=-1", "stage report: `tasks` must be"),
        ("stages.report.memory=Widow", "stage report: `memory` is full, window"),
        ("stages.report.workflow=mtcs", "Did you mean 'mcts'?"),
        ("stages.report.set={size: 5}", "set is written as env_kwargs"),
        ("stages.report.players=a.yaml", "a pipeline compares checkpoints"),
        ("stages.rl.data.groups=0", "groups must be"),
        ("stages.sft.model.lr=1", "stage sft:"),
        ("stages.sft.trainer=null", "would never end"),
        ("stages.sft.trainer.max_steps=-1", "would never end"),
        ("stages.collect=null", "stage data: it needs an input"),
        ("stages.data.output=x", "output can't be set"),
        ("stages.extra.x=1", "stages.extra.run must be"),
        ("model=null", "it needs a model"),
        ("modle=x", "Did you mean 'model'?"),
        ("retries=x", "`retries` must be"),
        ("env_kwargs.data_dir=", "--set env_kwargs.data_dir has no value"),
        ("stages.data.all_episodes=2", "all_episodes must be a valid boolean"),
        ("seed", "--set takes KEY=VALUE"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(run, capsys, override, message):
    assert run(f"--set={override}", status=2) == []
    assert message in capsys.readouterr().err


def test_a_dict_runs_from_a_notebook_and_a_stages_error_is_raised(tmp_path):
    async def in_a_notebook(*overrides):
        return run_pipeline(config, overrides)

    stages = {"rollout": {"player": "expert", "tasks": 1}}
    config = {"folder": tmp_path, "env": "envhub/FrozenLake-v0", "stages": stages}
    assert asyncio.run(in_a_notebook()) == {"rollout": tmp_path / "rollout/episodes.sqlite"}
    assert (tmp_path / "rollout/episodes.sqlite").is_file()
    with pytest.raises(ConfigError, match=r"stage rollout: .*no argument 'sise'"):
        asyncio.run(in_a_notebook("env_kwargs.sise=5"))
    moved = run_pipeline(config, {"folder": tmp_path / "a: b"}, dry_run=True)
    assert moved == {"rollout": tmp_path / "a: b/rollout/episodes.sqlite"}


def test_a_file_that_is_not_unicode_is_named(tmp_path):
    (tmp_path / "p.yaml").write_text("folder: pipé", encoding="cp1252")
    with pytest.raises(ConfigError, match=r"p\.yaml as text: save it as UTF-8"):
        run_pipeline(tmp_path / "p.yaml")


def test_the_shipped_pipeline_is_sound(capsys):
    assert main(["pipeline", f"--config={ROOT / 'configs/pipeline.yaml'}", "--dry-run"]) == 0
    assert "report: " in capsys.readouterr().out


@pytest.mark.long
def test_killed_in_every_stage_it_ends_with_the_same_weights(command, run, tmp_path):
    longer = [f"--set=stages.{name}.trainer.max_steps=30" for name in ("sft", "rl")]
    longer += ["--set=stages.collect.tasks=1000", "--set=stages.data.val_fraction=0.02"]
    longer += ["--set=stages.report.tasks=100"]
    run(*longer, folder="whole")
    whole, root = tmp_path / "whole", tmp_path / "killed"
    signs = ["collect/episodes.sqlite", "data/*", "sft/checkpoints/last.ckpt"]
    signs += ["rl/checkpoints/last.ckpt", "report/results/*"]
    args = [sys.executable, "-m", "envhub", *command(*longer, folder="killed")]
    for sign in signs:
        process = subprocess.Popen(args, stdout=subprocess.DEVNULL)
        while not any(root.glob(sign)) and process.poll() is None:
            time.sleep(0.005)
        process.kill()
        assert process.wait() == -signal.SIGKILL
    subprocess.run(args, check=True, stdout=subprocess.DEVNULL)
    assert weights(root / "rl/model").equal(weights(whole / "rl/model"))
    found, expected = (json.loads((r / "report/report.json").read_text()) for r in (root, whole))
    assert [c["score"] for c in found["checkpoints"]] == [
        c["score"] for c in expected["checkpoints"]
    ]


@pytest.fixture
def logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_rows(tmp_path / "logs/in.jsonl", [chat("a", "b")])


@pytest.mark.parametrize("stage", [{"config": "set.yaml"}, {"config": "set"}, {"input": "links"}])
def test_inputs_behind_a_config_or_a_link_are_watched(run, logs, tmp_path, stage):
    for name in ("set.yaml", "set"):
        (tmp_path / name).write_text("input: logs")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/first").symlink_to(logs.parent)
    (tmp_path / "links/loop").symlink_to(tmp_path / "links")
    assert [len(run(stages={"dataset": stage})) for _ in range(2)] == [1, 0]
    write_rows(logs, [chat("a", "another")])
    assert kinds(run(stages={"dataset": stage})) == ["dataset"]


def test_the_drafts_of_a_killed_build_are_removed(run, logs, tmp_path):
    def killed(stage):
        raise ChildDied(-signal.SIGKILL)

    stages = {"dataset": {"input": "logs"}}
    run(stages=stages, call=killed, status=1)
    draft = write_rows(tmp_path / "the pipé/dataset/.samples.val.jsonl.0123abcd.draft", [{}])
    run(stages=stages)
    assert not draft.exists()


@pytest.mark.parametrize("argument", ["base=lr=1/model", "lr=1/model"])
def test_a_model_is_watched_though_its_path_has_an_equals_sign(logs, tmp_path, argument):
    stage, state = (
        Stage("eval", "eval", tmp_path, {"checkpoints": [argument]}),
        PipelineState(tmp_path),
    )
    write_rows(tmp_path / "lr=1/model/config.json", [1])
    before = state.fingerprint(stage)
    write_rows(tmp_path / "lr=1/model/config.json", [22])
    assert state.fingerprint(stage) != before


@pytest.mark.parametrize("key", ["set", "env_kwargs"])
def test_every_argument_of_an_environment_matters(tmp_path, key):
    stages = [Stage("a", "rl", tmp_path, {key: {"output": form}}) for form in ("json", "text")]
    assert len({*map(PipelineState(tmp_path).fingerprint, stages)}) == 2


def test_a_script_is_evaluated_without_the_shared_agent(run):
    assert kinds(run(stages={"eval": {"player": "expert", "tasks": 2}})) == ["eval"]


@pytest.mark.parametrize("file", ["my_lake.py", "my_lake/__init__.py"])
def test_an_evaluation_plays_again_if_the_users_module_changed(run, logs, tmp_path, file):
    def success(steps):
        source = "import envhub, gymnasium\nlake = gymnasium.spec('envhub/FrozenLake-v0')\n"
        source += f"gymnasium.register('Mine-v0', lake.entry_point, max_episode_steps={steps})"
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(source)
        stages = {"eval": {"player": "expert", "tasks": 4}}
        run(call=in_a_child, env="my_lake:Mine-v0", env_kwargs={}, agent={}, stages=stages)
        report = json.loads((tmp_path / "the pipé/eval/report.json").read_text())
        return report["checkpoints"][0]["success"]

    def in_a_child(stage):
        run_in_child(stage.run)

    assert success(100) != success(1)


@pytest.mark.long
def test_the_shipped_pipeline_improves_on_its_base(tmp_path):
    config = ROOT / "configs/pipeline.yaml"
    assert main(["pipeline", f"--config={config}", f"--set=folder={tmp_path}"]) == 0
    base, sft, rl = json.loads((tmp_path / "report/report.json").read_text())["checkpoints"]
    assert min(sft["success"], rl["success"]) >= base["success"] + 0.3

import json
import os
import shutil
import subprocess
import sys
import threading
import time

import pytest

from envhub.agents import EpisodeStore
from envhub.cli import main
from envhub.comparison.checkpoints import find_checkpoints
from envhub.errors import DataError
from envhub.integrations.evaluation.reports.folder import ReportFolder
from tests.support.pages import fetch, viewing
from tests.support.runs import TINY
from tests.support.servers import serving

LAKE = ("envhub/FrozenLake-v0", "--set", "observation_mode=local", "--max-steps", 4, "--tasks", 6)
AGENT = ("--constrain", "--history", 0, "--system-prompt", "", "--turn-prompt", "{observation}")


@pytest.fixture
def evaluate(capsys, tmp_path):
    """Returns the report, or with a `status` what was printed as the error."""

    def evaluate(*args, status=0):
        capsys.readouterr()
        ended = main(["eval", *map(str, args), "--report", str(tmp_path / "out é"), "--json"])
        printed = capsys.readouterr()
        assert ended == status, printed.err
        return printed.err if status else json.loads(printed.out)

    evaluate.folder = tmp_path / "out é"
    return evaluate


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "lake"
    small = ["--trainer.max_steps=2", "--trainer.limit_val_batches=0", "--data.groups=4"]
    where = [f"--trainer.default_root_dir={folder}", "--save_every=1"]
    assert main(["fit", "--config", str(TINY), *small, *where]) == 0
    return folder


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "lake")


def stored(folder, entry):
    with EpisodeStore(folder / entry["store"]) as store:
        return list(store.episodes())


def names(*arguments):
    return [checkpoint.name for checkpoint in find_checkpoints([*map(str, arguments)])]


def test_a_search_orders_by_iteration_and_skips_what_is_old_unfinished_or_a_repeat(run):
    old = ("previous/1/model", "abandoned/1/model", ".model.1f.draft", "model/adapter")
    for place in (*old, "models/iteration-10"):
        copy = shutil.copytree(run / "models/iteration-1", run / place)
        (copy / "notes.txt").write_text(place)
    (run / "loop").symlink_to(run)
    assert names(run) == ["lake/iteration-1", "lake/iteration-2", "lake/iteration-10"]
    shutil.rmtree(run / "models")
    assert (names(run), names(f"rl={run}")) == (["lake/model"], ["rl"])
    (run / "summary.json").write_text('{"iterations": 1}')  # as in a run that was resumed
    assert names(f"all={run.parent}") == ["all/lake/model", "all/lake/last.ckpt"]
    assert names((run / "model").rename(run / "lr=1")) == [str(run / "lr=1")]


def test_checkpoints_play_the_same_episodes_and_a_ckpt_plays_as_its_model(run, evaluate):
    last = f"ckpt={run / 'checkpoints/last.ckpt'}"
    report = evaluate(*LAKE, *AGENT, "--group-size", 2, "--checkpoints", run, last)
    assert json.loads((evaluate.folder / "report.json").read_text()) == report
    entries = report["checkpoints"]
    assert [(e["name"], e["iteration"], e["episodes"]) for e in entries] == [
        ("lake/iteration-1", 1, 12),
        ("lake/iteration-2", 2, 12),
        ("ckpt", 2, 12),
    ]
    first, second, exported = (
        {(e.task, e.seed): [t.action for t in e.turns] for e in stored(evaluate.folder, entry)}
        for entry in entries
    )
    assert (first.keys(), second) == (second.keys(), exported)
    assert entries[0]["input_tokens"] > entries[0]["output_tokens"] > 0
    assert [step for step, _ in report["training"]["lake"]["train/score"]] == [1, 2]
    assert not list(evaluate.folder.rglob("*.safetensors"))
    with viewing(evaluate.folder) as url:
        assert fetch(url, "api/overview").json()["stores"] == [e["name"] for e in entries]
        assert fetch(url, "api/episodes", store="ckpt").json()["total"] == 12
        assert "Paired differences" in fetch(url, "report.html").text


def test_results_are_reused_only_for_the_same_weights_and_settings(run, evaluate):
    def entry(*more):
        [only] = evaluate(*LAKE, *AGENT, *more)["checkpoints"]
        assert len(stored(evaluate.folder, only)) == only["episodes"] == 6
        return only["store"], only["seconds"]

    model = ("--model", run / "model")
    first = entry(*model)
    assert entry("--checkpoints", f"copy={run}/models/iteration-2", "--concurrency", 1) == first
    others = [entry(*model, *flags) for flags in (("--temperature", 0), ("--seed", 1))]
    shutil.copy2(run / "models/iteration-1/model.safetensors", run / "model")
    assert len({store for store, _ in (first, *others, entry(*model))}) == 4


def test_weights_that_change_after_they_were_identified_are_refused(run):
    [checkpoint] = find_checkpoints([str(run / "model")])
    checkpoint.check_unchanged()
    os.utime(run / "model/model.safetensors", (0, 0))
    with pytest.raises(DataError, match="changed during"):
        checkpoint.check_unchanged()


def test_a_broken_checkpoint_is_named_and_the_others_are_kept(run, evaluate):
    (run / "models/iteration-1/model.safetensors").write_bytes(b"cut")
    assert "lake/iteration-1: can't load" in evaluate(*LAKE, *AGENT, "--checkpoints", run, status=1)
    assert ReportFolder(evaluate.folder).index()["lake/iteration-2"].is_complete()
    assert not (evaluate.folder / "report.json").exists()


def test_a_player_gets_the_figures_of_plain_eval(evaluate, capsys, tmp_path):
    args = ["envhub/ALFWorld-v0", "--player", "random", "--tasks", "8", "--max-steps", "5"]
    [entry] = evaluate(*args, "--output", tmp_path / "copy.sqlite")["checkpoints"]
    assert main(["eval", *args, "--json"]) == 0
    plain = json.loads(capsys.readouterr().out)
    assert (entry["score"], entry["steps"]) == pytest.approx((plain["score"], plain["turns"]))
    assert entry["task_types"].keys() == plain["task_types"].keys() != set()
    assert stored(tmp_path, {"store": "copy.sqlite"}) == stored(evaluate.folder, entry)
    assert main(["eval", *args, "--report", str(evaluate.folder)]) == 0
    assert capsys.readouterr().out.splitlines()[1].startswith("random  ")


@pytest.mark.parametrize("tasks", ["tasks/a.csv", "tasks", "{test: tasks/a.csv}"])
def test_an_edited_task_file_is_played_anew_and_secrets_stay_out(
    evaluate, tasks, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tasks").mkdir()
    args = [
        "tests.support.toys:Settable-v0",
        "--player",
        "random",
        "--tasks",
        1,
        "--isolation",
        "inline",
    ]
    for setting in (f"tasks={tasks}", "api_key=hush", "server=db://me:hush@here"):
        args += ["--set", setting]
    stores = set()
    for text in ("one", "another"):
        (tmp_path / "tasks/a.csv").write_text(text)
        stores |= {evaluate(*args)["checkpoints"][0]["store"] for _ in range(2)}
    assert len(stores) == 2
    assert not any("hush" in path.read_text() for path in evaluate.folder.glob("*.*"))


def test_mistakes_are_named_and_touch_nothing(run, evaluate, tmp_path, capsys):
    shutil.copy(run / "checkpoints/last.ckpt", tmp_path)
    (tmp_path / "empty").mkdir()
    for args, cause in [
        ([tmp_path / "absent"], "there is no checkpoint"),
        ([tmp_path / "empty"], "holds no checkpoint"),
        ([tmp_path / "last.ckpt"], "config.yaml"),
        ([f"a={run}/model", f"a={run}/models/iteration-1"], "the name 'a'"),
        ([run, "--devices", 0], "--devices"),
        ([run, "--temperature", -1], "temperature"),
    ]:
        assert cause in evaluate(*LAKE, "--checkpoints", *args, status=2)
    assert not evaluate.folder.exists()
    assert main(["eval", LAKE[0], "--checkpoints", str(run)]) == 2
    assert "needs --report" in capsys.readouterr().err
    evaluate.folder.mkdir()
    (evaluate.folder / "report.md").write_text("mine")
    assert "in the way" in evaluate(*LAKE, "--player", "random", status=2)
    (evaluate.folder / "report.md").unlink()
    with ReportFolder(evaluate.folder).claimed():
        assert "another evaluation" in evaluate(*LAKE, "--player", "random", status=2)


def test_two_devices_killed_in_the_middle_resume_with_no_episode_twice(evaluate):
    asked, gate = {"a": 0, "b": 0}, threading.Event()

    def respond(handler):
        asked[model := handler.body["model"]] += 1
        if asked[model] == 4:
            gate.wait(60)
            return
        handler.send_chat("left")

    def counts():
        stores = [*evaluate.folder.glob("results/*/progress.json")]
        return [len(stored(path.parent, {"store": "episodes.sqlite"})) for path in stores]

    with serving(respond) as url:
        args = [*LAKE, "--max-steps", 1, "--concurrency", 1, "--devices", 2]
        args += ["--endpoint", url, "--checkpoints", "a", "b"]
        command = [sys.executable, "-m", "envhub", "eval", *args, "--report", evaluate.folder]
        with subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE) as process:
            try:
                while counts() != [3, 3]:  # which needs both to play at once
                    assert process.poll() is None
                    time.sleep(0.05)
            finally:
                process.kill()
            process.communicate(timeout=60)  # its workers hold the pipe until they end too
        gate.set()
        report = evaluate(*args, "--devices", 1)
    assert (asked, counts()) == ({"a": 7, "b": 7}, [6, 6])
    assert report["differences"][0]["success"] == 0

"""What a second run of a command keeps, and what it does again."""

import json
import re
import signal
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import gymnasium as gym
import pytest

from envhub import Failure, Fault, TextEnv
from envhub.cli import main
from envhub.integrations.evaluation import progress
from envhub.integrations.exports import read_episodes
from envhub.pipeline import runner, sources
from tests.support.servers import serving

LAKE = ["envhub/FrozenLake-v0", "--max-steps=1"]


class Service(TextEnv):
    """Its first four tasks are won at once. The others are lost, or fault during an outage."""

    simulated, tasks, is_down, steps = True, tuple("abcdefgh"), False, 0

    def __init__(self, split="train", size=0, auth=""):
        super().__init__(split)
        self.size, self.auth = size, auth

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_easy = self.choose_task(options) < "e"
        kind = "easy" if self.is_easy else "hard"
        return self.np_random.bytes(self.size).hex(), {"actions": ("go",), "task_type": kind}

    def step(self, action):
        Service.steps += 1
        if self.auth and not self.is_easy:
            raise Failure(f"refused with {self.auth}")
        if Service.is_down and not self.is_easy:
            raise Fault("the service is down")
        return "", float(self.is_easy), True, False, {}


gym.register("Service-v0", Service)


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(Service, "steps", 0)
    monkeypatch.setenv("ENVHUB_CONFIG_VARIABLES", "")


@pytest.fixture
def pipeline(monkeypatch):
    """Returns the kinds of the stages that ran, which they do in this process."""

    def pipeline(stages, *flags, status=0, **shared):
        kinds = []
        monkeypatch.setattr(
            runner, "run_in_child", lambda run: kinds.append(run.__self__.kind) or run()
        )
        config = {"folder": "out", "env": "Service-v0", "retries": 0, "stages": stages}
        Path("p.yaml").write_text(json.dumps(config | shared))
        assert main(["pipeline", "--config=p.yaml", *flags]) == status
        return kinds

    return pipeline


def figures(report="report"):
    [entry] = json.loads(Path(report, "report.json").read_text())["checkpoints"]
    return entry


def test_faults_count_as_unsolved_and_are_played_again(pipeline, monkeypatch, capsys):
    monkeypatch.setattr(Service, "is_down", True)
    assert main(["eval", "Service-v0", "--player=random", "--json"]) == 1
    printed = capsys.readouterr()
    summary = json.loads(printed.out)
    assert (summary["success"], summary["episodes"], summary["faults"]) == (0.5, 8, 4)
    assert "the service is down" in printed.err
    stages = {"eval": {"player": "random"}}
    pipeline(stages, status=1)
    entry = figures("out/eval")
    assert (entry["success"], entry["task_types"]["hard"]["faults"]) == (0.5, 4)
    Service.is_down, Service.steps = False, 0
    assert (pipeline(stages), pipeline(stages)) == (["eval"], [])
    assert (figures("out/eval")["faults"], Service.steps) == (0, 4)


TASK = """
from envhub.tools import register_task
def reward(attempt):
    from {name}_scale import SCALE
    return SCALE
register_task("Edited-v0", tasks="ro" + "ws.jsonl", reward=reward)
"""


@pytest.mark.parametrize("name", ["report", "stage"])
def test_an_edit_to_an_imported_module_or_a_row_shows(pipeline, name):
    Path(f"{name}_task.py").write_text(TASK.format(name=name))

    def score(scale, question):
        Path(f"{name}_scale.py").write_text(f"SCALE = {scale}")
        Path("rows.jsonl").write_text(json.dumps({"question": question, "answer": 1}))
        sys.modules.pop(f"{name}_scale", None)
        env = f"{name}_task:Edited-v0"
        if name == "stage":
            pipeline({"eval": {"player": "expert", "isolation": "inline"}}, env=env)
        else:
            flags = ["--player=expert", "--isolation=inline", "--report=out/eval"]
            assert main(["eval", env, *flags]) == 0
        return figures("out/eval")["score"], figures("out/eval")["store"]

    gym.registry.pop("Edited-v0", None)
    first, same, scaled, asked = score(1, "a"), score(1, "a"), score(0.5, "a"), score(0.5, "b")
    assert (first, first[0], scaled[0]) == (same, 1, 0.5)
    assert asked[1] != scaled[1]


def test_a_reward_that_always_raises_stops_every_rerun(capsys):
    Path("buggy.py").write_text(TASK.format(name="missing").replace("Edited", "Buggy"))
    Path("rows.jsonl").write_text('{"question": "?"}')
    with serving(lambda handler: handler.send_chat("answer[1]")) as url:
        args = ["eval", "buggy:Buggy-v0", f"--endpoint={url}", "--model=m", "--isolation=inline"]
        for flags in ([], ["--report=report"], ["--report=report"]):
            assert main([*args, *flags]) == 1
            assert re.search(r'(?s)Traceback.*buggy.py", line 4', capsys.readouterr().err)
    assert not Path("report/report.json").exists()


def test_an_endpoints_results_serve_one_evaluation_unless_it_has_a_version(pipeline):
    asked = []
    with serving(lambda handler: asked.append(1) or handler.send_chat("go", "length")) as url:
        args = ["eval", "Service-v0", f"--endpoint={url}", "--model=m", "--report=report"]
        for flags in ([], [], ["--endpoint-version=1"], ["--endpoint-version=1"]):
            assert main([*args, *flags]) == 0
        # Three evaluations each play 8 turns, and test once whether the server opens reasoning.
        assert (len(asked), figures()["cut_off"]) == (3 * (8 + 1), 1)
        stages = {"rollout": {"endpoint": url, "model": "m"}, "dataset": {}}
        assert pipeline(stages, "--stages=rollout") == ["rollout"]
        assert pipeline(stages) == ["dataset"]
        assert pipeline(stages, "--stages=dataset") == []
        assert pipeline(stages)[0] == "rollout"
        stages["rollout"]["endpoint_version"] = 1
        assert (pipeline(stages)[0], pipeline(stages)) == ("rollout", [])


def test_new_weights_under_a_hub_name_show(pipeline, monkeypatch):
    def runs(revision):
        monkeypatch.setattr(sources, "_revision", lambda name: revision)
        calls = []
        monkeypatch.setattr(runner, "run_in_child", lambda run: calls.append(run) or write_store())
        Path("p.yaml").write_text("{model: team/model, env: Service-v0, stages: {rollout: {}}}")
        assert main(["pipeline", "--config=p.yaml"]) == 0
        return len(calls)

    def write_store():
        output = "--output=runs/pipeline/rollout/episodes.sqlite"
        return main(["rollout", "Service-v0", "--player=random", output])

    assert [runs(revision) for revision in ("a", "a", None, "b")] == [1, 0, 0, 1]


def test_a_pipeline_stores_no_value_of_a_variable(monkeypatch):
    monkeypatch.setenv("SECRET", "hush")
    stages = {"rollout": {"player": "random"}, "dataset": {}, "eval": {"player": "random"}}
    env = {"env": "tests.integrations.evaluation.test_reruns:Service-v0"}
    config = env | {"env_kwargs": {"auth": "Bearer ${oc.env:SECRET}"}, "stages": stages}
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]))
    Path("p.yaml").write_text(json.dumps(config))
    assert main(["pipeline", "--config=p.yaml"]) == 0
    files = [path for path in Path("runs").rglob("*") if path.is_file()]
    assert [path for path in files if b"hush" in path.read_bytes()] == []
    assert (
        "Bearer ${oc.env:SECRET}" in Path("runs/pipeline/dataset/samples.envhub.json").read_text()
    )


@pytest.mark.parametrize(
    ("number", "flags", "kept"),
    [
        (signal.SIGTERM, [], 8),
        (signal.SIGKILL, [], 8),
        (signal.SIGHUP, ["--keep=1"], 4),
    ],
)
def test_a_stopped_collection_keeps_what_ended_and_goes_on(number, flags, kept):
    asked, stalled, released = [], threading.Event(), threading.Event()

    def respond(handler):
        asked.append(1)
        if len(asked) == 6:
            stalled.set()
            released.wait(60)
        else:
            handler.send_chat("down")

    with serving(respond) as url:
        args = ["rollout", *LAKE, f"--endpoint={url}", "--model=m", "--concurrency=1", "--resume"]
        args += ["--tasks=4", "--group-size=2", "--output=e.sqlite", *flags]
        with subprocess.Popen([sys.executable, "-m", "envhub", *args]) as process:
            assert stalled.wait(60)
            process.send_signal(number)
            assert process.wait(60) in (128 + number, -signal.SIGKILL)
        released.set()
        assert (main(args), main(args), len(asked)) == (0, 0, 9)
    assert len({episode.seed for episode in read_episodes("e.sqlite")}) == kept
    assert [path.name for path in Path().iterdir()] == ["e.sqlite"]


def test_a_group_that_branches_is_played_again_if_one_branch_faulted(monkeypatch):
    fates = iter([Fault("down")])
    step = Service.step

    def flaky(env, action):
        if error := next(fates, None):
            raise error
        return step(env, action)

    monkeypatch.setattr(Service, "step", flaky)
    args = [
        "eval",
        "Service-v0",
        "--player=random",
        "--tasks=1",
        "--group-size=2",
        "--report=report",
    ]
    assert [main([*args, "--workflow", "branching"]) for _ in range(2)] == [1, 0]
    assert (figures()["episodes"], figures()["faults"]) == (2, 0)


def test_a_collection_resumes_only_its_own_episodes_and_is_not_done_in_an_outage(
    pipeline, monkeypatch
):
    args = ["rollout", *LAKE, "--tasks=3", "--output=e.sqlite"]
    for flags in (["random"], ["random", "--resume"], ["expert", "--resume"]):
        assert main([*args, "--player", *flags]) == 0
    assert len([*read_episodes("e.sqlite")]) == 6
    monkeypatch.setattr(Service, "is_down", True)
    pipeline(stages := {"rollout": {"player": "random"}}, status=1)
    Service.is_down, Service.steps = False, 0
    assert (pipeline(stages), pipeline(stages), Service.steps) == (["rollout"], [], 4)


def test_tasks_are_shuffled_and_a_log_file_shows_the_progress(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_FIRST_SECONDS", 0)
    assert main(["eval", "Service-v0", "--player=random", "--output=e.sqlite"]) == 0
    order = [episode.task.id for episode in read_episodes("e.sqlite")]
    assert order != sorted(order) == [*Service.tasks]
    assert "8 of 8 episodes" in capsys.readouterr().err


def test_a_collection_holds_no_finished_episode():
    args = ["rollout", "Service-v0", "--player=random", "--set=size=50000", "--concurrency=2"]
    tracemalloc.start()
    try:
        assert main([*args, "--group-size=25", "--output=e.sqlite"]) == 0
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200 * 100_000 / 2

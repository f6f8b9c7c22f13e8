"""`evaluate`, `compare` and `collect`, called from Python."""

import asyncio
import json

import pytest

from envhub import ConfigError
from envhub.agents import Window
from envhub.cli import main
from envhub.comparison import compare
from envhub.integrations.evaluation import EvalSettings, collect, evaluate
from envhub.integrations.exports import read_episodes
from envhub.integrations.exports.conversion import convert

LAKE = "envhub/FrozenLake-v0"


def test_a_call_gives_the_figures_of_its_command(capsys):
    flags = ["--player=random", "--tasks=5", "--set=size=5", "--seed=3", "--json"]
    assert main(["eval", LAKE, *flags]) == 0
    printed = json.loads(capsys.readouterr().out)
    settings = EvalSettings(env=LAKE, player="random", tasks=5, env_kwargs={"size": 5})
    assert evaluate(settings, seed=3).as_dict() == printed != evaluate(settings).as_dict()
    assert capsys.readouterr().out == ""


def test_the_calls_work_inside_an_event_loop(tmp_path):
    async def in_a_notebook():
        store = tmp_path / "episodes.sqlite"
        assert evaluate(LAKE, player="expert", tasks=2).success == 1
        assert collect(LAKE, player="expert", tasks=2, memory=Window(0), output=store).stored == 2
        assert {len(turn.chat.prompt) for e in read_episodes(store) for turn in e.turns} == {2}
        assert convert(store, output=tmp_path / "episodes.jsonl").episodes == 2
        return compare(LAKE, player="expert", tasks=2, report=tmp_path / "report")

    comparison = asyncio.run(in_a_notebook())
    assert comparison.checkpoints["expert"]["success"] == 1
    assert comparison.report == json.loads((comparison.folder / "report.json").read_text())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"taks": 3}, "there is no setting 'taks'. Did you mean 'tasks'"),
        ({"group_size": 0}, "`group_size` must be greater than or equal to 1, not 0"),
        ({"constrain": True}, "`constrain` needs `model`, not `player`"),
        ({"tasks": True}, "`tasks` takes a value, not true or false"),
        ({"workflow": 3}, "`workflow` takes a name"),
    ],
)
def test_an_error_names_the_argument(settings, message):
    with pytest.raises(ConfigError, match=message):
        evaluate(LAKE, player="expert", **settings)


def test_digests_are_those_of_stored_collections(tmp_path):
    """With another job, `resume` would play all of a stored collection again."""
    flags = ["--player=expert", "--tasks=1", "--set=size=5", "--timeout=9", "--memory", "window"]
    assert main(["rollout", LAKE, *flags, "turns=1", f"--output={tmp_path / 'flags'}"]) == 0
    memory = {"class_path": "envhub.agents.Window", "init_args": {"turns": 1}}
    settings = {"player": "expert", "tasks": 1, "env_kwargs": {"size": 5}, "timeout": 9}
    collect(LAKE, **settings, memory=memory, output=tmp_path / "stage")
    jobs = [next(read_episodes(tmp_path / name)).job for name in ("flags", "stage")]
    assert jobs == ["592d01224c439ba4", "204a20259bfa4ea3"]

"""An environment's own `info` keys reach the turn however it is played, and no prompt."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pyarrow.parquet
import pytest
from strands import Agent as StrandsAgent
from websockets.sync.client import connect

from envhub import ConfigError
from envhub.agents import (
    MCTS,
    Agent,
    Branching,
    EnvPool,
    EnvReward,
    EpisodeStore,
    FunctionWorkflow,
    InfoReward,
    InfoSummary,
    MultiAgent,
    RandomPlayer,
    RolloutEngine,
    StepReward,
    summarise,
)
from envhub.agents.runtime import session
from envhub.agents.scoring.rewards import apply_rewards
from envhub.cli import main
from envhub.integrations.exports import export, read_episodes
from envhub.integrations.server.app import make_app
from envhub.integrations.server.catalogue import ServedEnvs
from envhub.integrations.server.limits import Limits
from envhub.integrations.strands import EnvTools, Recorder, StrandsWorkflow
from envhub.tools import register_task
from tests.support import games
from tests.support.runs import ROOT
from tests.support.scripts import Rule, Script, play
from tests.support.serving import in_thread
from tests.support.strands_parts import agent, call
from tests.support.toys import Chatty, make_episode, make_turn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
WORDS = "yes", "no", "yes"
KEPT = Chatty.info_after(*WORDS)


def infos(episode):
    return [turn.info for turn in episode.turns]


@pytest.fixture
def episode():
    return play("Chatty-v0", Script(*WORDS), Agent())


@pytest.mark.parametrize("isolation", ["inline", "thread", "process"])
def test_turns_keep_them_and_what_is_left_out_is_said_once(isolation, caplog):
    session._warn_of_left_out.cache_clear()
    model = Script(*WORDS)
    assert infos(play("Chatty-v0", model, Agent(), isolation=isolation)) == KEPT
    assert "hidden-42" not in repr([request.messages for request in model.requests])
    assert [caplog.text.count(f"in info[{key!r}]") for key in ("lock", "log", "steps")] == [1, 1, 0]


def test_a_turn_of_several_actions_has_the_last_values():
    episode = play("Chatty-v0", Script("no || yes", "yes"), Agent(max_actions=2))
    assert [(info["steps"], "answer" in info) for info in infos(episode)] == [(2, True), (3, False)]


@pytest.mark.parametrize("workflow", [Branching, MCTS])
def test_each_branch_has_its_own(workflow):
    with EnvPool("Chatty-v0", isolation="inline") as envs:
        [group] = RolloutEngine().run(workflow(envs, RandomPlayer()), [envs.task(0)], group_size=4)
    assert len({tuple(turn.action for turn in e.turns) for e in group.episodes}) > 1
    for episode in group.episodes:
        assert infos(episode) == Chatty.info_after(*(turn.action for turn in episode.turns))


def test_in_a_function_workflow_they_go_to_who_acted():
    async def relay(run):
        for name in "aba":
            await run.act(name, await run.ask(name, "Say."))

    episode = play("Chatty-v0", Script(*WORDS), Agent(), partial(FunctionWorkflow, function=relay))
    assert infos(episode) == [KEPT[0], KEPT[2], KEPT[1]]


def test_in_a_game_each_role_has_its_own(monkeypatch):
    def observe(self, agent):
        self.infos[agent] = {"who": agent, "left": np.int8(len(self.order))}
        return ""

    monkeypatch.setattr(games.Relay, "observe", observe)
    episode = play("Relay-v0", Rule(lambda _: "x"), Agent(), MultiAgent)
    assert all(turn.info["who"] == t.agent for t in episode.trajectories for turn in t.turns)
    assert [turn.info["left"] for turn in episode.trajectories[0].turns] == [2, 0, 0]


def test_a_server_sends_them_only_to_a_client_that_asks():
    envs = ServedEnvs(["Chatty-v0"], lambda env, split: EnvPool(env, isolation="inline"))
    with closing(envs), in_thread(make_app([], Limits(), envs=envs)) as url:
        episode = play("envhub/Remote-v0", Script(*WORDS), Agent(), env_kwargs={"url": url})
        with connect(f"ws{url[4:]}/ws") as socket:
            socket.send(json.dumps({"type": "reset"}))
            reply = socket.recv(60)
    assert infos(episode) == KEPT
    assert ("Say yes" in reply, "hidden-42" in reply) == (True, False)


def test_a_strands_agents_calls_have_them_in_a_workflow_and_in_a_recording():
    model = Script(*(call("act", action=word) for word in WORDS))
    assert infos(play("Chatty-v0", model, Agent(), StrandsWorkflow)) == KEPT

    env = EnvTools(gym.make("Chatty-v0"))
    recorder = Recorder()
    replies = [[("act", {"action": word})] for word in WORDS]
    recorder.attach(agent(replies, *env.tools))(env.reset(seed=0))
    assert [infos(episode) for episode in recorder.episodes()] == [KEPT]


def test_a_tasks_reward_adds_keys_also_for_an_agent_that_just_replies():
    def reward(attempt):
        attempt.info |= {"length": len(attempt.answer), "score": 7}
        return 1.0

    def make(model):
        return StrandsAgent(model, callback_handler=None)

    register_task("Measured-v0", tasks=[{"question": "?", "split": "train"}], reward=reward)
    episode = play("Measured-v0", Script("four"), Agent(), partial(StrandsWorkflow, factory=make))
    assert (infos(episode), episode.score) == ([{"length": 4}], 1)


def test_rewards_read_them_and_each_terms_total_is_kept(episode, caplog):
    terms = [EnvReward(), InfoReward("said.yes", 0.5), StepReward(-1), StepReward(-2)]
    [paid] = apply_rewards(episode, terms).trajectories
    assert [turn.reward for turn in paid.turns] == [-2.5, -3, -1.5]
    totals = {"EnvReward": 1, "InfoReward.said.yes": 1, "StepReward": -3, "StepReward-2": -6}
    assert paid.reward_terms == totals

    failed = apply_rewards(episode, [*terms, InfoReward("ratio")])
    assert "info['ratio'] must be a finite number, not 'NaN'" in failed.error
    assert failed.trajectories[0].reward_terms == totals | dict.fromkeys([*totals][:2], 0)

    misspelled = InfoReward("stpes")
    for _ in range(200):
        assert misspelled(episode, episode.trajectories[0]) == [0, 0, 0]
    assert caplog.text.count("no turn has had info['stpes']") == 1


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("score", "OutcomeReward"),
        ("success", "SuccessBonus"),
        ("valid", "turn.valid"),
        ("_a", "rename"),
    ],
)
def test_a_reward_for_a_key_that_no_turn_keeps_is_refused(name, advice):
    with pytest.raises(ConfigError, match=advice):
        InfoReward(name)


@pytest.mark.parametrize(("value", "message"), [(None, "not None"), ({"a": 1}, "such as cost.a")])
def test_a_value_that_is_no_number_fails_the_episode(value, message):
    episode = make_episode(make_turn(info={"cost": value}))
    assert message in apply_rewards(episode, [InfoReward("cost")]).error


def test_a_summary_has_the_means_of_numbers_without_faults(episode):
    short = make_episode(make_turn(info={"steps": 7, "huge": 1e308}), make_turn())
    fault = replace(short, termination="fault", score=None)
    assert summarise([episode, short, fault]).info == {
        "said.yes": InfoSummary(last=1, mean=2 / 3, turns=3),
        "steps": InfoSummary(last=(3 + 7) / 2, mean=(1 + 2 + 3 + 7) / 4, turns=4),
    }
    many = [make_episode(make_turn(info={f"a{n}": 1, "cost": n})) for n in range(100)]
    figures = summarise(many).info
    assert (len(figures), figures["cost"].mean) == (64, 49.5)
    assert summarise(many[::-1]).info == figures


def test_an_evaluation_shows_them_with_and_without_a_report(tmp_path, capsys):
    command = ["eval", "Chatty-v0", "--player=random", "--tasks=3", "--isolation=inline"]
    assert main([*command, "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures["info"]["steps"]["last"] == figures["turns"]
    assert main(command) == 0
    assert f"  steps     last {figures['turns']:.4g}  mean " in capsys.readouterr().out
    assert main([*command, "--report", str(tmp_path)]) == 0
    [entry] = json.loads((tmp_path / "report.json").read_text())["checkpoints"]
    assert entry["info"] == figures["info"]
    assert "| said.yes |" in (tmp_path / "report.md").read_text()


def test_files_of_episodes_have_them_and_training_data_does_not(episode, tmp_path):
    by_hand = make_episode(make_turn(info={"cost": np.float32(2)}))
    with EpisodeStore(store := tmp_path / "store.sqlite", create=True) as opened:
        opened.add([episode, by_hand])
    export(read_episodes(store), tmp_path / "all.jsonl")
    assert [*map(infos, read_episodes(tmp_path / "all.jsonl"))] == [KEPT, [{"cost": 2}]]
    export([episode], tmp_path / "all.parquet")
    [row] = pyarrow.parquet.read_table(tmp_path / "all.parquet").to_pylist()
    assert [json.loads(turn["info"]) for turn in row["trajectories"][0]["turns"]] == KEPT

    for name in ("openai", "sharegpt", "trl"):
        export([episode], tmp_path / f"{name}.jsonl", name)
    assert main(["dataset", "build", f"--input={store}", f"--output={tmp_path}/sft.jsonl"]) == 0
    for name in ("openai", "sharegpt", "trl", "sft"):
        text = (tmp_path / f"{name}.jsonl").read_text()
        assert ("Say yes" in text, "hidden-42" in text) == (True, False)


def test_a_store_of_format_1_changes_its_version_only_when_it_is_added_to(episode, tmp_path):
    def version():
        with closing(sqlite3.connect(path)) as db:
            return db.execute("PRAGMA user_version").fetchone()[0]

    path = tmp_path / "old.sqlite"
    path.write_bytes((ROOT / "tests/stored/v1/run/episodes.sqlite").read_bytes())
    old = [*read_episodes(path)]
    assert (version(), {json.dumps(info) for e in old for info in infos(e)}) == (1, {"{}"})
    with EpisodeStore(path) as store:
        store.add([episode])
    assert (version(), [*read_episodes(path)]) == (2, [*old, episode])

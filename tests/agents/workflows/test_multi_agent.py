import json
from functools import partial

import pytest

from envhub import ConfigError
from envhub.agents import (
    Agent,
    EnvPool,
    ModelPlayer,
    MultiAgent,
    RandomPlayer,
    RolloutEngine,
    summarise,
)
from envhub.cli import main
from envhub.integrations.exports import export
from tests.support import games  # noqa: F401
from tests.support.scripts import Rule, Script, play
from tests.support.servers import serving

TICTACTOE = "envhub/TicTacToe-v0"


def game(env, sampler, agent=None, pool=None, task=0, **options):
    return play(env, sampler, agent or Agent(), partial(MultiAgent, **options), task, **pool or {})


def rewards(episode):
    return {t.agent: [turn.reward for turn in t.turns] for t in episode.trajectories}


def first_free(observation, info):
    return info["actions"][0]


@pytest.mark.parametrize("isolation", ["inline", "process"])
def test_a_reward_goes_to_its_agents_latest_turn_and_leavers_are_let_go(isolation):
    words = Script(*("x" * length for length in (1, 2, 4, 8, 16, 32)))
    episode = game("Relay-v0", words, pool={"isolation": isolation})
    assert rewards(episode) == {"a": [4, 16, 0], "b": [1 + 8, 0], "c": [2]}
    assert [[turn.clock for turn in t.turns] for t in episode.trajectories] == [
        [0, 3, 5],
        [1, 4],
        [2],
    ]
    assert episode.termination == "done"


def test_a_teams_agents_each_earn_the_mean():
    episode = game("Relay-v0", Rule(lambda _: "xyz"), rewards="team")
    assert [t.reward for t in episode.trajectories] == [5, 5, 5]


def test_a_parallel_game_that_never_ends_is_cut_off():
    episode = game("Race-v0", Rule(lambda _: "go"), pool={"env_kwargs": {"max_episode_steps": 3}})
    assert (rewards(episode), episode.termination) == ({"0": [1], "1": [1, 1, 1]}, "turn_limit")


def test_a_crash_of_the_game_is_a_fault():
    episode = game("Relay-v0", Script("a", "crash"), pool={"isolation": "process"})
    assert (episode.termination, episode.score) == ("fault", None)


def test_the_loser_pays_on_its_own_last_move():
    episode = game(TICTACTOE, Script(*"14253"))
    assert rewards(episode) == {"player_1": [0, 0, 1], "player_2": [0, -1]}
    assert {role: found.success for role, found in summarise([episode]).roles.items()} == {
        "player_1": 1,
        "player_2": 0,
    }


def test_an_illegal_move_marks_its_own_turn():
    first, second = game(TICTACTOE, Script("5", *"5" * 9)).trajectories
    assert (first.turns[0].valid, second.turns[0].valid, second.turns[0].reward) == (
        True,
        False,
        -0.1,
    )


@pytest.mark.parametrize("opponent", ["policy", "random", "expert"])
def test_no_prompt_holds_another_agents_values_or_reasoning(opponent):
    marks = {"player_0": "7070", "player_1": "9090"}
    values = {role: [int(f"{mark}{n}") for n in range(3)] for role, mark in marks.items()}
    sampler = Rule(lambda r: f"<think>{marks[r.role]}</think>offer[1 book] say[Mine.]")
    with EnvPool("envhub/Negotiation-v0", {"counts": [1, 1, 1], "values": values}) as envs:
        workflow = MultiAgent(envs, ModelPlayer(sampler), opponent=opponent)
        RolloutEngine().run(workflow, envs.sample_tasks(12), group_size=2)
    assert {request.role for request in sampler.requests} == {*marks}
    for request in sampler.requests:
        prompt = " ".join(message.content for message in request.messages)
        assert {role for role, mark in marks.items() if mark in prompt} == {request.role}


def test_a_group_meets_the_same_opponents_and_tasks_cover_both_seats():
    with EnvPool(TICTACTOE) as envs:
        workflow = MultiAgent(envs, RandomPlayer(), opponent=["expert", first_free])
        groups = RolloutEngine().run(workflow, envs.sample_tasks(24), group_size=3)
    seatings = [{tuple(t.player for t in e.trajectories) for e in g.episodes} for g in groups]
    assert {*map(len, seatings)} == {1}
    assert set.union(*seatings) == {
        *(("", name) for name in ("expert", "first_free")),
        *((name, "") for name in ("expert", "first_free")),
    }


def test_an_endpoint_takes_a_seat_and_only_the_policys_result_counts():
    moves = iter("123")
    with serving(lambda handler: handler.send_chat(next(moves))) as url:
        seats = {"player_1": {"base_url": url, "model": "rival"}}
        episode = game(TICTACTOE, Script(*"45"), seats=seats)
    assert [(t.player, t.success) for t in episode.trajectories] == [("rival", True), ("", False)]
    assert (episode.score, summarise([episode]).turns) == (0, 2)


def test_validation_has_no_opponent_that_learns():
    with EnvPool(TICTACTOE) as envs:
        made = partial(MultiAgent, envs, RandomPlayer())
        assert made().for_validation().opponent == "random"
        assert made(opponent=["earlier", "expert"]).for_validation().opponent == ["expert"]
        assert made(opponent="expert").for_validation().opponent == "expert"
        assert made(rewards="team").for_validation().opponent is None
    with EnvPool("envhub/TeamHouse-v0") as envs:
        assert MultiAgent(envs, RandomPlayer()).for_validation().opponent is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"seats": {"player_3": "random"}}, "each role in seats"),
        ({"opponent": "exprt"}, "Did you mean 'expert'"),
        ({"opponent": []}, "is empty"),
        ({"opponent": "earlier"}, "model.snapshots"),
        ({"opponent": {"url": "x"}}, "base_url"),
        ({"seats": {"player_1": "random", "player_2": "random"}}, "no role"),
    ],
)
def test_wrong_seats_are_refused(options, cause):
    with pytest.raises(ConfigError, match=cause):
        game(TICTACTOE, Script(), **options)


def test_the_commands_list_play_and_score_games(capsys, monkeypatch):
    assert main(["list"]) == 0
    assert "envhub/TeamHouse-v0" in capsys.readouterr().out
    monkeypatch.setattr("builtins.input", lambda _: "nonsense")
    assert main(["play", TICTACTOE, "--seat", "player_2"]) == 0
    printed = capsys.readouterr().out
    assert ("You are O." in printed, "1. " in printed) == (True, False)
    flags = ["--player", "expert", "--tasks", "4", "--json"]
    assert main(["eval", TICTACTOE, *flags, "--workflow", "multi-agent", "opponent=expert"]) == 0
    assert '"score": 0.5' in capsys.readouterr().out


def test_a_reward_given_on_a_leavers_last_step_is_paid():
    episode = game("Relay-v0", Rule(lambda _: "x"), pool={"env_kwargs": {"tip": 100}})
    assert rewards(episode)["a"] == [101, 101, 0]


def test_a_full_context_escapes_no_loss_and_an_opponents_is_a_fault():
    episode = game(TICTACTOE, Script("2"), seats={"player_1": "expert"}, task=1)
    assert (episode.termination, len(episode.own_turns)) == ("prompt_limit", 1)
    assert episode.own[0].reward < -1
    episode = game(TICTACTOE, Script("2"), seats={"player_2": ModelPlayer(Script())})
    assert (episode.termination, episode.score) == ("fault", None)


def test_a_seat_that_may_draw_the_policy_leaves_the_other_to_the_opponent():
    with EnvPool(TICTACTOE) as envs:
        seats = {"player_1": ["policy", "expert"]}
        workflow = MultiAgent(envs, RandomPlayer(), seats, "random")
        groups = RolloutEngine().run(workflow, envs.sample_tasks(12))
    found = {tuple(t.player for t in group.trajectories) for group in groups}
    assert found == {("", "random"), ("expert", "")}


def test_a_minimum_score_keeps_the_winners_side(tmp_path):
    export([game(TICTACTOE, Script(*"14253"))], tmp_path / "won", "openai", min_score=1)
    [row] = map(json.loads, (tmp_path / "won").read_text().splitlines())
    assert [m["content"] for m in row["messages"] if m["role"] == "assistant"] == [*"123"]


def test_a_wrapped_seat_asks_for_its_own_adapter():
    kwargs = {"game": TICTACTOE, "seat": "player_2"}
    play("envhub/Seat-v0", sampler := Script("1"), Agent(), env_kwargs=kwargs)
    assert sampler.requests[0].role == "player_2"

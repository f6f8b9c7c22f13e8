import os
import subprocess
import sys

import gymnasium as gym
import pettingzoo
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pettingzoo.classic.rps.rps import raw_env as rock_paper_scissors

import envhub
from envhub import ConfigError
from envhub.envs.games import DiscreteAsText
from envhub.registry import hub
from tests.support import games  # noqa: F401

VALUES = {"player_0": [7001, 7002, 7003], "player_1": [9001, 9002, 9003]}


def started(name, seed=0, **kwargs):
    env_id = f"envhub/{name}-v0"
    game = pettingzoo.make(hub.GAMES[env_id][0], env_id, **kwargs)
    game.reset(seed=seed)
    return game


def played(game, *actions):
    for action in actions:
        game.step(action)
    return game


@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [*((env_id, {}) for env_id in hub.GAMES), ("envhub/TeamHouse-v0", {"num_agents": 4})],
)
def test_every_game_passes_pettingzoos_tests_and_the_contract_in_each_seat(env_id, kwargs):
    assert envhub.check_env(env_id, episodes=3, **kwargs) is None


def test_importing_the_hub_leaves_the_audio_driver_alone():
    code = "import os, envhub; print(os.environ.get('SDL_AUDIODRIVER'))"
    plain = {k: v for k, v in os.environ.items() if k != "SDL_AUDIODRIVER"}
    assert subprocess.check_output([sys.executable, "-c", code], env=plain, text=True) == "None\n"


@pytest.mark.parametrize(
    ("name", "least"),
    [("Negotiation", 0.6), ("TicTacToe", 0.9), ("ConnectFour", 0.95), ("TeamHouse", 1)],
)
def test_the_expert_does_well_beside_a_random_player(name, least):
    env, scores = gym.make(hub.SEAT, game=f"envhub/{name}-v0"), []
    for seed in range(40):
        env.reset(seed=seed)
        done = False
        while not done:
            _, _, *endings, info = env.step(env.unwrapped.expert_action())
            assert info["valid"]
            done = any(endings)
        scores.append(info["score"])
    assert sum(scores) / len(scores) >= least


@pytest.mark.parametrize("name", ["Negotiation", "TicTacToe", "ConnectFour"])
@given(st.text() | st.text("offer[]say ,123bookaccept"))
def test_any_text_moves_the_game_on(name, text):
    game = started(name)
    first = game.agent_selection
    game.step(text)
    assert game.rewards[first] == (0 if game.infos[first]["valid"] else -0.1)
    assert game.agent_selection != first or game.terminations[first]


def test_an_illegal_move_on_a_board_costs_and_a_legal_one_is_made():
    game = played(started("TicTacToe"), "5", "5")
    assert (game.rewards, game.infos["player_2"]["valid"]) == (
        {"player_1": 0, "player_2": -0.1},
        False,
    )
    assert game.observe("player_1").count("O") == 1
    assert game.observe("player_2").startswith("That move was not legal")


def test_a_board_shows_each_move_where_it_was_made_and_pays_both_at_the_end():
    game = played(started("TicTacToe"), *"14253")
    assert game.observe("player_2") == "You are O.\nX X X\nO O 6\n7 8 9"
    assert [(game.rewards[a], game.infos[a]["score"]) for a in game.agents] == [(1, 1), (-1, 0)]
    columns = played(started("ConnectFour"), *"117").observe("player_1").splitlines()
    assert columns[-3:] == ["O . . . . . .", "X . . . . . X", "1 2 3 4 5 6 7"]


def test_any_discrete_game_becomes_text():
    game = DiscreteAsText(rock_paper_scissors(max_cycles=1), moves=["rock", "paper", "scissors"])
    game.reset(seed=0)
    assert game.infos["player_0"]["actions"] == ("rock", "paper", "scissors")
    assert played(game, " Paper", "rock").rewards == {"player_0": 1, "player_1": -1}
    with pytest.raises(ConfigError, match="each of the 3 actions"):
        DiscreteAsText(rock_paper_scissors(), moves=["rock", "Rock", "paper"])


def test_a_deal_pays_each_its_own_share_of_value():
    values = {"player_0": [4, 3, 0], "player_1": [0, 2, 2]}
    game = started("Negotiation", counts=[1, 2, 3], values=values)
    game.step('offer[1 book, 1 hat] say[Fair?\nThey would keep "all"]')
    assert 'They say: "Fair? They would keep \\"all\\""' in game.observe("player_1")
    assert played(game, "accept").rewards == {"player_0": 0.7, "player_1": 0.8}


@pytest.mark.parametrize(
    "action", ["accept", "offer[9 books]", "offer[1, 1]", "offer[1 hat, 1 hat]"]
)
def test_what_cannot_be_done_in_a_negotiation_costs_the_turn(action):
    game = played(started("Negotiation", counts=[1, 2, 3], values=VALUES), action)
    assert (game.rewards["player_0"], game.agent_selection) == (-0.1, "player_1")
    assert "accept" not in game.infos["player_1"]["actions"]


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("Negotiation", {"counts": [1, 2, 3]}, "three numbers"),
        ("Negotiation", {"counts": [1, 2, 10], "values": VALUES}, "counts.* 9, not 10"),
        ("Negotiation", {"counts": [0, 0, 0], "values": VALUES}, "worth something"),
        ("Negotiation", {"split": "dev"}, "split must be"),
        ("TicTacToe", {"illegal_cost": -1}, "illegal_cost must be"),
        ("ConnectFour", {"render_mode": "human"}, "render_mode must be None"),
        ("TeamHouse", {"num_agents": 5}, "num_agents must be"),
    ],
)
def test_a_wrong_argument_is_named(name, kwargs, message):
    with pytest.raises(ConfigError, match=message):
        started(name, **kwargs)


def test_teammates_hear_what_is_said_and_see_only_their_own_commands():
    game = started("TeamHouse", num_agents=3)
    go = game.expert_action("agent_0")
    seen, rewards, ended, *_ = game.step({"agent_0": go, "agent_1": "say[hi]", "agent_2": "leave"})
    assert seen["agent_1"] == "Your teammates hear you.\nagent_2 has left."
    assert seen["agent_0"].endswith('agent_1 says: "hi"\nagent_2 has left.')
    assert (game.agents, ended["agent_2"]) == (["agent_0", "agent_1"], True)
    while game.agents:
        _, rewards, *_ = game.step({"agent_0": game.expert_action("agent_0"), "agent_1": "?"})
    assert rewards == {"agent_0": 1, "agent_1": 1}


def test_what_a_leaver_puts_back_can_win_the_task_for_the_others():
    game, plan = started("TeamHouse", task_types="pick_clean_then_place_in_recep"), []
    while game.agents:
        plan.append(game.expert_action("agent_0"))
        game.step({"agent_0": plan[-1], "agent_1": "look"})
    cleaning = next(n for n, command in enumerate(plan) if command.startswith("clean"))
    thing, target = plan[-1].removeprefix("move ").split(" to ")
    dirty = [*plan[:cleaning], *plan[cleaning + 1 :], f"take {thing} from {target}"]
    game.reset(seed=0)
    for command in [*dirty, *plan[cleaning - 1 : cleaning + 1], "leave"]:
        _, rewards, *_, infos = game.step({"agent_0": command, "agent_1": "say[go on]"})
        assert infos["agent_0"]["valid"]
    assert (rewards, game.agents) == ({"agent_0": 0, "agent_1": 1}, [])


@pytest.mark.parametrize("env_id", hub.GAMES)
def test_the_expert_needs_a_reset(env_id):
    game = pettingzoo.make(hub.GAMES[env_id][0], env_id).unwrapped
    with pytest.raises(ConfigError, match="call reset"):
        game.expert_action(game.possible_agents[0])
    with pytest.raises(ConfigError, match="call reset"):
        gym.make(hub.SEAT, game=env_id, render_mode=None).unwrapped.expert_action()


def test_a_seat_of_a_users_game_earns_what_others_moves_pay_it():
    env = gym.make(hub.SEAT, game="Relay-v0", seat="b", opponent=lambda seen, info: "xyz")
    assert env.reset(seed=0)[0] == "b, 4 to go"
    assert [env.step("hi")[1:3] for _ in range(2)] == [(6, False), (0, True)]
    with pytest.raises(ConfigError, match="seat must be 'a', 'b' or 'c', not 'd'"):
        gym.make(hub.SEAT, game="Relay-v0", seat="d")

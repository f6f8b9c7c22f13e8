"""`reward="progress"`."""

import copy
import random

import pytest

from envhub import ConfigError
from tests.support.households import follow_expert, make, random_command


def reward_of(env, command):
    return copy.deepcopy(env).step(command)[1]


@pytest.fixture
def rooms():
    env = make(reward="progress", split="test", size="medium")

    def started():
        for task in env.unwrapped.tasks[:24]:
            yield env, env.reset(options={"task": task})[1]

    return started()


def test_only_the_reward_changes(rooms):
    plain, rng = make(split="test", size="medium"), random.Random(0)
    for env, info in rooms:
        plain.reset(options={"task": info["task"]})
        for _ in range(15):
            command = random_command(rng, info["actions"])
            (page, _, *rest), (same, _, *same_rest) = env.step(command), plain.step(command)
            assert (page, rest) == (same, same_rest)
            assert env.unwrapped.expert_action() == plain.unwrapped.expert_action()
            info = rest[-1]


def test_each_step_of_the_oracle_earns_at_least_one_and_idling_nothing(rooms):
    for env, _ in rooms:
        for command in follow_expert(copy.deepcopy(env)):
            assert [reward_of(env, idle) for idle in ("look", "inventory", "dance")] == [0, 0, 0]
            assert env.step(command)[1] >= 1


def test_a_new_place_pays_only_once(rooms):
    paid = 0
    for env, info in rooms:
        first, second = [action for action in info["actions"] if action.startswith("go to")][:2]
        rewards = []
        for command in [first, second] * 3:
            rewards.append(env.step(command)[1])
        assert rewards[4] + rewards[5] == 0
        paid += rewards[0] == 0.5
    assert paid >= 8


def test_taking_the_wrong_thing_costs(rooms):
    costs = []
    for env, info in rooms:
        for command in follow_expert(copy.deepcopy(env)):
            takes = [action for action in info["actions"] if action.startswith("take")]
            if command in takes:
                wrong = [take for take in takes if take.split()[1] != command.split()[1]]
                costs += [reward_of(env, take) for take in wrong]
            *_, info = env.step(command)
    assert len(costs) > 10
    assert max(costs) <= -1


@pytest.mark.reference
def test_the_step_that_loses_the_game_costs_one_and_later_ones_nothing(roots):
    """In the real games, some things can be taken but not put down again."""
    env, rng = make(reward="progress", data_dir=roots / "patched", split="all"), random.Random(0)
    losses = 0
    for task in env.unwrapped.tasks:
        _, info = env.reset(options={"task": task})
        game = env.unwrapped.tasks.game(task)
        stuck = set(game.object_types).difference(*game.accepts)
        for _ in range(30):
            command = random_command(rng, info["actions"])
            _, reward, done, _, info = env.step(command)
            if command.startswith("take") and f"{command.split()[1]}type" in stuck:
                if not follow_expert(copy.deepcopy(env)):
                    assert reward == -1
                    assert {reward_of(env, action) for action in info["actions"]} == {0}
                    losses += 1
                break
            if done:
                break
    assert losses > 0


def test_the_official_backend_refuses_it(roots):
    with pytest.raises(ConfigError, match="rewards only a win"):
        make(reward="progress", backend="official", data_dir=roots / "patched")

"""Vector environments: Gymnasium's own, and ours over worker processes."""

import itertools
import os
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import envhub
from envhub.actions import fill_slots
from envhub.registry import hub
from tests.support.toys import is_running, wait_until


def play(envs, choose, steps=9):
    try:
        outcomes = [envs.reset(seed=5)]
        for _ in range(steps):
            outcomes.append(envs.step(choose(envs, outcomes[-1][-1])))
            ended = outcomes[-1][2] | outcomes[-1][3]
            if envs.metadata["autoreset_mode"] == AutoresetMode.DISABLED and ended.any():
                outcomes.append(envs.reset(options={"reset_mask": ended}))
        return outcomes
    finally:
        envs.close()


def expert(envs, infos):
    return tuple(fill_slots(action, "a") for action in envs.call("expert_action"))


def cases():
    """Autoreset is the same code for every environment, so CI tries all its modes on one."""
    for listing, mode in itertools.product(hub.HUB, AutoresetMode):
        is_usual = mode is AutoresetMode.NEXT_STEP or listing.id == "envhub/WebShop-v0"
        yield pytest.param(listing.id, mode, marks=() if is_usual else pytest.mark.thorough)


@pytest.mark.parametrize(("env_id", "autoreset"), [*cases()])
def test_every_mode_gives_the_same_steps(env_id, autoreset):
    settings, mode = {"max_episode_steps": 4, "split": "val"}, {"autoreset_mode": autoreset}
    expected = play(gym.make_vec(env_id, 2, "sync", mode, **settings), expert)
    assert any(len(outcome) == 5 and (outcome[2] | outcome[3]).any() for outcome in expected)
    ours = partial(gym.make_vec, vectorization_mode="vector_entry_point")
    if gym.spec(env_id).vector_entry_point is None:  # Gymnasium takes none beside a wrapper
        ours = envhub.make_vec
    for make in (
        lambda: gym.make_vec(env_id, 2, "async", mode, **settings),
        lambda: ours(env_id, 2, **mode, **settings),
        lambda: ours(env_id, 2, isolation="process", **mode, **settings),
    ):
        assert data_equivalence(play(make(), expert), expected, exact=True)


def test_cheap_environments_stay_in_this_process_and_share_their_content():
    envs = gym.make_vec("envhub/ALFWorld-v0", 3)
    envs.reset(options={"task": "train/pick_and_place_simple/0"})
    assert type(envs) is SyncVectorEnv
    assert len({id(env.unwrapped._backend._game) for env in envs.envs}) == 1
    assert gym.spec("envhub/ALFWorld-v0").to_json()


def test_an_environment_of_arrays_works_with_wrappers():
    wrappers = [gym.wrappers.TimeAwareObservation]
    ours, theirs = (
        play(envs, lambda *_: np.array([0, 1]), steps=30)
        for envs in (
            envhub.make_vec("CartPole-v1", 2, wrappers=wrappers),
            gym.make_vec("CartPole-v1", 2, "sync", wrappers=wrappers),
        )
    )
    assert data_equivalence(ours, theirs, exact=True)


@pytest.mark.parametrize(
    ("fate", "autoreset", "cause"),
    [
        ("segfault", "NextStep", "signal 11"),
        ("hang", "SameStep", "took over 2 s"),
        ("raise", "Disabled", "raised KeyError"),
        ("refuse", "NextStep", "a damaged file"),
        ("nan", "SameStep", "no finite number"),
    ],
)
def test_a_fault_ends_one_episode_and_its_worker_is_replaced(fate, autoreset, cause):
    envs = envhub.make_vec("Fragile-v0", 2, autoreset_mode=autoreset, step_timeout=2)
    before, start = envs.reset(seed=np.int64(0))
    after, rewards, terminated, truncated, infos = envs.step((fate, "fine"))
    assert [[*rewards], [*terminated], [*truncated]] == [[0, 1], [False, False], [True, False]]
    assert cause in infos["fault"][0]
    assert [*infos["_fault"]] == [True, False]
    if autoreset == "NextStep":
        after, *_, infos = envs.step(("ignored", "fine"))
    if autoreset == "Disabled":
        with pytest.raises(envhub.ConfigError, match=r"\[0\] have ended"):
            envs.step(("fine", "fine"))
        after, infos = envs.reset(options={"reset_mask": truncated})
    assert (after[0] != before[0], after[1]) == (True, before[1])
    assert infos["draw"][0] != start["draw"][0]
    assert [*envs.step(("fine", "fine"))[1]] == [1, 1]
    envs.close()
    wait_until(lambda: not any(map(is_running, before + after)))
    with pytest.raises(envhub.ConfigError, match="is closed"):
        envs.reset()


def test_a_seed_also_fixes_the_episodes_after_a_fault():
    first, second = (
        play(envhub.make_vec("Fragile-v0"), lambda *_: ("exit",), steps=4) for _ in range(2)
    )
    draws = [[outcome[-1]["draw"][0] for outcome in run[::2]] for run in (first, second)]
    assert draws[0] == draws[1]
    assert len(set(draws[0])) == 3


def test_a_reset_that_crashes_is_tried_three_times(tmp_path):
    envs = envhub.make_vec("Fragile-v0", fused=tmp_path)
    for name in "abcde":
        (tmp_path / name).touch()
    with pytest.raises(envhub.Fault, match="environment 0 failed 3 resets in a row"):
        envs.reset()
    assert envs.reset()[0] != (str(os.getpid()),)
    envs.set_attr("guide", ["Be careful."])
    assert envs.get_attr("guide") == ("Be careful.",)
    envs.close()


@pytest.mark.parametrize(
    "kwargs", [{"num_envs": 0}, {"isolation": "thread"}, {"autoreset_mode": "x"}, {"colour": 1}]
)
def test_a_wrong_argument_is_named(kwargs):
    with pytest.raises(envhub.ConfigError, match=next(iter(kwargs))):
        envhub.make_vec("envhub/Sokoban-v0", **kwargs)


def test_a_game_is_sent_to_its_seat():
    with pytest.raises(envhub.ConfigError, match="envhub/Seat-v0"):
        envhub.make_vec("envhub/TicTacToe-v0")

import json
from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from envhub import ConfigError
from envhub.lightning_modules import (
    GAE,
    GRPO,
    RLOO,
    Allocation,
    BiLevelGAE,
    DrGRPO,
    GiGPO,
    Stepwise,
)
from envhub.lightning_modules.algorithms.advantages import returns
from envhub.lightning_modules.algorithms.estimation import estimate, has_signal, trainable
from tests.support.runs import GPU_CONFIGS
from tests.support.toys import make_episode, make_group, make_turn

EPISODES = st.lists(
    st.lists(
        st.tuples(st.sampled_from("abc"), st.integers(-8, 8).map(float)), min_size=1, max_size=5
    ),
    min_size=2,
    max_size=5,
)


ESTIMATORS = [
    *(GRPO(), DrGRPO(), RLOO(), GiGPO(), GiGPO(baseline="turns"), Stepwise(divide_by_turns=True)),
    *(Stepwise("per_step"), Stepwise("per_step", RLOO())),
]


def flat(advantages):
    return [value for trajectory in advantages for value in trajectory]


def test_grpo_by_hand():
    advantages = GRPO()(make_group([("a", 0), ("b", 1)], [("a", 2)], [("a", 3)]))
    assert flat(advantages) == pytest.approx([-1, -1, 0, 1], abs=1e-5)


def test_gigpo_by_hand():
    group = make_group([("a", 0), ("b", 1)], [("a", 0), ("b", 0), ("c", 0)])
    # Episodes: +-0.5. Returns at a: 0.5 and 0, so +-0.25. At b: 1 and 0, so +-0.5. c is alone.
    assert GiGPO(gamma=0.5)(group) == [[0.75, 1.0], [-0.75, -1.0, -0.5]]
    over_turns = GiGPO(step_weight=0, baseline="turns")(group)
    assert flat(over_turns) == pytest.approx([0.6, 0.6, -0.4, -0.4, -0.4])


@pytest.mark.parametrize(
    "estimator",
    [GRPO(), RLOO(), Stepwise("per_step"), GiGPO(), GiGPO(mode="mean_std_norm", baseline="turns")],
)
@pytest.mark.parametrize("reward", [0.35, 0.1, 1e6 / 3])
def test_equal_rewards_give_exactly_zero(estimator, reward):
    assert set(flat(estimator(make_group(*[[("a", 0), ("b", reward)]] * 7)))) == {0.0}


@given(EPISODES)
def test_gigpo_without_its_step_term_is_grpo(episodes):
    group = make_group(*episodes)
    assert flat(GiGPO(step_weight=0, mode="mean_std_norm")(group)) == pytest.approx(
        flat(GRPO()(group))
    )


@given(EPISODES)
def test_gigpo_is_centred_and_ignores_order(episodes):
    estimator = GiGPO(baseline="turns")
    advantages = estimator(make_group(*episodes))
    assert sum(flat(advantages)) == pytest.approx(0, abs=1e-9)
    assert flat(estimator(make_group(*episodes[::-1]))[::-1]) == pytest.approx(flat(advantages))


def test_the_same_rewards_in_another_order_are_equal():
    rewards = [("a", 0.1), ("b", 0.2), ("c", 0.3)]
    assert set(flat(GRPO(epsilon=0)(make_group(rewards, rewards[::-1])))) == {0.0}


@pytest.mark.reference
def test_every_key_of_every_recorded_case(reference):
    recorded = json.loads((reference / "advantages/advantages.json").read_bytes())
    for case in recorded["cases"]:
        found = upstreams_keys(case["params"], case["groups"])
        assert len(case["expected"]) >= 14
        for key, expected in case["expected"].items():
            np.testing.assert_allclose(
                found[key], np.hstack(expected), atol=recorded["tolerance"], rtol=0, err_msg=key
            )


def upstreams_keys(params, groups):
    found, episodes = defaultdict(list), [episode for group in groups for episode in group]
    gigpo = partial(
        GiGPO,
        baseline="turns",
        similarity=params["similarity_threshold"],
        invalid_when="action",
        **{name: params[name] for name in ("gamma", "step_weight", "invalid_penalty", "epsilon")},
    )
    for rows in groups:
        group = make_group(
            *[[make_turn(t["anchor"], t["reward"], valid=t["valid"]) for t in e] for e in rows]
        )
        found["episode_score"] += [*gigpo().episode_scores(group)]
        found["step_return"] += [*gigpo().step_returns(group)]
        found["step_group"] += [*gigpo().step_groups(group) + len(set(found["step_group"]))]
        for mode in ("mean_norm", "mean_std_norm"):
            found[f"gigpo_episode_{mode}"] += [*gigpo(mode=mode).episode_advantages(group)]
            found[f"gigpo_step_{mode}"] += [*gigpo(mode=mode).step_advantages(group)]
            found[f"gigpo_{mode}"] += flat(gigpo(mode=mode)(group))
        baselines = {"grpo": GRPO(epsilon=params["epsilon"]), "dr_grpo": DrGRPO(), "rloo": RLOO()}
        for key, estimator in baselines.items():
            found[key] += flat(estimator(group))

    values = [[np.array(turn["values"]) for turn in episode] for episode in episodes]
    played = [make_episode(*[("", t["reward"], len(t["values"])) for t in e]) for e in episodes]
    rewards = [Allocation()(episode.trajectories[0]) for episode in played]
    shared = {"gamma": params["gae_gamma"], "lam": params["gae_lambda"]}
    bilevel = BiLevelGAE(turn_gamma=params["turn_gamma"], **shared)
    for key, estimator in {"gae": GAE(**shared), "bilevel": bilevel}.items():
        found[f"{key}_whitened"], found[f"{key}_return"] = estimator(rewards, values)
    return found


def test_dr_grpo_and_rloo_by_hand():
    group = make_group([("a", 0), ("b", 1)], [("a", 2)], [("a", 6)])
    assert DrGRPO()(group) == [[-2, -2], [-1], [3]]
    assert RLOO()(group) == [[-3, -3], [-1.5], [4.5]]


def test_stepwise_by_hand():
    group, plain = make_group([("a", 1), ("b", 4)], [("c", 3)]), DrGRPO()
    assert Stepwise("broadcast", plain)(group) == [[1, 1], [-1]]
    assert Stepwise("broadcast", plain, divide_by_turns=True)(group) == [[0.5, 0.5], [-1]]
    assert Stepwise("per_step", plain)(group) == [[-1, 0], [1]]  # a lone turn has no baseline
    assert Stepwise("per_step", plain, gamma=1)(group) == [[1, 0], [-1]]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_an_episode_with_no_rival_has_no_advantage(estimator):
    won = [("a", 0), ("a", 10)]
    for group in (make_group(won), make_group([], won)):
        assert estimate(estimator, group) == [0, 0]
        assert trainable(estimator, [group]) == []
        assert not has_signal(estimator, Allocation(), group)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_failure_is_in_the_baseline_if_it_has_turns(estimator):
    played = make_group([("a", 1)], [("a", 0)])
    nothing = replace(make_episode(), trajectories=())
    group = replace(played, episodes=(make_episode(), nothing, *played.episodes))
    won, lost = estimate(estimator, group)
    assert won == -lost > 0
    assert [*map(len, estimator(group))] == [0, 1, 1]
    assert trainable(estimator, [group]) == [played]


@given(EPISODES, st.integers(-10, 10))
def test_per_step_advantages_ignore_a_constant_in_every_reward(episodes, shift):
    shifted = [[(anchor, reward + shift) for anchor, reward in turns] for turns in episodes]
    one, other = (flat(Stepwise("per_step")(make_group(*e))) for e in (episodes, shifted))
    assert one == pytest.approx(other)


@pytest.mark.parametrize("config", [c for c in GPU_CONFIGS if "GiGPO" in c.read_text()])
def test_under_the_gpu_configs_running_on_costs_what_a_malformed_reply_does(config):
    estimator = yaml.safe_load(config.read_text())["model"]["init_args"]["estimator"]
    bad = [[make_turn(well_formed=False, finish_reason=why)] for why in ("stop", "length")]
    good, complete, cut = flat(GiGPO(**estimator["init_args"])(make_group([make_turn()], *bad)))
    assert cut == complete < 0 < good


def test_gigpos_episode_discount_and_penalty_over_episodes():
    quick, slow = [("a", 1)], [("b", 0), ("c", 1)]
    assert GiGPO(episode_gamma=0.5)(make_group(quick, slow)) == [[0.25], [-0.25, -0.25]]
    sloppy = [make_turn("b", well_formed=False), make_turn("c", 1, valid=False)]
    advantages = GiGPO(invalid_penalty=1, mode="mean_std_norm")(make_group(quick, sloppy))
    assert flat(advantages) == pytest.approx([0.707, -0.707, -0.707], abs=1e-3)


def test_gae_by_hand():
    rewards, values = (
        [[np.array([0, 1.0]), np.array([2.0])]],
        [[np.array([0.5, 1]), np.array([3.0])]],
    )
    advantages, targets = GAE(gamma=0.5, lam=0.5, whiten=False)(rewards, values)
    assert [[*advantages], [*targets]] == [[0.3125, 1.25, -1], [0.8125, 2.25, 2]]
    rewards[0][0][1] = 0  # a turn without a reward is still a turn
    advantages, _ = BiLevelGAE(turn_gamma=0.5, lam=1, whiten=False)(rewards, values)
    assert [*advantages] == [0.5, 0, -1]


@given(EPISODES, st.integers(0, 99))
def test_at_lambda_1_the_value_target_is_the_return_whatever_the_critic(episodes, seed):
    trajectories = make_group(*[[(*turn, 3) for turn in e] for e in episodes]).trajectories
    rng, rewards = np.random.default_rng(seed), [*map(Allocation(), trajectories)]
    _, targets = GAE()(rewards, [[rng.normal(size=3) for _ in t.turns] for t in trajectories])
    assert targets == pytest.approx(np.repeat(flat(returns(t, 1) for t in trajectories), 3))


@pytest.mark.parametrize(
    ("allocation", "sign", "expected"),
    [
        (Allocation(), 1, [[0, 2], [4]]),
        (Allocation(mode="last_token"), 1, [[0, 0], [6]]),
        (Allocation(mode="uniform_positive"), 1, [[2, 2], [2]]),
        (Allocation(mode="uniform_positive"), -1, [[0, 0], [-6]]),
        (Allocation(mode="discounted", gamma=0.5), 1, [[1.5, 1.5], [6]]),
    ],
)
def test_allocation_by_hand(allocation, sign, expected):
    [trajectory] = make_episode(("a", 2 * sign, 2), ("b", 4 * sign, 1)).trajectories
    assert [turn.tolist() for turn in allocation(trajectory)] == expected


@pytest.mark.parametrize(
    ("rows", "message"), [([[1.0]], r"gave \[1\] advantages for \[1, 2\]"), ([1, 2], "lists of")]
)
def test_an_estimator_of_the_wrong_shape_is_named(rows, message):
    with pytest.raises(ConfigError, match=message):
        estimate(lambda group: rows, make_group([("a", 0)], [("a", 0), ("b", 1)]))

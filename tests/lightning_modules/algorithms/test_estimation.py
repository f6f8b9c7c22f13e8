"""The expected gradient under branching, by going through every outcome of a small game."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

from envhub.agents import Group, Trajectory
from envhub.lightning_modules import RLOO, DrGRPO, GiGPO
from envhub.lightning_modules.algorithms.estimation import estimate, is_flat
from tests.support.toys import make_episode, make_turn

# A state is the bits chosen so far, and has one logit for choosing 1. Some games end early.
LOGITS = {"": 0.3, "1": -0.5, "11": 0.8, "10": 0.1}
REWARDS = {"0": 0.4, "110": 1.0, "111": -0.3, "100": 0.0, "101": 0.7}


def chance(state, bit, logits=LOGITS):
    one = 1 / (1 + math.exp(-logits[state]))
    return one if bit == "1" else 1 - one


def true_gradient():
    def value(logits):
        return sum(
            reward * math.prod(chance(end[:n], bit, logits) for n, bit in enumerate(end))
            for end, reward in REWARDS.items()
        )

    steps = [[value(LOGITS | {s: LOGITS[s] + h}) for h in (1e-6, -1e-6)] for s in LOGITS]
    return np.array([(up - down) / 2e-6 for up, down in steps])


def outcomes(slots, plan, state="", turns=()):
    """Each way in which the slots, now as one, can end: its chance, and each one's turns."""
    if state in REWARDS:
        yield 1.0, [turns] * len(slots)
        return
    ways = []
    for part in map(tuple, np.array_split(slots, min(plan[len(state)], len(slots)))):
        node = hash((part, len(state)))
        ways.append([])
        for bit in "01":
            turn = replace(make_turn(state, REWARDS.get(state + bit, 0.0), node=node), action=bit)
            later = outcomes(part, plan, state + bit, (*turns, turn))
            ways[-1] += [(chance(state, bit) * p, ends) for p, ends in later]
    for combination in itertools.product(*ways):
        yield math.prod(p for p, _ in combination), [e for _, ends in combination for e in ends]


def expected_gradient(estimator, size, plan, marked=True):
    total = dict.fromkeys(LOGITS, 0.0)
    for p, ends in outcomes(range(size), plan):
        ends = ends if marked else [[replace(turn, node=None) for turn in end] for end in ends]
        episodes = tuple(make_episode(*end) for end in ends)
        group = Group(episodes[0].task, episodes)
        turns = [turn for episode in episodes for turn in episode.turns]
        for turn, advantage in zip(turns, estimate(estimator, group), strict=True):
            score = int(turn.action) - chance(turn.anchor, "1")
            total[turn.anchor] += p * advantage * score / size
    return np.array([*total.values()])


@pytest.mark.parametrize(
    ("size", "plan"), [(4, [4, 1, 1]), (4, [2, 2, 1]), (5, [2, 1, 3]), (5, [2, 2, 2])]
)
def test_the_weights_make_the_estimate_that_of_independent_episodes(size, plan):
    assert expected_gradient(RLOO(), size, plan) == pytest.approx(true_gradient(), abs=1e-8)
    for estimator in (DrGRPO(), GiGPO(step_weight=0)):
        found = expected_gradient(estimator, size, plan)
        assert found == pytest.approx((1 - 1 / size) * true_gradient(), abs=1e-8)


def test_without_them_shared_turns_would_count_too_little():
    found = expected_gradient(RLOO(), 4, [2, 2, 1], marked=False)
    assert found / true_gradient() == pytest.approx([2 / 3, 1, 1, 1])


def test_gigpos_step_term_is_weighted_within_its_step_group():
    plans = ([4, 1, 1], [2, 2, 1])
    independent, branched = (expected_gradient(GiGPO(gamma=1), 4, plan)[0] for plan in plans)
    assert branched == pytest.approx(independent)


def test_named_agents_are_compared_only_with_their_own_kind():
    def team(**rewards):
        parts = (Trajectory((make_turn(reward=r),), name) for name, r in rewards.items())
        return replace(make_episode(), trajectories=tuple(parts))

    episodes = (team(solver=1, judge=5, guest=3), team(solver=0, judge=5))
    group = Group(episodes[0].task, episodes)
    assert estimate(DrGRPO(), group) == [0.5, 0, 0, -0.5, 0]
    assert is_flat(replace(group, episodes=(team(solver=1, judge=5),) * 2))

from dataclasses import replace

import pytest

from envhub.agents import (
    FormatReward,
    InvalidActionPenalty,
    LengthPenalty,
    OutcomeReward,
    RepetitionPenalty,
    StepReward,
)
from envhub.agents.scoring.rewards import apply_rewards
from tests.support.toys import make_episode, make_turn


def rewards(episode, *terms):
    return [turn.reward for turn in apply_rewards(episode, terms).turns]


def test_outcome_format_and_step_rewards_compose():
    episode = make_episode(make_turn(reward=9), make_turn(well_formed=False), score=0.5)
    assert rewards(episode, OutcomeReward(4), FormatReward(1), StepReward(-0.25)) == [0.25, 1.75]


@pytest.mark.parametrize(
    ("when", "expected"),
    [("format", [0, -1, 0, -1]), ("action", [0, 0, -1, -1]), ("either", [0, -1, -1, -1])],
)
@pytest.mark.parametrize("reason", ["stop", "length"])
def test_an_invalid_turn_pays_once_whether_or_not_it_was_cut_off(when, expected, reason):
    turns = [make_turn(valid=v, well_formed=w) for v in (True, False) for w in (True, False)]
    episode = make_episode(*(replace(turn, finish_reason=reason) for turn in turns))
    assert rewards(episode, InvalidActionPenalty(1, when)) == expected


def test_running_on_in_new_words_is_repetition_too():
    turns = [make_turn(action=text, well_formed=False, finish_reason="length") for text in "xyz"]
    assert rewards(make_episode(*turns, last_anchor="a"), RepetitionPenalty(value=1)) == [0, 0, -1]


def test_the_length_penalty_is_dapos():
    episode = make_episode(*[make_turn(length=n) for n in (1, 6, 7, 10, 11)])
    assert rewards(episode, LengthPenalty(limit=10, buffer=4)) == [0, 0, -0.25, -1, -1]
    assert rewards(episode, LengthPenalty(limit=70, per="episode")) == [0, 0, 0, 0, -0.5]


@pytest.mark.parametrize(
    ("actions", "anchors", "penalised"),
    [
        ("sssss", "aaaaaa", "..xxx"),
        ("sssss", "abcdef", "....."),  # each swipe shows something new
        ("sssss", "abcccc", "....x"),  # until the page ends
        ("sss", "aaab", "..."),  # the last one had an effect
        ("sstss", "aaaaaa", "....."),
        ("lrlrl", "ababab", "...xx"),
        ("lrlrl", "abcdef", "....."),
        ("xyzxyzx", "abcabcab", ".....xx"),
        ("vwxyz" * 2, "abcde" * 2 + "a", ".........x"),
        ("uvwxyz" * 2, "abcdef" * 2 + "a", "." * 12),
    ],
)
def test_only_repeats_that_lead_nowhere_are_penalised(actions, anchors, penalised):
    turns = [
        make_turn(anchor, action=action) for action, anchor in zip(actions, anchors, strict=False)
    ]
    episode = make_episode(*turns, last_anchor=anchors[-1])
    assert rewards(episode, RepetitionPenalty(value=1)) == [-(mark == "x") for mark in penalised]


def test_turns_that_are_no_moves_or_have_no_tokens_cause_no_fault():
    assert rewards(make_episode(make_turn(aside=True)), FormatReward()) == [0]
    mixed = make_episode(make_turn(), replace(make_turn(), tokens=None))
    assert rewards(mixed, LengthPenalty(limit=1)) == [-1, 0]

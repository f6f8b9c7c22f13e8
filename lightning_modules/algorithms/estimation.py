"""Applying an estimator to groups: which can be trained on, and what advantages they get."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from envhub.agents import Episode, Group, Trajectory, Turn
from envhub.errors import ConfigError, describe, naming
from envhub.lightning_modules.algorithms.advantages import Estimator, Floats, TokenValues, are_equal
from envhub.lightning_modules.algorithms.allocation import Allocation
from envhub.lightning_modules.algorithms.gae import CriticEstimator


def trainable(estimator: Estimator | CriticEstimator, groups: Sequence[Group]) -> list[Group]:
    """The groups without their empty episodes. Without a critic, a baseline needs two episodes."""
    needed = 1 if isinstance(estimator, CriticEstimator) else 2
    return [group for group in with_turns(groups) if len(group.episodes) >= needed]


def with_turns(groups: Sequence[Group]) -> list[Group]:
    """The groups without their empty episodes, and without the groups that this leaves empty."""
    return [group for group in map(_with_turns, groups) if group.episodes]


def estimate(estimator: Estimator, group: Group) -> list[float | Floats]:
    """Each turn's advantage, or those of its tokens.

    A named agent is compared only with trajectories of the same name. A trajectory with nothing to
    be compared with gets 0, whatever the estimator would give it.
    """
    group = _with_turns(group)
    rows = {agent: iter(_checked(estimator, part)) for agent, part in group.by_agent().items()}
    return [value for trajectory in group.trajectories for value in next(rows[trajectory.agent])]


def with_rewards(groups: Sequence[Group], rewards: Iterable[TokenValues]) -> list[Group]:
    """The groups with each turn's reward set to the sum of its tokens' `rewards`."""
    remaining = iter(rewards)

    def rewarded(trajectory: Trajectory) -> Trajectory:
        pairs = zip(trajectory.turns, next(remaining), strict=True)
        turns = (replace(turn, reward=float(tokens.sum())) for turn, tokens in pairs)
        return replace(trajectory, turns=tuple(turns))

    def rewarded_episode(episode: Episode) -> Episode:
        return replace(episode, trajectories=tuple(map(rewarded, episode.trajectories)))

    return [replace(g, episodes=tuple(map(rewarded_episode, g.episodes))) for g in groups]


def is_flat(group: Group) -> bool:
    """Whether each agent has the same total reward in all of the group's episodes."""
    parts = group.by_agent().values()
    return all(are_equal([t.reward for t in part.trajectories]) for part in parts)


def has_signal(
    estimator: Estimator | CriticEstimator, allocation: Allocation, group: Group
) -> bool:
    """Whether the group's rewards, before any KL penalty, favor some turns over others."""
    group = _with_turns(group)
    [group] = with_rewards([group], map(allocation, group.trajectories))
    if isinstance(estimator, CriticEstimator):
        totals = [trajectory.reward for trajectory in group.trajectories]
        return not is_flat(group) if len(totals) > 1 else any(totals)
    if len(group.episodes) < 2:
        return False
    # Equal totals may still give advantages, as when GiGPO prefers the faster way.
    return not is_flat(group) or any(map(np.any, estimate(estimator, group)))


def check_finite(estimator: object, inputs: Iterable[Any], results: Iterable[Any]) -> None:
    """Refuse an estimator's NaN or infinity, unless it came in, as from a critic that overflows."""

    def are_finite(arrays: Iterable[Any]) -> bool:
        return all(np.isfinite(array).all() for array in arrays)

    if not are_finite(results) and are_finite(inputs):
        raise ConfigError(
            f"the estimator {type(estimator).__name__} gave NaN or infinity for finite rewards. "
            "Does it divide by 0 when they are all equal?"
        )


def _checked(estimator: Estimator, group: Group) -> list[list[float | Floats]]:
    """The advantages of one agent's trajectories, with the shape of a user's result checked."""
    lengths = [len(trajectory.turns) for trajectory in group.trajectories]
    if len(lengths) == 1:
        return [[0.0] * lengths[0]]
    who = f"the estimator {type(estimator).__name__}"
    with naming("estimator", estimator):
        rows = estimator(group)
        rows = [*rows] if isinstance(rows, Iterator) else rows
    try:
        advantages = [[_as_numbers(value) for value in row] for row in rows]
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{who} must give lists of numbers: {describe(error)}") from error
    counts = [len(row) for row in advantages]
    if counts != lengths:
        raise ConfigError(f"{who} gave {counts} advantages for {lengths} turns")
    for trajectory, row in zip(group.trajectories, advantages, strict=True):
        for turn, advantage in zip(trajectory.turns, row, strict=True):
            _check_tokens(who, turn, advantage)
    rewards = (turn.reward for trajectory in group.trajectories for turn in trajectory.turns)
    check_finite(estimator, rewards, (advantage for row in advantages for advantage in row))
    return advantages


def _as_numbers(value: Any) -> float | Floats:
    return np.array([float(each) for each in value]) if np.ndim(value) else float(value)


def _check_tokens(who: str, turn: Turn, advantage: float | Floats) -> None:
    sampled = len(turn.tokens.response_ids) if turn.tokens else 0
    if isinstance(advantage, np.ndarray) and len(advantage) != sampled:
        raise ConfigError(
            f"{who} gave {len(advantage)} advantages for a turn of {sampled} tokens: give one "
            "number, or one for each of turn.tokens.response_ids"
        )


def _with_turns(group: Group) -> Group:
    """The group without trajectories and episodes that failed before their first turn."""
    episodes = (
        replace(episode, trajectories=tuple(t for t in episode.trajectories if t.turns))
        for episode in group.episodes
    )
    return replace(group, episodes=tuple(episode for episode in episodes if episode.trajectories))

"""Gathering an iteration's groups: play, reward, replay, resample, filter."""

import itertools
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, replace
from functools import partial
from typing import NamedTuple

from envhub.agents import (
    Episode,
    Group,
    InvalidActionPenalty,
    LengthPenalty,
    RepetitionPenalty,
    Task,
)
from envhub.agents.records.views import NO_TOKENS
from envhub.agents.sampling.seeds import derive_seed
from envhub.agents.scoring.rewards import EnvReward, FormatReward, Reward, StepReward, apply_rewards
from envhub.errors import ConfigError, RewardBug, naming
from envhub.integrations.ranks import Ranks
from envhub.lightning_modules.algorithms.estimation import is_flat
from envhub.lightning_modules.data.task_order import TaskFeed
from envhub.lightning_modules.packing.exchange import Exchange
from envhub.lightning_modules.rollouts.filters import Filter
from envhub.lightning_modules.rollouts.replay import ReplayBuffer

_log = logging.getLogger(__name__)

_MAX_UNREAD = 500

PlayRound = Callable[[Sequence[str], int], list[Group]]
"""Given names of environments and a seed, draws groups of at least those environments.

It returns the groups that this rank played.
"""


class CollectedGroups(NamedTuple):
    """An iteration's groups, all with the config's rewards.

    Attributes:
        played: Every group as it was sampled.
        usable: The played groups without faults, and with replayed successes.
        kept: The groups to train on.
    """

    played: list[Group]
    usable: list[Group]
    kept: list[Group]

    @property
    def episodes(self) -> list[Episode]:
        """Every episode that was played."""
        return [episode for group in self.played for episode in group.episodes]

    @property
    def replayed(self) -> int:
        """How many groups got a success from the replay buffer."""
        pairs = zip(self.usable, self.played, strict=True)
        return sum(_has_success(usable) and not _has_success(played) for usable, played in pairs)


class GroupCollector:
    """Gathers an iteration's groups, in rounds, until there are enough to train on.

    Nothing that a checkpoint holds changes until the last episode is played, so playing can be
    stopped freely. Each rank rewards what it played. The first rank then gets the groups, and makes
    all decisions as a single process would.

    Args:
        estimator: What will read the groups afterwards.
    """

    def __init__(
        self,
        rewards: list[Reward] | None,
        filters: Sequence[Filter],
        resample_rounds: int,
        buffer: ReplayBuffer | None,
        estimator: object = None,
    ) -> None:
        self._rewards = _choose_rewards(rewards)
        self._filters = filters
        self._resample_rounds = resample_rounds
        self.buffer = buffer
        self._may_read_images = any(_is_users(part) for part in (*filters, estimator) if part)
        # For each environment whose rewards have read an answer, the unreadable answers since then.
        self._unread = dict[str, int]()

    def collect(
        self, feed: TaskFeed, play: PlayRound, iteration: int, seed: int, exchange: Exchange
    ) -> CollectedGroups:
        """One iteration's groups. All ranks call it together, and only the first gets any."""
        if self.buffer and any(stream.envs.traits.roles for stream in feed.streams.values()):
            raise ConfigError("model.replay would compare games against different opponents")
        ranks = exchange.ranks
        missing = {name: stream.groups for name, stream in feed.streams.items()}
        played: list[Group] = []
        usable: list[Group] = []
        selected: list[Group] = []
        successes: list[Group] = []
        for number in range(self._resample_rounds + 1):
            own = play(list(missing), derive_seed(seed, number) if number else seed)
            rewarded = self.reward(own, exchange)
            played += rewarded
            ranks.first(partial(_require_tokens, played))
            if self.buffer:  # which keeps the environment's own rewards
                successes += exchange.gather([_shortest_success(group) for group in own])
            repaired = ranks.on_first(partial(self._make_usable, rewarded, feed, iteration)) or []
            usable += repaired
            chosen, left = self._select(repaired, missing, number == self._resample_rounds)
            selected += chosen
            missing = ranks.first(left.copy)
            if not missing:
                break

        ranks.first(lambda: self._check_rewards(played))
        feed.commit(_outcomes(played, ranks))
        self._remember(successes, feed, iteration)
        if self._may_read_images:
            exchange.fetch_for_first()
        kept = ranks.on_first(lambda: self._filter(selected, feed)) or []
        return CollectedGroups(played, usable, kept)

    def reward(self, own: Sequence[Group], exchange: Exchange) -> list[Group]:
        """On the first rank, all groups with the config's rewards. Each rank rewards its `own`."""

        def reward_group(group: Group) -> Group:
            episodes = (apply_rewards(episode, self._rewards) for episode in group.episodes)
            return replace(group, episodes=tuple(episodes))

        rewarded = exchange.gather(exchange.ranks.together(lambda: [*map(reward_group, own)]))
        for group in rewarded:
            if any(episode.termination == "done" for episode in group.episodes):
                self._unread[group.task.env] = 0
        return [_without_tracebacks(g) if g.task.env in self._unread else g for g in rewarded]

    def _check_rewards(self, groups: Sequence[Group]) -> None:
        """Stop a run whose reward used to work, and has since raised on every answer."""
        for group in groups:
            env = group.task.env
            endings = [episode.termination for episode in group.episodes]
            if env in self._unread and "done" not in endings and "unreadable" in endings:
                self._unread[env] += endings.count("unreadable")
                if (count := self._unread[env]) >= _MAX_UNREAD:
                    error = group.episodes[endings.index("unreadable")].error
                    raise RewardBug(f"the last {count} answers could not be judged: {error}")

    def _make_usable(self, groups: Sequence[Group], feed: TaskFeed, iteration: int) -> list[Group]:
        """The groups without faults. Where all other episodes failed, a success is replayed."""
        return [self._with_replay(_without_faults(group), feed, iteration) for group in groups]

    def _with_replay(self, group: Group, feed: TaskFeed, iteration: int) -> Group:
        if not self.buffer or len(group.episodes) < 2 or _has_success(group):
            return group
        recalled = self.buffer.recall(_replay_key(feed, group), iteration)
        success = apply_rewards(recalled, self._rewards) if recalled else None
        if not (success and success.success):
            return group
        return replace(group, episodes=(*group.episodes[:-1], policy_part(success)))

    def _remember(self, successes: Sequence[Group], feed: TaskFeed, iteration: int) -> None:
        for group in successes:
            if self.buffer and group.episodes:
                self.buffer.add(_replay_key(feed, group), group.episodes[0], iteration)

    def _select(
        self, groups: Sequence[Group], missing: Mapping[str, int], is_last_round: bool
    ) -> tuple[list[Group], dict[str, int]]:
        """The groups to take, and how many each environment still misses after them.

        A flat group is taken only in the last round, and after the others.
        """
        places = Counter(missing)
        chosen = []
        for group in sorted(groups, key=is_flat) if self._resample_rounds else groups:
            if places[group.task.env] and (is_last_round or not is_flat(group)):
                chosen.append(group)
                places[group.task.env] -= 1
        return chosen, {name: count for name, count in places.items() if count}

    def _filter(self, groups: Sequence[Group], feed: TaskFeed) -> list[Group]:
        """What the filters keep. They see one environment's groups at a time."""
        kept = []
        for name in feed.streams:
            remaining = [group for group in groups if group.task.env == name and group.episodes]
            for keep in self._filters:
                with naming("filter", keep):
                    remaining = [group for group in keep(remaining) if group.episodes]
            kept += remaining
        return kept


def _choose_rewards(rewards: list[Reward] | None) -> list[Reward]:
    """The config's reward terms, or by default the environment's reward."""
    if rewards is None:
        return [EnvReward()]
    if not rewards:
        raise ConfigError("rewards is empty: leave it out for the environment's reward")
    shaping = (FormatReward, StepReward, InvalidActionPenalty, LengthPenalty, RepetitionPenalty)
    if all(isinstance(reward, shaping) for reward in rewards):
        _log.warning(
            "No term of model.rewards depends on the task's outcome. Is EnvReward missing?"
        )
    return rewards


def policy_part(episode: Episode) -> Episode:
    """The episode with only the turns that the policy sampled."""
    trajectories = (
        replace(t, turns=tuple(turn for turn in t.turns if turn.tokens))
        for t in episode.trajectories
    )
    return replace(episode, trajectories=tuple(t for t in trajectories if t.turns))


def _without_faults(group: Group) -> Group:
    finished = (policy_part(episode) for episode in group.episodes if not episode.faulted)
    return replace(group, episodes=tuple(episode for episode in finished if episode.turns))


def _without_tracebacks(group: Group) -> Group:
    """The group without tracebacks, so that a later batch of only failures is no sign of a bug."""
    episodes = (replace(e, traceback="") if e.traceback else e for e in group.episodes)
    return replace(group, episodes=tuple(episodes))


def _is_users(part: object) -> bool:
    """Whether a filter or an estimator is not one of EnvHub's, none of which reads an image."""
    return not type(part).__module__.startswith("envhub.lightning_modules.")


def _shortest_success(group: Group) -> Group:
    successes = sorted((e for e in group.episodes if e.success), key=lambda e: len(e.turns))
    return replace(group, episodes=tuple(successes[:1]))


def _outcomes(groups: Sequence[Group], ranks: Ranks) -> list[Group]:
    """The first rank's groups on every rank, with only how each episode ended."""
    tasks = ranks.first(lambda: [astuple(group.task) for group in groups])
    endings = ranks.first(
        lambda: [[(e.termination, e.score, e.success) for e in g.episodes] for g in groups]
    )
    outcomes = []
    for task, rows in zip(itertools.starmap(Task, tasks), endings, strict=True):
        episodes = (Episode(task=task, termination=t, score=s, success=won) for t, s, won in rows)
        outcomes.append(Group(task, tuple(episodes)))
    return outcomes


def _replay_key(feed: TaskFeed, group: Group) -> str:
    return f"{feed.streams[group.task.env].digest} {group.task.id}"


def _require_tokens(groups: Sequence[Group]) -> None:
    turns = [turn for group in groups for episode in group.episodes for turn in episode.own_turns]
    if turns and not any(turn.tokens for turn in turns):
        raise ConfigError(
            f"no turn of this iteration has tokens. {NO_TOKENS}. Does the workflow's agent use the "
            "model that it is given?"
        )


def _has_success(group: Group) -> bool:
    return any(episode.success for episode in group.episodes)

"""Gathering an iteration's groups: play, reward, replay, resample, filter."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from envhub.agents.records.episodes import Episode, Group, Task
from envhub.agents.records.views import NO_TOKENS
from envhub.agents.sampling.seeds import derive_seed
from envhub.agents.scoring.penalties import InvalidActionPenalty, LengthPenalty, RepetitionPenalty
from envhub.agents.scoring.rewards import EnvReward, FormatReward, Reward, StepReward, apply_rewards
from envhub.errors import ConfigError, RewardBug
from envhub.integrations.ranks import Ranks
from envhub.lightning_modules.algorithms.advantages import are_equal
from envhub.lightning_modules.data.task_order import TaskFeed
from envhub.lightning_modules.rollouts.filters import Filter
from envhub.lightning_modules.rollouts.replay import ReplayBuffer
from envhub.lightning_modules.rollouts.sharing import from_first, share_out

_log = logging.getLogger(__name__)

_MAX_UNREAD = 500

PlayRound = Callable[[Sequence[str], int], list[Group]]
"""Given names of environments and a seed, draws and plays the groups of at least those."""


class CollectedGroups(NamedTuple):
    """An iteration's groups, all with the config's rewards.

    Attributes:
        played: Every group as it was sampled.
        usable: The same without faults, and with replayed successes.
        kept: Those to train on.
    """

    played: list[Group]
    usable: list[Group]
    kept: list[Group]
    replayed: int


class GroupCollector:
    """Nothing here changes until the last episode is played, so playing can be stopped freely.

    A user's rewards and filters need not be deterministic, so only one rank applies each.
    """

    def __init__(
        self,
        rewards: Sequence[Reward],
        filters: Sequence[Filter],
        resample_rounds: int,
        buffer: ReplayBuffer | None,
    ) -> None:
        self._rewards = rewards
        self._filters = filters
        self._resample_rounds = resample_rounds
        self.buffer = buffer
        # For each environment whose rewards have read an answer, how many they could not since.
        self._unread = dict[str, int]()

    def collect(
        self, feed: TaskFeed, play: PlayRound, iteration: int, seed: int, ranks: Ranks
    ) -> CollectedGroups:
        def key(task: Task) -> str:
            return f"{feed.streams[task.env].setup} {task.id}"

        if self.buffer and any(stream.envs.traits.roles for stream in feed.streams.values()):
            raise ConfigError("model.replay would compare games against different opponents")
        room = {name: stream.groups for name, stream in feed.streams.items()}
        raw, played, usable, chosen = (list[Group]() for _ in range(4))
        for number in range(self._resample_rounds + 1):
            round_seed = derive_seed(seed, number) if number else seed
            raw += play([name for name in room if room[name]], round_seed)
            _require_tokens(raw)
            played += self.reward(raw[len(played) :], ranks)
            rescued = (self._rescue(g, key(g.task), iteration) for g in played[len(usable) :])
            fresh = from_first(ranks, rescued) if self.buffer else [*rescued]
            usable += fresh
            for group in sorted(fresh, key=is_flat) if self._resample_rounds else fresh:
                if room[group.task.env] and (number == self._resample_rounds or not is_flat(group)):
                    chosen.append(group)
                    room[group.task.env] -= 1
            if not any(room.values()):
                break

        self._check_rewards(played)
        feed.commit(played)
        for group in raw:
            successes = [episode for episode in group.episodes if episode.success]
            if self.buffer and successes:
                self.buffer.add(key(group.task), min(successes, key=_length), iteration)
        filtered = (g for n in room for g in self._filter([c for c in chosen if c.task.env == n]))
        kept = from_first(ranks, filtered) if self._filters else [*filtered]
        replayed = sum(
            _has_success(u) > _has_success(p) for u, p in zip(usable, played, strict=True)
        )
        return CollectedGroups(played, usable, kept, replayed)

    def reward(self, groups: Sequence[Group], ranks: Ranks) -> list[Group]:
        own = (
            replace(group, episodes=tuple(apply_rewards(e, self._rewards) for e in group.episodes))
            for group in groups[ranks.index :: ranks.count]
        )
        rewarded = share_out(ranks, lambda: own)
        for group in rewarded:
            if any(episode.termination == "done" for episode in group.episodes):
                self._unread[group.task.env] = 0
        return [_cleared(group) if group.task.env in self._unread else group for group in rewarded]

    def _check_rewards(self, groups: Sequence[Group]) -> None:
        """Stop a run whose reward has worked, and now raises on every answer."""
        for group in groups:
            endings = [episode.termination for episode in group.episodes]
            if group.task.env in self._unread and "done" not in endings and "unreadable" in endings:
                self._unread[group.task.env] += endings.count("unreadable")
                if (count := self._unread[group.task.env]) >= _MAX_UNREAD:
                    error = group.episodes[endings.index("unreadable")].error
                    raise RewardBug(f"the last {count} answers could not be judged: {error}")

    def _rescue(self, group: Group, key: str, iteration: int) -> Group:
        """Leave out what can't be trained on. If all the rest failed, bring back a success."""
        finished = (policy_part(e) for e in group.episodes if not e.faulted)
        group = replace(group, episodes=tuple(episode for episode in finished if episode.turns))
        if self.buffer and len(group.episodes) > 1 and not _has_success(group):
            success = self.buffer.recall(key, iteration)
            if success and (success := apply_rewards(success, self._rewards)).success:
                return replace(group, episodes=(*group.episodes[:-1], policy_part(success)))
        return group

    def _filter(self, groups: Sequence[Group]) -> Sequence[Group]:
        for keep in self._filters:
            groups = keep([group for group in groups if group.episodes])
        return [group for group in groups if group.episodes]


def choose_rewards(rewards: list[Reward] | None) -> list[Reward]:
    if rewards is None:
        return [EnvReward()]
    if not rewards:
        raise ConfigError("rewards is empty: leave it out for the environment's reward")
    manners = (FormatReward, StepReward, InvalidActionPenalty, LengthPenalty, RepetitionPenalty)
    if all(isinstance(reward, manners) for reward in rewards):
        _log.warning(
            "No term of model.rewards depends on the task's outcome. Is EnvReward missing?"
        )
    return rewards


def is_flat(group: Group) -> bool:
    """Whether each agent has the same total reward in all its episodes."""
    return all(are_equal([t.reward for t in own.trajectories]) for own in group.by_agent().values())


def policy_part(episode: Episode) -> Episode:
    """Without what another model said, beside the policy."""
    own = tuple(
        replace(t, turns=tuple(u for u in t.turns if u.tokens)) for t in episode.trajectories
    )
    return replace(episode, trajectories=tuple(t for t in own if t.turns))


def _cleared(group: Group) -> Group:
    """Without tracebacks, or a later batch in which every episode fails would pass for a bug."""
    episodes = (replace(e, traceback="") if e.traceback else e for e in group.episodes)
    return replace(group, episodes=tuple(episodes))


def _require_tokens(groups: Sequence[Group]) -> None:
    turns = [turn for group in groups for episode in group.episodes for turn in episode.own_turns]
    if turns and not any(turn.tokens for turn in turns):
        raise ConfigError(
            f"no turn of this iteration has tokens. {NO_TOKENS}. Does the workflow's agent use the "
            "model that it is given?"
        )


def _has_success(group: Group) -> bool:
    return any(episode.success for episode in group.episodes)


def _length(episode: Episode) -> int:
    return len(episode.turns)

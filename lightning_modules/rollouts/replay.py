"""A buffer of recent successes, for groups in which every episode fails."""

import json
from dataclasses import dataclass

from envhub.agents import Episode
from envhub.agents.records.codec import from_json, to_json
from envhub.validation import PositiveInt, validated


@dataclass(frozen=True, kw_only=True)
@validated
class Replay:
    """Replaces one episode of a group that all failed with an earlier success at the same task.

    Attributes:
        capacity: For how many tasks the latest success is kept.
        max_age: How many iterations a success stays in use; null for no limit.
    """

    capacity: PositiveInt = 256
    max_age: PositiveInt | None = 50


class ReplayBuffer:
    """Each task's latest success. It keeps the environment's rewards, so the terms can change."""

    def __init__(self, settings: Replay) -> None:
        self._settings = settings
        self._successes: dict[str, tuple[int, Episode]] = {}  # the oldest first

    def add(self, key: str, episode: Episode, iteration: int) -> None:
        self._successes.pop(key, None)
        self._successes[key] = iteration, episode
        while len(self._successes) > self._settings.capacity:
            del self._successes[next(iter(self._successes))]

    def recall(self, key: str, iteration: int) -> Episode | None:
        added, episode = self._successes.get(key, (iteration, None))
        max_age = self._settings.max_age
        return episode if max_age is None or iteration - added <= max_age else None

    def dump(self) -> str:
        return json.dumps([[key, at, to_json(e)] for key, (at, e) in self._successes.items()])

    def load(self, dumped: str) -> None:
        for key, iteration, episode in json.loads(dumped):
            self.add(key, from_json(episode), iteration)

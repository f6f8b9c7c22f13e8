"""Recording any Strands agent, whatever its model."""

import os
import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self, TypeVar

from envhub.agents.hosted.transcript import Anchor, Transcript, with_reward
from envhub.agents.records.episodes import Episode
from envhub.agents.runtime.failures import ended_by
from envhub.agents.storage.store import EpisodeStore
from envhub.errors import ConfigError, describe
from envhub.integrations.exports import export
from envhub.integrations.strands.watching import Invocation, Watcher

_T = TypeVar("_T")


class Recorder:
    """Makes an episode of each invocation of what it is attached to, and stores it at once.

    Args:
        store: An episode store to add to. It is made if need be. By default, one in memory.
        name: What the episodes have in the place of an environment's id.
        anchor: From a turn's messages to its state, for GiGPO. By default, their hash.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        *,
        name: str = "strands",
        anchor: Anchor | None = None,
    ) -> None:
        self._store = EpisodeStore(store or ":memory:", create=True)
        self._name = name
        self._watcher = Watcher(lambda: Invocation(Transcript(anchor)), self._keep)
        self._last = weakref.WeakKeyDictionary[Any, int | None]()

    def attach(self, agent: _T) -> _T:
        """Record an `Agent`, `Graph` or `Swarm` from now on, with the agents in it. Returns it."""
        self._watcher.watch(agent)
        return agent

    def last(self, agent: Any = None) -> int:
        """The id of the episode of the latest invocation: of `agent`, or else of any."""
        if (number := self._last.get(self if agent is None else agent)) is None:
            raise ConfigError("there is no such episode: attach the agent, and then call it")
        return number

    def reward(self, value: float, episode: int | None = None, *, task: str | None = None) -> None:
        """Set the reward of the episode with this id, or else of the latest. 1 is success.

        Episodes with one `task` form a group; by default, those whose first prompts are equal.
        """
        number = self.last() if episode is None else episode
        if not (entry := self._store.get(number)):
            raise ConfigError(f"no episode has the id {number}")
        self._store.replace(number, with_reward(entry.episode, value, task))

    def episodes(self) -> Iterator[Episode]:
        """All that the store has, the oldest first."""
        return self._store.episodes()

    def export(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Write them as `envhub export` does."""
        export(self._store.entries(), path, format)

    def close(self) -> None:
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _keep(self, invocation: Invocation) -> None:
        transcript = invocation.transcript
        stage = invocation.stage
        ending = invocation.ending
        episode = stage.episode(transcript) if stage else transcript.episode(self._name)
        if not (stage and stage.is_over):  # the next invocation may go on with its episode
            overflow = ending == "prompt_limit" and next(iter(invocation.errors.values()))
            error = describe(overflow) if overflow else None
            episode = replace(episode, termination=ending, error=error)
        if failure := (stage and stage.failure) or invocation.fault:
            episode = ended_by(failure, episode)
        # With no episode, a reward must not go to the one before.
        kept = self._store.add([episode] * bool(episode.turns or failure), phase="recorded")
        self._last[self] = self._last[invocation.root] = kept[0] if kept else None

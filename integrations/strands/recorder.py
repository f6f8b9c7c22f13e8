"""Recording any Strands agent, whatever its model."""

import os
import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self, TypeVar

from envhub.agents import Episode, EpisodeStore
from envhub.agents.hosted.transcript import Anchor, Transcript, with_reward
from envhub.agents.runtime.failures import ended_by
from envhub.errors import ConfigError, describe
from envhub.integrations.exports import ExportStats, export
from envhub.integrations.strands.tracker import Invocation, InvocationTracker

_T = TypeVar("_T")


class Recorder:
    """Records each invocation of the attached agents as an episode, and stores it at once.

    Args:
        store: An episode store to add to. It is made if need be. By default, one in memory.
        name: The name that the episodes have instead of an environment's id.
        anchor: Maps a turn's messages to its state, for GiGPO. By default, their hash.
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
        self._tracker = InvocationTracker(lambda: Invocation(Transcript(anchor)), self._keep)
        self._last = weakref.WeakKeyDictionary[Any, int | None]()

    def attach(self, agent: _T) -> _T:
        """Record an `Agent`, `Graph` or `Swarm` from now on, with the agents in it. Returns it."""
        self._tracker.track(agent)
        return agent

    def last(self, agent: Any = None) -> int:
        """The id of the latest invocation's episode, for `agent` or else for any agent."""
        number = self._last.get(self if agent is None else agent)
        if number is None:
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
        """All episodes in the store, the oldest first."""
        return self._store.episodes()

    def export(
        self, path: str | os.PathLike[str], format: str | None = None, **options: Any
    ) -> ExportStats:
        """Write the episodes to a file, with any `options` of `export`, such as `pairs`."""
        return export(self._store.entries(), path, format, **options)

    def close(self) -> None:
        """Close the episode store."""
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _keep(self, invocation: Invocation) -> None:
        transcript = invocation.transcript
        env = invocation.hosted_env
        episode = env.episode(transcript) if env else transcript.episode(self._name)
        if not (env and env.is_over):  # the next invocation may go on with its episode
            episode = replace(episode, termination=invocation.ending, error=None)
            if invocation.ending == "prompt_limit":
                episode = replace(episode, error=describe(next(iter(invocation.errors.values()))))
        failure = env.failure if env and env.failure else invocation.fault
        if failure:
            episode = ended_by(failure, episode)
        # With no episode, a reward must not go to the one before.
        kept = self._store.add([episode] if episode.turns or failure else [], phase="recorded")
        self._last[self] = self._last[invocation.root] = kept[0] if kept else None

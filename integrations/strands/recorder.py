"""Recording any Strands agent, whatever its model."""

import os
import weakref
from collections.abc import Iterator
from typing import Any, Self, TypeVar

from envhub.agents import Episode, EpisodeStore
from envhub.agents.hosted.transcript import Anchor, Transcript
from envhub.errors import ConfigError
from envhub.integrations.exports import ExportStats, export
from envhub.integrations.strands.invocation_log import InvocationLog
from envhub.integrations.strands.tracker import Invocation, InvocationTracker

_T = TypeVar("_T")


class Recorder:
    """Records each conversation of the attached agents as an episode.

    Invocations that continue one history are one episode, until it is rewarded. Each invocation is
    stored as soon as it ends.

    Args:
        store: An episode store to add to. It is made if need be. By default, one in memory.
        name: The name that the episodes have instead of an environment's id.
        anchor: Maps a turn's messages to its state, for GiGPO. By default, their hash.
        conversations: If false, each invocation is an episode of its own.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        *,
        name: str = "strands",
        anchor: Anchor | None = None,
        conversations: bool = True,
    ) -> None:
        self._store = EpisodeStore(store or ":memory:", create=True)
        self._log = InvocationLog(self._store, name, conversations)
        self._tracker = InvocationTracker(lambda: Invocation(Transcript(anchor)), self._keep)
        self._last = weakref.WeakKeyDictionary[Any, int | None]()

    def attach(self, agent: _T, *, conversation: object = None) -> _T:
        """Record an `Agent`, `Graph` or `Swarm` from now on, with the agents in it. Returns it.

        Args:
            agent: What to record.
            conversation: Your own id for its conversation. Invocations with one id are then one
                episode, whatever their histories are.
        """
        self._tracker.track(agent)
        if conversation is not None:
            self._log.names[agent] = str(conversation)
        return agent

    def last(self, agent: Any = None) -> int:
        """The id of the latest invocation's episode, for `agent` or else for any agent."""
        number = self._last.get(self if agent is None else agent)
        if number is None:
            raise ConfigError("there is no such episode: attach the agent, and then call it")
        return number

    def reward(self, value: float, episode: int | None = None, *, task: str | None = None) -> None:
        """Set the reward of the episode with this id, or else of the latest. 1 is success.

        This ends the episode. Episodes with one `task` form a group; by default, those whose first
        prompts are equal.
        """
        value = float(value) if isinstance(value, bool) else value
        self._log.reward(self.last() if episode is None else episode, value, task)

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
        # With no episode, a reward must not go to the one before.
        self._last[self] = self._last[invocation.root] = self._log.add(invocation)

"""The chat endpoint's episodes in the store, where they are known by their names."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic import BaseModel, Field

from envhub.agents.hosted.transcript import Transcript, with_reward
from envhub.agents.storage.store import EpisodeStore, StoreEntry
from envhub.errors import DataError
from envhub.integrations.server.responses import RequestError

_ENV = "chat"
_PHASE = "recorded"
_NAMED = f"{_ENV}/"  # an episode's `source` is this and its name
_T = TypeVar("_T")
_log = logging.getLogger(__name__)


class Verdict(BaseModel):
    """1 is success. Episodes with one `task` form a group; by default, those that start alike."""

    reward: float = Field(allow_inf_nan=False, strict=True, ge=-1e30, le=1e30)
    task: str | None = Field(None, min_length=1, max_length=1_000)


@dataclass
class ChatRow:
    """A chat's row in the store. `number` is its id, and `turns` how many turns are stored."""

    chats: "StoredChats"
    name: str | None
    transcript: Transcript
    number: int | None = None
    turns: int = 0

    async def save(self) -> None:
        await self.chats.save(self)


class StoredChats:
    """The stored chats. `ids` has the id of the latest episode with each name.

    One thread uses the store, in the order of the calls, so that the event loop never waits.
    """

    def __init__(self, store: EpisodeStore) -> None:
        self._store = store
        self._thread = ThreadPoolExecutor(1, "store")
        rows = store.query(
            "SELECT source, id FROM episodes WHERE phase = ? AND source GLOB ? ORDER BY id",
            [_PHASE, f"{_NAMED}*"],
        )
        self.ids: dict[str, int] = {source.removeprefix(_NAMED): number for source, number in rows}
        self._last_inherited = max(self.ids.values(), default=0)

    def is_inherited(self, entry: StoreEntry) -> bool:
        """Whether an earlier server began this episode."""
        return entry.id <= self._last_inherited

    async def find(self, name: str) -> StoreEntry | None:
        return await self._run(self._store.get, self.ids[name]) if name in self.ids else None

    async def name_of(self, number: int) -> str | None:
        """The name that stands for the episode with this id, if any does."""
        entry = await self._run(self._store.get, number)
        name = entry.episode.source.removeprefix(_NAMED) if entry else ""
        return name if self.ids.get(name) == number else None

    async def save(self, row: ChatRow) -> None:
        await self._run(self._write, row)

    async def set_reward(self, number: int, verdict: Verdict) -> dict[str, int]:
        return await self._run(set_reward, self._store, number, verdict)

    def close(self, rows: Iterable[ChatRow]) -> None:
        """Finish what is being written, and try once more whatever the store refused."""
        self._thread.shutdown()
        for row in rows:
            try:
                self._write(row)
            except DataError as error:
                _log.error("The last turns of the episode %r are lost: %s", row.name, error)

    async def _run(self, work: Callable[..., _T], *arguments: Any) -> _T:
        """Run `work` in the store's thread, and finish it even if the client disconnects."""
        return await asyncio.shield(asyncio.wrap_future(self._thread.submit(work, *arguments)))

    def _write(self, row: ChatRow) -> None:
        if len(row.transcript) == row.turns:
            return
        episode = row.transcript.episode(_ENV)
        if row.name:
            episode = replace(episode, source=_NAMED + row.name)
        if row.number is None:
            [row.number] = self._store.add([episode], phase=_PHASE)
        else:
            self._store.replace(row.number, episode)
        row.turns = len(episode.turns)
        if row.name:
            self.ids[row.name] = row.number


def find_entry(store: EpisodeStore, number: int) -> StoreEntry:
    """The episode with this id, or else a 404 error."""
    if not (entry := store.get(number)):
        raise RequestError(404, f"no episode has the id {number}", "not_found")
    return entry


def set_reward(store: EpisodeStore, number: int, verdict: Verdict) -> dict[str, int]:
    """Give a recorded episode its reward. This blocks until the store is written."""
    entry = find_entry(store, number)
    if entry.phase != _PHASE:
        raise RequestError(409, f"episode {number} was scored by its environment", "conflict")
    store.replace(number, with_reward(entry.episode, verdict.reward, verdict.task))
    return {"id": number}

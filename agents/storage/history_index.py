"""Finding the stored episode that a chat history continues."""

from collections.abc import Iterable
from typing import NamedTuple

from envhub.agents.storage.store import EpisodeStore

_TABLE = """
CREATE TABLE IF NOT EXISTS histories (
    mark TEXT NOT NULL,
    episode INTEGER NOT NULL,
    is_open INTEGER NOT NULL,
    PRIMARY KEY (mark, episode)
) WITHOUT ROWID
"""
_INDEX = "CREATE INDEX IF NOT EXISTS open_histories ON histories (episode) WHERE is_open"


class Link(NamedTuple):
    """An episode that a history passed through.

    Attributes:
        is_open: Whether the episode may go on from there.
        is_ambiguous: Whether other episodes may too, so that the history could be any of theirs.
    """

    episode: int
    is_open: bool
    is_ambiguous: bool = False


class HistoryIndex:
    """A store's table of marks. A mark is a text that stands for one point of one history.

    The table is in the file, so any process can continue a conversation, and none has to remember
    it. Use it within `EpisodeStore.transact`.
    """

    def __init__(self, store: EpisodeStore) -> None:
        self._store = store
        store.query(_TABLE)
        store.query(_INDEX)

    def find(self, marks: Iterable[str]) -> Link | None:
        """The episode of the first mark that has any. Of several, an open and then a later wins."""
        select = (
            "SELECT episode, is_open FROM histories WHERE mark = ? "
            "ORDER BY is_open DESC, episode DESC LIMIT 2"
        )
        for mark in marks:
            if rows := [*self._store.query(select, [mark])]:
                (episode, is_open), *others = rows
                return Link(episode, bool(is_open), any(also_open for _, also_open in others))
        return None

    def open(self, episode: int, marks: Iterable[str]) -> None:
        """Let a history that has one of `marks` continue the episode."""
        for mark in marks:
            self._store.query("INSERT OR REPLACE INTO histories VALUES (?, ?, 1)", [mark, episode])

    def close(self, episode: int) -> None:
        """Let none of the episode's marks so far continue it."""
        update = "UPDATE histories SET is_open = 0 WHERE episode = ? AND is_open"
        self._store.query(update, [episode])

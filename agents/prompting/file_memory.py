"""A memory that lasts across episodes, in a SQLite file."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from envhub.agents.prompting.memory import FullHistory, Memory, Moment
from envhub.agents.prompting.recall import Recall
from envhub.agents.records.episodes import Episode, moves_among
from envhub.agents.runtime.session import Session
from envhub.agents.sampling.sampler import Request
from envhub.errors import DataError
from envhub.io.sqlite import DatabaseFormat, prepare_to_write, when_free
from envhub.tools.builtin.fulltext import TOKENIZER, any_word_of, storable
from envhub.validation import PositiveInt, check_template, validated

FORMAT_VERSION = 1
_MAX_CHARS = 1_000
_TABLES = f"""
CREATE TABLE IF NOT EXISTS episodes (
    id INTEGER PRIMARY KEY,
    env TEXT NOT NULL,
    task TEXT NOT NULL,
    instruction TEXT NOT NULL,
    actions TEXT NOT NULL,
    score REAL NOT NULL,
    UNIQUE (env, task, instruction)
);
CREATE VIRTUAL TABLE IF NOT EXISTS words
    USING fts5 (instruction, content=episodes, content_rowid=id, {TOKENIZER});
CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON episodes BEGIN
    INSERT INTO words (rowid, instruction) VALUES (new.id, new.instruction);
END;
"""
_FORMAT = DatabaseFormat("an agent's memory", b"EnvM", FORMAT_VERSION, _TABLES)
_ADD = """
INSERT INTO episodes VALUES (NULL, ?, ?, ?, ?, ?) ON CONFLICT (env, task, instruction)
DO UPDATE SET actions = excluded.actions, score = excluded.score WHERE excluded.score >= score
"""
_FIND = """
SELECT e.instruction, actions, score FROM words JOIN episodes AS e ON e.id = words.rowid
WHERE words MATCH :query AND env = :env AND (:same_task OR task != :task)
ORDER BY rank, score DESC, e.id DESC LIMIT :count
"""


@dataclass(frozen=True)
@validated
class FileMemory(Memory):
    """The memory that shows the best episodes of similar earlier tasks, which it keeps in a file.

    Attributes:
        path: The SQLite file. It is created if it does not exist.
        episodes: How many episodes to show. They are looked up once, as an episode starts.
        same_task: Also show the task's own earlier episode, which may give its answer away.
        splits: Only episodes of these splits are kept, so that held-out tasks stay unseen.
        within: The memory for the current episode. By default, `FullHistory`.
        note: The template for each episode, with `{instruction}`, `{actions}` and `{score}`.
    """

    path: str
    episodes: PositiveInt = 2
    same_task: bool = False
    splits: list[str] = field(default_factory=lambda: ["train"])
    within: Memory | None = None
    note: str = "An earlier task: {instruction}\nYou played: {actions}\nIt scored {score} of 1."

    def __post_init__(self) -> None:
        check_template("note", self.note, ("instruction", "actions", "score"))

    async def recall(self, moment: Moment) -> Recall:
        notes = moment.session.notes
        if id(self) not in notes:
            notes[id(self)] = self._look_up(moment.session)

        def with_past(recall: Recall) -> Recall:
            return recall._replace(note="\n\n".join(filter(None, [notes[id(self)], recall.note])))

        def write(seed: int, recall: Recall) -> Request:
            return moment.write(seed, with_past(recall))

        return with_past(await (self.within or FullHistory()).recall(replace(moment, write=write)))

    def remember(self, session: Session, episode: Episode) -> None:
        actions = "; ".join(turn.action for turn in moves_among(episode.turns) if turn.valid)
        if session.split in self.splits and actions:
            texts = (episode.task.env, episode.task.id, episode.instruction, actions)
            row = (*map(storable, texts), episode.score)
            _transact(self.path, lambda db: db.execute(_ADD, row), writes=True)
        if self.within:
            self.within.remember(session, episode)

    def _look_up(self, session: Session) -> str:
        values = {
            "query": any_word_of(session.info["instruction"]),
            "env": storable(session.task.env),
            "task": storable(session.task.id),
            "same_task": self.same_task,
            "count": self.episodes,
        }
        rows = _transact(self.path, lambda db: db.execute(_FIND, values))
        return "\n\n".join(
            self.note.format(instruction=_cut(text), actions=_cut(actions), score=f"{score:.2g}")
            for text, actions, score in rows
        )


def read_memory(path: str | Path) -> list[Any]:
    """The rows of a memory's file, for `write_memory`."""
    return _transact(path, lambda db: db.execute("SELECT * FROM episodes ORDER BY id"))


def write_memory(path: str | Path, rows: Sequence[Sequence[object]]) -> None:
    """Make a memory's file hold these rows and no others."""

    def write(db: sqlite3.Connection) -> sqlite3.Cursor:
        db.execute("DELETE FROM episodes")
        db.execute("INSERT INTO words (words) VALUES ('delete-all')")
        return db.executemany("INSERT INTO episodes VALUES (?, ?, ?, ?, ?, ?)", rows)

    _transact(path, write, writes=True)


def _transact(
    name: str | Path, work: Callable[[sqlite3.Connection], sqlite3.Cursor], writes: bool = False
) -> list[Any]:
    """Do `work` in one transaction, and return the rows that it selects."""
    path = Path(name).expanduser()

    def attempt() -> list[Any]:
        with closing(_FORMAT.connect(path, create=True)) as db, db:
            if writes:
                prepare_to_write(db, path)
            return work(db).fetchall()

    try:
        return when_free(path, attempt)
    except (sqlite3.Error, OSError) as error:
        raise DataError(f"can't use {path} as a memory: {error}") from error


def _cut(text: str) -> str:
    return text if len(text) <= _MAX_CHARS else f"{text[:_MAX_CHARS]}..."

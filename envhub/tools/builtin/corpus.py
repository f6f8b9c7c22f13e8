"""Search and reading over local documents."""

import hashlib
import json
import math
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Self

from envhub.errors import DataError, EnvHubError, Fault
from envhub.io.cache import cache_entry, locked
from envhub.io.files import staged, stamp_of
from envhub.io.tables import SUFFIXES, Row, read_rows
from envhub.tools.builtin.fulltext import TOKENIZER, any_word_of, storable

Documents = Iterable[tuple[str, str]]
"""Pairs of a title and a text."""

_TEXT_SUFFIXES = (".txt", ".md", ".rst")
_TEXT_COLUMNS = ("text", "contents", "content", "body", "passage")
_HITS = 3
_PAGE_CHARS = 2_000
_MAX_FILE_BYTES = 1 << 26
_SCHEMA = f"""
CREATE TABLE documents (id INTEGER PRIMARY KEY, key TEXT, title TEXT, text TEXT, digest UNIQUE);
CREATE INDEX by_key ON documents (key);
CREATE VIRTUAL TABLE words
    USING fts5 (title, text, content=documents, content_rowid=id, {TOKENIZER});
"""
_SEARCH = """
SELECT title, snippet(words, 1, '', '', '...', 32) FROM words
WHERE words MATCH ? AND rank MATCH 'bm25(5, 1)' ORDER BY rank LIMIT ?
"""


class Corpus:
    """Documents with a full-text index. Its methods `search` and `read` are tools.

    Args:
        documents: Pairs of a title and a text; or a file or folder, whose index is then kept in the
            cache. A text file is one document, and a table has one in each row.
    """

    def __init__(self, documents: Documents | str | os.PathLike[str]) -> None:
        if isinstance(documents, str | os.PathLike):
            root = Path(documents).expanduser().absolute()
            files = _list_files(root)
            self._open(_indexed(files, f"documents in {root}", partial(_read_all, root, files)))
        else:
            self._open([*documents])

    @classmethod
    def from_files(cls, files: Iterable[Path], kind: str, read: Callable[[], Documents]) -> Self:
        """The corpus that `read` finds in `files`. Its index is cached until they change."""
        corpus = cls.__new__(cls)
        corpus._open(_indexed(files, kind, read))
        return corpus

    def search(self, query: str) -> str:
        """Find documents. Gives each one's title and a passage.

        Args:
            query: Words to look for.
        """
        hits = self._query(_SEARCH, any_word_of(query), _HITS)
        lines = (f"{title}: {' '.join(passage.split())}" for title, passage in hits)
        return "\n".join(lines) or "Nothing was found."

    def read(self, title: str, page: int = 1) -> str:
        """Read a document.

        Args:
            title: Its title, as a search gave it.
            page: Which part of a long one.
        """
        parts = self._query("SELECT text FROM documents WHERE key = ? ORDER BY id", _key(title))
        if not parts:
            raise EnvHubError(f"no document has the title {title[:100]!r}: search for it")
        return one_page("\n".join(text for (text,) in parts), page)

    def __getstate__(self) -> Path | Documents:
        return self._source

    def __setstate__(self, source: Path | Documents) -> None:
        self._open(source)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _open(self, source: Path | Documents) -> None:
        self._source = source
        self._lock = threading.Lock()
        address = f"{source.as_uri()}?immutable=1" if isinstance(source, Path) else ":memory:"
        self._db = sqlite3.connect(address, uri=True, check_same_thread=False)
        weakref.finalize(self, self._db.close)
        if not isinstance(source, Path):
            _fill(self._db, source)

    def _query(self, query: str, *values: object) -> list[Any]:
        try:
            with self._lock:
                return self._db.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise Fault(f"the corpus's index is damaged ({error}): clear the cache") from error


def one_page(text: str, page: int) -> str:
    """One page of a long text, counted from 1, with a footer if there are others."""
    pages = max(math.ceil(len(text) / _PAGE_CHARS), 1)
    if not 1 <= page <= pages:
        raise EnvHubError(f"there are pages 1 to {pages}")
    footer = f"\n(page {page} of {pages})" if pages > 1 else ""
    return text[(page - 1) * _PAGE_CHARS : page * _PAGE_CHARS] + footer


def read_text(path: Path) -> str:
    """The text of a UTF-8 or UTF-16 file of limited size. Others raise `UnicodeError`."""
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise DataError(f"{path.name} is over the limit of {_MAX_FILE_BYTES >> 20} MiB")
    data = path.read_bytes()
    return data.decode(json.detect_encoding(data)).replace("\r\n", "\n")


def _key(title: str) -> str:
    return " ".join(storable(title).casefold().split()).strip("\"'")


def _fill(db: sqlite3.Connection, documents: Documents) -> None:
    db.executescript(_SCHEMA)
    rows = (_index_row(title, text) for title, text in documents)
    with db:
        inserted = db.executemany("INSERT OR IGNORE INTO documents VALUES (NULL,?,?,?,?)", rows)
        if not inserted.rowcount:
            raise DataError("the corpus has no documents")
        db.execute("INSERT INTO words (words) VALUES ('rebuild')")


def _index_row(title: str, text: str) -> tuple[str, str, str, bytes]:
    title = " ".join(storable(title).split())
    text = storable(text)
    return _key(title), title, text, hashlib.sha256(repr((title, text)).encode()).digest()[:16]


def _indexed(files: Iterable[Path], kind: str, read: Callable[[], Documents]) -> Path:
    digest = hashlib.sha256(ascii([kind, stamp_of(files)]).encode()).hexdigest()[:20]
    path = cache_entry("corpora", f"index-v1-{digest}.sqlite")
    if not path.exists():
        with locked(path):
            if not path.exists():
                try:
                    with staged(path) as draft, closing(sqlite3.connect(draft)) as db:
                        _fill(db, read())
                except sqlite3.Error as error:
                    raise DataError(f"can't write {path}: {error}") from error
    return path


def _list_files(root: Path) -> list[Path]:
    if root.is_file():
        return [root]
    if not root.exists():
        raise DataError(f"the corpus {root} does not exist")
    found = [
        file
        for file in sorted(root.rglob("*"))
        if file.name.lower().endswith(_TEXT_SUFFIXES + SUFFIXES)
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(root).parts)
    ]
    if not found:
        raise DataError(f"{root} has no file that ends in {', '.join(_TEXT_SUFFIXES + SUFFIXES)}")
    return found


def _read_all(root: Path, files: Iterable[Path]) -> Iterator[tuple[str, str]]:
    for file in files:
        if file.suffix.lower() not in _TEXT_SUFFIXES:
            yield from map(_document, read_rows(file, _TEXT_COLUMNS))
            continue
        name = file.relative_to(root if root.is_dir() else root.parent).with_suffix("")
        try:
            yield name.as_posix(), read_text(file)
        except (UnicodeError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else "save it as UTF-8"
            raise DataError(f"can't read {file}: {cause}") from error


def _document(row: Row) -> tuple[str, str]:
    """A row's title and text. The default title is the first line, as in FlashRAG's corpora."""
    text = row.need(*_TEXT_COLUMNS)
    text = "".join(map(str, text)) if isinstance(text, list) else str(text)
    if (title := row.first("title")) is not None:
        return str(title), text
    head, _, rest = text.strip().partition("\n")
    return (head.strip('"'), rest) if rest else (str(row.first("id", "_id") or head[:60]), head)

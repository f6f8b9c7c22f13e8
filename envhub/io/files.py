"""Files and folders: writing them whole or not at all, claiming them, and telling them apart."""

import hashlib
import itertools
import os
import secrets
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from envhub.errors import ConfigError, DataError


@contextmanager
def staged(path: Path, any_kind: bool = False) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which takes its place if the block succeeds.

    The block may create a file or a folder there. On failure, nothing is left behind and what was
    at `path` stays. Only with `any_kind` does a file replace a folder, or a folder a file.
    """
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.draft")
    old = draft.with_suffix(".old")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        for file in draft.rglob("*") if draft.is_dir() else [draft]:
            _sync(file)
        folders = draft.is_dir() + path.is_dir()
        if path.exists() and folders >= (1 if any_kind else 2):  # one rename can't replace it
            path.replace(old)
        draft.replace(path)
    except OSError as error:
        raise DataError(f"can't write {path}: {error.strerror or error}") from error
    finally:
        if old.exists() and not path.exists():
            old.replace(path)
        _remove(draft)
        _remove(old)


def remove_drafts(path: Path) -> None:
    """Delete what killed writers of `path` left. Call it only while holding a lock on `path`."""
    for draft in path.parent.glob(f".{path.name}.*.draft"):
        _remove(draft)


def recover(path: Path) -> None:
    """Bring back what was at `path`, if a writer was killed just as it had moved that aside."""
    for old in path.parent.glob(f".{path.name}.*.old"):
        if not path.exists():
            with suppress(FileNotFoundError):  # another rank was faster
                old.replace(path)


def tidy(folder: Path, name: str = "*") -> None:
    """Undo all that killed writers of `name`, a pattern, left in `folder`. Hold a lock on it."""
    for left in sorted(folder.glob(f".{name}.{'[0-9a-f]' * 8}.*")):
        path = left.with_name(left.name[1:].rsplit(".", 2)[0])
        if left.suffix == ".old" and not path.exists():
            left.replace(path)
        elif left.suffix in (".old", ".draft"):
            _remove(left)


def free_place_in(folder: Path) -> Path:
    """The first of `1`, `2` and so on that `folder` does not have yet."""
    places = (folder / str(number) for number in itertools.count(1))
    return next(place for place in places if not place.exists())


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` as UTF-8, whole or not at all."""
    with staged(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


@contextmanager
def reading(path: Path | None = None) -> Iterator[None]:
    """A failure to read or unpack becomes a `DataError` that names the file."""
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        name, cause = (getattr(error, fact, None) for fact in ("filename", "strerror"))
        raise DataError(f"can't read {path or name}: {cause or error}") from error


def file_digest(path: Path) -> bytes:
    """The SHA-256 of a file's content."""
    with reading(), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def stamp_of(files: Iterable[Path]) -> str:
    """A digest of the files' sizes, times and places in their common folder, which may move."""
    paths = [file.absolute() for file in files]
    root = os.path.commonpath([path.parent for path in paths]) if paths else ""
    with reading():
        facts = [(str(p.relative_to(root)), (s := p.stat()).st_size, s.st_mtime_ns) for p in paths]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


@contextmanager
def claimed(lock_file: Path, user: str, advice: str) -> Iterator[None]:
    """Make the folder of `lock_file`, and refuse it to any other `user`, such as a run."""
    from filelock import FileLock, Timeout  # slow to import, and environments need none

    folder = lock_file.parent
    lock = FileLock(lock_file)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise ConfigError(f"another {user} is using {folder}: {advice}") from None
    except OSError as error:
        raise DataError(f"can't use the folder {folder}: {error.strerror}") from error
    try:
        yield
    finally:
        lock.release()


def _sync(file: Path) -> None:
    if file.is_file() and not file.is_symlink() and os.access(file, os.W_OK):
        with file.open("rb+") as handle:
            os.fsync(handle.fileno())


def _remove(path: Path) -> None:
    if os.path.isdir(path):  # noqa: PTH112 (unlike Path's, these never raise)
        shutil.rmtree(path, ignore_errors=True)
    elif os.path.lexists(path):
        path.unlink()

"""Files and folders: writing them whole or not at all, claiming them, and telling them apart."""

import gzip
import hashlib
import io
import itertools
import json
import os
import secrets
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from envhub.errors import ConfigError, DataError, EnvHubError

_MAX_SETTINGS_BYTES = 1 << 20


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
        are_folders = draft.is_dir(), path.is_dir()
        if path.exists() and (any(are_folders) if any_kind else all(are_folders)):
            path.replace(old)  # one rename can't replace it
        draft.replace(path)
    except OSError as error:
        raise DataError(f"can't write {path}: {error.strerror or error}") from error
    finally:
        if old.exists() and not path.exists():
            old.replace(path)
        _remove(draft)
        _remove(old)


def recover(path: Path) -> None:
    """Restore `path` if its writer was killed just after moving it aside. This needs no lock."""
    for old in path.parent.glob(f".{path.name}.*.old"):
        if not path.exists():
            with suppress(FileNotFoundError):  # another rank was faster
                old.replace(path)


def clean_up_drafts(folder: Path, name: str = "*") -> None:
    """Delete the drafts that killed writers left in `folder`, and restore what they moved aside.

    `name` is a glob pattern for the paths that they were writing. Hold a lock on those paths.
    """
    for left in sorted(folder.glob(f".{name}.{'[0-9a-f]' * 8}.*")):
        path = left.with_name(left.name[1:].rsplit(".", 2)[0])
        if left.suffix == ".old" and not path.exists():
            left.replace(path)
        elif left.suffix in (".old", ".draft"):
            _remove(left)


def next_numbered_path(folder: Path) -> Path:
    """The first of `folder/1`, `folder/2` and so on that does not exist yet."""
    places = (folder / str(number) for number in itertools.count(1))
    return next(place for place in places if not place.exists())


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` as UTF-8, whole or not at all."""
    with staged(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


@contextmanager
def reading(path: Path | None = None) -> Iterator[None]:
    """Turn a failure to read or unpack into a `DataError` that names the file."""
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        name = path or getattr(error, "filename", None)
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"can't read {name}: {cause}") from error


@contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[TextIO]:
    """Open a UTF-8 or UTF-16 file, with line endings as they are. A `.gz` file is unpacked.

    A failure to read or decode it becomes a `DataError` that names the file.
    """
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with reading(path), opener(path, "rb") as data:
        try:
            yield io.TextIOWrapper(data, json.detect_encoding(data.peek(4)), errors, newline="")
        except UnicodeError as error:
            is_cut = str(error).endswith(("unexpected end of data", "truncated data"))
            problem = "ends in half a character" if is_cut else "is not UTF-8: save it as UTF-8"
            raise DataError(f"{path} {problem}") from error


def read_settings_file(path: Path, name: object, error: type[EnvHubError] = ConfigError) -> bytes:
    """The bytes of a file of up to 1 MiB. A larger one raises `error`, which calls it `name`."""
    with path.open("rb") as file:
        content = file.read(_MAX_SETTINGS_BYTES + 1)
    if len(content) > _MAX_SETTINGS_BYTES:
        raise error(f"{name} is over the limit of 1 MiB")
    return content


def file_digest(path: Path) -> bytes:
    """The SHA-256 of a file's content."""
    with reading(), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def stamp_of(files: Iterable[Path]) -> str:
    """A digest of the files' sizes, times and places in their common folder, which may move."""
    paths = [file.absolute() for file in files]
    root = os.path.commonpath([path.parent for path in paths]) if paths else ""
    with reading():
        stats = [(str(path.relative_to(root)), path.stat()) for path in paths]
    facts = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


@contextmanager
def claimed(lock_file: Path, user: str, advice: str) -> Iterator[None]:
    """Create and lock the folder of `lock_file`. If another `user` has it, raise with `advice`."""
    from filelock import FileLock, Timeout  # slow to import, and environments need none

    folder = lock_file.parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(lock_file).acquire(blocking=False)
    except Timeout:
        raise ConfigError(f"another {user} is using {folder}: {advice}") from None
    except OSError as error:
        raise DataError(f"can't use the folder {folder}: {error.strerror}") from error
    with held:
        yield


def _sync(file: Path) -> None:
    if file.is_file() and not file.is_symlink() and os.access(file, os.W_OK):
        with file.open("rb+") as handle:
            os.fsync(handle.fileno())


def _remove(path: Path) -> None:
    if os.path.isdir(path):  # noqa: PTH112 (unlike Path's, these never raise)
        shutil.rmtree(path, ignore_errors=True)
    elif os.path.lexists(path):
        path.unlink()

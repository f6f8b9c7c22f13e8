"""The folder that holds downloaded data and built indexes."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from envhub.errors import ConfigError, DataError
from envhub.files import remove_drafts


def cache_dir() -> Path:
    """`$ENVHUB_CACHE`, or else the platform's cache folder for this user."""
    chosen = os.environ.get("ENVHUB_CACHE")
    return (
        Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("envhub")
    )


def official_dir(name: str) -> Path:
    """Where `envhub data NAME` puts its files."""
    return cache_dir() / name / "official"


def download_dir(data_dir: str, name: str) -> Path:
    """The folder that `envhub data NAME --data-dir` stands for. It need not exist."""
    return official_dir(name) if data_dir == "official" else Path(data_dir).expanduser().absolute()


def resolve_data_dir(data_dir: str | os.PathLike[str], name: str) -> Path:
    """The existing folder that an environment's `data_dir` argument stands for."""
    if not isinstance(data_dir, str | os.PathLike) or data_dir == "":
        raise ConfigError(f"data_dir must be a folder or 'official', not {data_dir!r}")
    if data_dir == "official":
        if not official_dir(name).is_dir():
            raise DataError(
                f"the official data is not downloaded yet: run `envhub data {name}`, or give the "
                "folder of your own copy as data_dir"
            )
        return official_dir(name)
    folder = Path(data_dir).expanduser().absolute()
    if not folder.is_dir():
        raise DataError(
            f"data_dir {folder} {'is no folder' if folder.exists() else 'does not exist'}"
        )
    return folder


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Be the only process that writes `path`, so that many workers build a cache entry once."""
    from filelock import FileLock  # slow to import, and needed only on a cache miss

    locks = cache_dir() / "locks"  # not beside `path`, whose folder may be the user's own
    lock = FileLock(locks / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:20])
    try:
        locks.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        advice = "set ENVHUB_CACHE to a writable folder"
        raise DataError(f"can't write in {cache_dir()} ({error.strerror}): {advice}") from error
    try:
        remove_drafts(path)
        yield
    finally:
        lock.release()

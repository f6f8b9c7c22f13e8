"""The folder that holds downloaded data and built indexes."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from envhub.errors import ConfigError, DataError
from envhub.io.files import clean_up_drafts

_ADVICE = "set ENVHUB_CACHE to a writable folder"


def cache_dir() -> Path:
    """`$ENVHUB_CACHE`, or else the platform's cache folder for this user."""
    if chosen := os.environ.get("ENVHUB_CACHE"):
        return Path(chosen).expanduser().absolute()
    return platformdirs.user_cache_path("envhub")


def writable_dir(*names: str) -> Path:
    """A folder of the cache for what can be made again, such as locks.

    If the default cache can't be written, the folder is in the user's private temporary folder.
    A cache that the user has named is never replaced.
    """
    folder = cache_dir().joinpath(*names)
    if os.environ.get("ENVHUB_CACHE") or _make_writable(folder):
        return folder
    return _private_temporary_dir().joinpath(*names)


def cache_entry(*names: str) -> Path:
    """Where a built index is, even in a read-only cache, or else where it can be built."""
    path = cache_dir().joinpath(*names)
    return path if os.access(path, os.R_OK) else writable_dir(*names[:-1]) / names[-1]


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
        if not os.access(official_dir(name), os.R_OK):
            raise DataError(
                f"the official data is not downloaded yet: run `envhub data {name}`, or give the "
                "folder of your own copy as data_dir"
            )
        return official_dir(name)
    folder = Path(data_dir).expanduser().absolute()
    if not folder.is_dir():
        problem = "is no folder" if folder.exists() else "does not exist"
        raise DataError(f"data_dir {folder} {problem}")
    return folder


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Lock `path` against other processes, so that many workers build a cache entry once."""
    from filelock import FileLock  # slow to import, and needed only on a cache miss

    if path.is_relative_to(cache_dir()) and not _make_writable(path.parent):
        raise DataError(f"can't write in {path.parent}: {_ADVICE}")
    locks = writable_dir("locks")  # not beside `path`, whose folder may be the user's own
    lock = FileLock(locks / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:20])
    try:
        locks.mkdir(parents=True, exist_ok=True)
        held = lock.acquire()
    except OSError as error:
        raise DataError(f"can't write in {locks.parent} ({error.strerror}): {_ADVICE}") from error
    with held:
        clean_up_drafts(path.parent, path.name)
        yield


def _make_writable(folder: Path) -> bool:
    """Create the folder, and say whether it can be written."""
    if not folder.is_absolute():  # the user has no home, so `~` was not expanded
        return False
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        return os.access(folder, os.W_OK | os.X_OK)
    return False


def _private_temporary_dir() -> Path:
    """The same folder for all of a user's processes, so that they share indexes and leases.

    Anyone can create that name first. So it is used only if it is a real folder that this user
    owns and nobody else can enter.
    """
    problem = f"can't write in {cache_dir()}"
    if not hasattr(os, "geteuid"):
        raise DataError(f"{problem}: {_ADVICE}")
    try:
        folder = Path(tempfile.gettempdir(), f"envhub-{os.geteuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        facts = folder.lstat()
    except OSError as error:
        raise DataError(f"{problem} or a temporary folder ({error.strerror}): {_ADVICE}") from error
    if not stat.S_ISDIR(facts.st_mode) or facts.st_uid != os.geteuid() or facts.st_mode & 0o077:
        raise DataError(f"{problem}, and {folder} is not your private folder: {_ADVICE}")
    return folder

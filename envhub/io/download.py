"""Downloads with progress, resume and checksums."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import httpx
from tqdm import tqdm

from envhub.errors import DataError, EnvHubError, describe
from envhub.io import archives
from envhub.io.cache import locked
from envhub.io.files import file_digest

_ATTEMPTS_WITHOUT_PROGRESS = 3
_PAUSE_SECONDS = 0.5
_TIMEOUT_SECONDS = 30.0


@dataclass(frozen=True)
class RemoteFile:
    """A file whose exact content is known in advance, so that any mirror can be trusted for it."""

    name: str
    size: int
    sha256: str

    flaw = "its SHA-256 checksum is not that of the official file"

    def is_intact(self, path: Path) -> bool:
        return _size(path) == self.size and file_digest(path).hex() == self.sha256


@dataclass(frozen=True)
class RemoteArchive:
    """A zip archive of unknown size and digest. Its own checksums show that it is whole."""

    name: str

    size = None
    flaw = "it is not a whole zip archive"

    def is_intact(self, path: Path) -> bool:
        return archives.is_intact(path)


_Remote = RemoteFile | RemoteArchive


class _MirrorError(EnvHubError):
    """This mirror does not have the right file."""


def download(file: _Remote, mirrors: Sequence[str], folder: Path) -> Path:
    """Fetch `file` into `folder` from the first mirror that has it, and return its path.

    Bytes collect in `<name>.part`, from which a later call resumes. The file gets its own name
    only once its checksum is right.
    """
    path = folder / file.name
    part = folder / f"{file.name}.part"
    with locked(path):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if path.exists():
                if file.is_intact(path):
                    return path
                raise DataError(
                    f"{path} is not the official file ({file.flaw}): "
                    "delete it to download it again, or choose another folder"
                )
            failures = []
            for mirror in mirrors:
                url = f"{mirror.rstrip('/')}/{file.name}"
                try:
                    _fetch_verified(url, part, file)
                except (_MirrorError, httpx.HTTPError, httpx.InvalidURL) as error:
                    failures.append(f"{url}: {describe(error)}")
                else:
                    return part.replace(path)
        except OSError as error:
            raise DataError(f"can't write {part}: {error.strerror}") from error
    kept = ". Run the command again to resume" if _size(part) else ""
    raise DataError(f"can't download {file.name} ({'; '.join(failures)}){kept}")


def _fetch_verified(url: str, part: Path, file: _Remote) -> None:
    resumed = part.exists()
    _fetch_with_retries(url, part, file)
    if file.is_intact(part):
        return
    part.unlink()
    if not resumed:
        raise _MirrorError(file.flaw)
    _fetch_verified(url, part, file)  # the bytes from before may have been the damaged ones


def _fetch_with_retries(url: str, part: Path, file: _Remote) -> None:
    stalls = 0
    furthest = _size(part)
    while file.size is None or _size(part) < file.size:
        try:
            _fetch(url, part, file)
        except (httpx.TransportError, httpx.HTTPStatusError) as error:
            stalls = 0 if _size(part) > furthest else stalls + 1
            furthest = max(furthest, _size(part))
            if stalls == _ATTEMPTS_WITHOUT_PROGRESS:
                if isinstance(error, httpx.HTTPStatusError):
                    raise _MirrorError(f"HTTP {error.response.status_code}") from error
                raise
            time.sleep(_PAUSE_SECONDS * stalls)
        else:
            return


def _fetch(url: str, part: Path, file: _Remote) -> None:
    start = _size(part)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    with httpx.stream(
        "GET", url, headers=headers, follow_redirects=True, timeout=_TIMEOUT_SECONDS
    ) as response:
        if start and response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # nothing is left to fetch
        if response.is_client_error and response.status_code != httpx.codes.TOO_MANY_REQUESTS:
            raise _MirrorError(f"HTTP {response.status_code}")
        response.raise_for_status()
        if response.status_code != httpx.codes.PARTIAL_CONTENT:
            start = 0
        # Checked first, so that an error page sent with status 200 can't replace good bytes.
        length = response.headers.get("Content-Length", "")
        total = start + int(length) if length.isdecimal() else file.size
        if file.size is not None and total != file.size:
            raise _MirrorError(f"it has {total:,} bytes, not {file.size:,}")
        chunks = response.iter_bytes()
        first = next(chunks, b"")
        starts_like_zip = first[:2] in (b"P", b"PK")
        if isinstance(file, RemoteArchive) and not start and not starts_like_zip:
            raise _MirrorError(file.flaw)
        with (
            part.open("ab" if start else "wb") as output,
            tqdm(desc=file.name, total=total, initial=start, unit="B", unit_scale=True) as bar,
        ):
            for chunk in itertools.chain([first], chunks):
                output.write(chunk)
                bar.update(len(chunk))
                if output.tell() > (file.size or archives.MAX_UNPACKED_BYTES):
                    return


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0

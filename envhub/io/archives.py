"""Reading zip archives that came from a network, and so can't be trusted."""

import shutil
import stat
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

from envhub.errors import DataError, describe

MAX_UNPACKED_BYTES = 8 << 30

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError)


def is_intact(path: Path) -> bool:
    """Whether the file is a zip archive whose members all match their checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            _check_members(path, archive)
            return archive.testzip() is None
    except (*_DAMAGE, OSError):
        return False


def extract(path: Path, place: Callable[[list[str]], Path | None]) -> None:
    """Unpack an archive. `place` maps the parts of a member's name to a path, or None to skip."""
    try:
        with zipfile.ZipFile(path) as archive:
            _check_members(path, archive)
            for member in tqdm(archive.infolist(), f"unpacking {path.name}", unit=" files"):
                target = None if member.is_dir() else place(member.filename.split("/"))
                if target:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with archive.open(member) as source, target.open("wb") as output:
                        shutil.copyfileobj(source, output)
    except _DAMAGE as error:
        raise DataError(f"{path} is damaged ({describe(error)}): delete it") from error


def _check_members(path: Path, archive: zipfile.ZipFile) -> None:
    """Refuse members that leave the folder, or are too large. `zipfile` enforces stated sizes."""
    for member in archive.infolist():
        name = member.filename
        escapes = name.startswith("/") or ".." in name.split("/") or "\\" in name or ":" in name
        if escapes or stat.S_ISLNK(member.external_attr >> 16):
            raise DataError(f"{path} is refused: its member {name!r} could lead out of the folder")
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise DataError(f"{path} is refused: it unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB")

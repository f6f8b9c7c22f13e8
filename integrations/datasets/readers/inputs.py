"""Finding the inputs under a path, and telling by their contents how to read them."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from envhub.agents.prompting.play_settings import FILE_NAME
from envhub.errors import DataError
from envhub.integrations.datasets.images import Pictures
from envhub.integrations.datasets.readers.chats import (
    HELD_OUT_OF,
    by_episode,
    layout_of,
    metadata_of,
    read_recording,
)
from envhub.integrations.datasets.readers.episodes import read_own
from envhub.integrations.datasets.readers.gui_logs import (
    read_bundle,
    read_log_folder,
    read_trajectory,
)
from envhub.integrations.datasets.readers.lines import opened
from envhub.integrations.datasets.recordings import ReadContext, Recording
from envhub.integrations.exports.lines import MAX_LINE_BYTES
from envhub.integrations.exports.mobileworld import PHASE_FILE
from envhub.integrations.exports.phases import why_excluded
from envhub.io.jsonstream import read_object
from envhub.io.sqlite import is_database
from envhub.io.tables import CutShort, Row, read_json_rows, read_rows

Reader = Callable[[Path, ReadContext], Iterator[Recording]]

STATS_NAME = "processing_stats.json"

_BY_NAME: dict[str, Reader] = {
    "episodes.sqlite": read_own,
    "traj.json": read_log_folder,
    "trajectory.jsonl": read_trajectory,
}
_LOGS = ("traj.json", "trajectory.jsonl")
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet", ".sqlite", ".db")
_KINDS = "episodes, MobileWorld's logs, a trajectory.jsonl or chats"


class _Unknown(DataError):
    """A whole file of some other kind."""


def find_inputs(
    paths: Iterable[Path], outputs: Collection[Path], reading: ReadContext
) -> dict[Path, Reader]:
    """Each file once, in a fixed order. A search passes over `outputs`, which are resolved."""
    found = dict[Path, tuple[Path, Reader]]()
    for path in paths:
        if not path.exists():
            raise DataError(f"there is no file or folder {path}")
        inside = [*_search(path, outputs, reading)] if path.is_dir() else [(path, _reader(path))]
        if not inside:
            raise DataError(". ".join([f"{path} holds none of {_KINDS}", *[*reading.notes][:3]]))
        for file, reader in inside:
            found.setdefault(file.resolve(), (file, reader))
    return dict(found.values())


def _search(
    root: Path, outputs: Collection[Path], reading: ReadContext
) -> Iterator[tuple[Path, Reader]]:
    def refuse(error: OSError) -> None:
        raise DataError(f"can't read {error.filename}: {error.strerror}") from error

    seen = set[Path]()
    for top, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        is_run = {"episodes.sqlite", "config.yaml"} <= {*names}
        known = ["episodes.sqlite"] if is_run else [name for name in _LOGS if name in names]
        if (real := Path(top).resolve()) in seen:
            folders[:] = []
            names = []
            known = []
        seen.add(real)
        folders[:] = [] if is_run else sorted(filter(_is_wanted, folders))
        for name in known[:1] or sorted(filter(_is_wanted, names)):
            path = Path(top, name)
            is_data = name.lower().removesuffix(".gz").endswith(_SUFFIXES)
            if is_data and path.is_file() and path.resolve() not in outputs:
                try:
                    yield path, _reader(path, is_named=False)
                except _Unknown as error:
                    reading.note(f"Passed over {error}")


def _is_wanted(name: str) -> bool:
    is_stray = name.startswith((".", "__MACOSX")) or "_backup_" in name
    return not is_stray and name != STATS_NAME and not name.endswith(FILE_NAME)


def _reader(path: Path, is_named: bool = True) -> Reader:
    """A validation file is read only if the user named it."""
    if is_database(path):
        return read_own
    with opened(path) as file:
        start = file.read(1)
    if not start and path.name not in _BY_NAME:
        raise _Unknown(f"{path}: it is empty")
    if path.name == "traj.json":
        return _read_log
    if path.name.lower().removesuffix(".gz").endswith(".json") and (reader := _log_reader(path)):
        return reader
    try:
        row = next(_rows(path), None)
    except DataError as error:
        if isinstance(error, CutShort) and path.name in _BY_NAME:
            return _BY_NAME[path.name]
        if "expected a JSON object" in str(error):
            raise _Unknown(str(error)) from None
        raise
    if row is None:
        if path.name in _BY_NAME:
            return _BY_NAME[path.name]
        raise _Unknown(f"{path}: it is empty")
    if "trajectories" in row and "version" in row:
        if path.suffix.lower() == ".parquet":
            raise _Unknown(f"{path}: episodes are read from a store or JSONL, not from Parquet")
        return read_own
    if layout_of(row):
        if metadata_of(row).get(HELD_OUT_OF) and not is_named:
            raise _Unknown(f"{path}: it is held out. To read it, name it as an input")
        return _read_chats
    if path.name in _BY_NAME or ("action" in row and "step_index" in row):
        return read_trajectory
    raise _Unknown(f"{path}: it has {', '.join(map(repr, row)):.80}, and is none of {_KINDS}")


def _log_reader(path: Path) -> Reader | None:
    """By the first members alone, so that a large bundle is never in memory."""
    try:
        for name, value in read_object(path):
            if name not in ("_meta", "token_usage"):
                is_log = isinstance(value, dict) and "traj" in value
                return (read_log_folder if name == "0" else read_bundle) if is_log else None
    except DataError as error:
        if "expected a JSON object" not in str(error):
            raise
    return None


def _rows(path: Path) -> Iterator[Row]:
    is_table = path.suffix.lower() in (".parquet", ".csv", ".tsv")
    return read_rows(path) if is_table else read_json_rows(path, MAX_LINE_BYTES)


def _read_log(path: Path, reading: ReadContext) -> Iterator[Recording]:
    """A MobileWorld log. One that we exported may be of a held-out episode."""
    excluded = ""
    if (marker := path.with_name(PHASE_FILE)).is_file():
        with opened(marker) as file:
            excluded = why_excluded(file.read(64).decode(errors="replace").strip(), reading.phase)
    for recording in read_log_folder(path, reading):
        if excluded:
            steps = [replace(step, sample=None, problem=excluded) for step in recording.steps]
            recording = replace(recording, steps=steps)
        yield recording


def _read_chats(path: Path, reading: ReadContext) -> Iterator[Recording]:
    for rows in by_episode(reading.until_cut(_rows(path))):
        yield read_recording(rows, Pictures(path.parent, reading.pictures), reading)

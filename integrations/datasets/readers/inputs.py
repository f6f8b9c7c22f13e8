"""Finding the inputs under a path, and telling by their contents how to read them."""

import itertools
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from envhub.agents.prompting.play_settings import FILE_NAME
from envhub.errors import DataError
from envhub.integrations.datasets.images import ImageLoader
from envhub.integrations.datasets.readers import chats, gui_logs
from envhub.integrations.datasets.readers.dialects.columns import CHAT_KEYS, PROMPT_KEYS
from envhub.integrations.datasets.readers.dialects.rows import metadata_of
from envhub.integrations.datasets.readers.dialects.values import UnusableRow
from envhub.integrations.datasets.readers.episodes import read_stored_episodes
from envhub.integrations.datasets.recordings import ReadContext, RecordedStep, Recording
from envhub.integrations.exports.lines import MAX_LINE_BYTES
from envhub.integrations.exports.mobileworld import PHASE_FILE
from envhub.integrations.exports.phases import why_excluded
from envhub.io.files import open_text, reading
from envhub.io.jsonstream import read_object
from envhub.io.sqlite import is_database
from envhub.io.tables import CutShort, Row, read_json_rows, read_rows

Reader = Callable[[Path, ReadContext], Iterator[Recording]]

STATS_NAME = "processing_stats.json"

_BY_NAME: dict[str, Reader] = {
    "episodes.sqlite": read_stored_episodes,
    "trajectory.jsonl": gui_logs.read_trajectory,
}
_LOGS = ("traj.json", "trajectory.jsonl")
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet", ".sqlite", ".db")
_KINDS = "episodes, MobileWorld's logs, a trajectory.jsonl, chats or preference pairs"


class _NotAnInput(DataError):
    """A file that is intact, but of a kind that is not an input."""


def find_inputs(
    paths: Iterable[Path], outputs: Collection[Path], context: ReadContext
) -> dict[Path, Reader]:
    """Each input file with its reader, in a fixed order. `outputs` are resolved paths to skip."""
    found = dict[Path, tuple[Path, Reader]]()
    for path in paths:
        if not path.exists():
            raise DataError(f"there is no file or folder {path}")
        inside = [*_search(path, outputs, context)] if path.is_dir() else [(path, _reader(path))]
        if not inside:
            raise DataError(". ".join([f"{path} holds none of {_KINDS}", *list(context.notes)[:3]]))
        for file, reader in inside:
            found.setdefault(file.resolve(), (file, reader))
    return dict(found.values())


def _search(
    root: Path, outputs: Collection[Path], context: ReadContext
) -> Iterator[tuple[Path, Reader]]:
    def refuse(error: OSError) -> None:
        raise DataError(f"can't read {error.filename}: {error.strerror}") from error

    seen = set[Path]()
    for top, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        real = Path(top).resolve()
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        is_run = {"episodes.sqlite", "config.yaml"} <= {*names}
        known = ["episodes.sqlite"] if is_run else [name for name in _LOGS if name in names]
        folders[:] = [] if is_run else sorted(filter(_is_wanted, folders))
        for name in known[:1] or sorted(filter(_is_wanted, names)):
            path = Path(top, name)
            is_data = name.lower().removesuffix(".gz").endswith(_SUFFIXES)
            if is_data and path.is_file() and path.resolve() not in outputs:
                try:
                    yield path, _reader(path, is_named=False)
                except _NotAnInput as error:
                    context.note(f"Skipped {error}")


def _is_wanted(name: str) -> bool:
    is_stray = name.startswith((".", "__MACOSX")) or "_backup_" in name
    return not is_stray and name != STATS_NAME and not name.endswith(FILE_NAME)


def _reader(path: Path, is_named: bool = True) -> Reader:
    """The reader for a file's contents. A validation file is read only if the user named it."""
    if is_database(path):
        return read_stored_episodes
    if path.name == "traj.json":
        return _read_log
    with reading(path):
        is_empty = path.stat().st_size == 0
    is_json = path.name.lower().removesuffix(".gz").endswith(".json")
    if is_json and not is_empty and (reader := _log_reader(path)):
        return reader
    try:
        row = None if is_empty else next(_rows(path), None)
    except DataError as error:
        if "expected a JSON object" in str(error):
            raise _NotAnInput(str(error)) from None
        if not (isinstance(error, CutShort) and path.name in _BY_NAME):
            raise
        row = None
    if row is None:
        if path.name in _BY_NAME:
            return _BY_NAME[path.name]
        raise _NotAnInput(f"{path}: it is empty")
    if "trajectories" in row and "version" in row:
        if path.suffix.lower() == ".parquet":
            raise _NotAnInput(f"{path}: episodes are read from a store or JSONL, not from Parquet")
        return read_stored_episodes
    if chats.layout_of(row):
        if metadata_of(row).get(chats.HELD_OUT_OF) and not is_named:
            raise _NotAnInput(f"{path}: it is held out. To read it, name it as an input")
        return _read_chats
    if path.name in _BY_NAME or ("action" in row and "step_index" in row):
        return gui_logs.read_trajectory
    raise _NotAnInput(f"{path}: it has {', '.join(map(repr, row)):.80}, and is none of {_KINDS}")


def _log_reader(path: Path) -> Reader | None:
    """The reader for a JSON log, chosen by its first members, so as not to load a large bundle."""
    try:
        for name, value in read_object(path):
            if name in ("_meta", "token_usage"):
                continue
            if not (isinstance(value, dict) and "traj" in value):
                return None
            return gui_logs.read_log_folder if name == "0" else gui_logs.read_bundle
    except DataError as error:
        if "expected a JSON object" not in str(error):
            raise
    return None


def _rows(path: Path) -> Iterator[Row]:
    if path.suffix.lower() in (".csv", ".tsv"):
        return map(_with_plain_headings, read_rows(path, (*CHAT_KEYS, *PROMPT_KEYS, "chosen")))
    is_parquet = path.suffix.lower() == ".parquet"
    return read_rows(path) if is_parquet else read_json_rows(path, MAX_LINE_BYTES)


def _with_plain_headings(row: Row) -> Row:
    """A spreadsheet's row, in which a heading such as `KTO tag` is `kto_tag`."""
    return Row({re.sub(r"[\s-]+", "_", name): cell for name, cell in row.items()}, row.where)


def _read_log(path: Path, context: ReadContext) -> Iterator[Recording]:
    """A MobileWorld log folder, whose steps are skipped if it was exported as held out."""
    excluded = ""
    marker = path.with_name(PHASE_FILE)
    if marker.is_file():
        with open_text(marker, errors="replace") as file:
            excluded = why_excluded(file.read(64).strip(), context.phase)
    for recording in gui_logs.read_log_folder(path, context):
        if excluded:
            steps = [replace(step, sample=None, problem=excluded) for step in recording.steps]
            recording = replace(recording, steps=steps)
        yield recording


def _read_chats(path: Path, context: ReadContext) -> Iterator[Recording]:
    for rows in chats.by_episode(context.until_cut(_rows(path))):
        first = next(rows)
        loader = ImageLoader(path.parent, context.load_images)
        try:
            yield from chats.read_recordings(itertools.chain([first], rows), loader, context)
        except UnusableRow as reason:
            context.note(f"Skipped {first.where}: {reason}")
            steps = [RecordedStep(index=1, problem=str(reason))]
            yield Recording(source=first.where, task="", steps=steps)

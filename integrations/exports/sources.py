"""Reading episodes from any place that holds them."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from envhub.agents import Episode
from envhub.agents.storage.store import EpisodeStore, StoreEntry
from envhub.errors import DataError, describe
from envhub.integrations.exports.flat import from_line
from envhub.integrations.exports.lines import MAX_LINE_BYTES
from envhub.integrations.exports.phases import StoredEpisode
from envhub.integrations.exports.strands_sessions import read_sessions
from envhub.io.sqlite import is_database
from envhub.io.tables import read_json_rows

Location = str | os.PathLike[str]


def read_episodes(source: Location) -> Iterator[Episode]:
    """The episodes of a store, a run's folder, an EnvHub JSONL file or Strands sessions.

    Each also has its `phase` and `iteration`, by which `export` leaves out the held-out ones.
    """
    return (StoredEpisode.of(entry) for entry in read_entries(source))


def read_entries(
    source: Location, phase: str | None = None, iteration: int | None = None
) -> Iterator[StoreEntry]:
    """The episodes of a source with their ids, optionally of one phase or iteration only."""
    path = locate(source)
    if is_database(path):
        with EpisodeStore(path) as store:
            yield from store.entries(phase=phase, iteration=iteration)
        return
    for entry in numbered(read_sessions(path)) if path.is_dir() else _read_jsonl(path):
        if phase in (None, entry.phase) and iteration in (None, entry.iteration):
            yield entry


def _read_jsonl(path: Path) -> Iterator[StoreEntry]:
    for number, row in enumerate(read_json_rows(path, MAX_LINE_BYTES), 1):
        try:
            entry = from_line(row, number)
        except (DataError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise row.error(f"can't read the episode: {describe(error)}") from error
        yield entry


def locate(source: Location) -> Path:
    """The path to read for a source. For a run's folder, that is its episode store."""
    path = Path(source).expanduser()
    if not path.exists():
        raise DataError(f"there is no file or folder {path}")
    store = path / "episodes.sqlite"
    return store if store.is_file() else path


def numbered(episodes: Iterable[Episode | StoreEntry]) -> Iterator[StoreEntry]:
    """Episodes as store entries. An episode without a phase counts as `recorded`."""
    for number, item in enumerate(episodes, 1):
        if isinstance(item, StoredEpisode):
            yield StoreEntry(number, item.phase, item.iteration, item)
        else:
            yield item if isinstance(item, StoreEntry) else StoreEntry(number, "recorded", 0, item)

"""Writing episodes to one file, in any of the formats."""

import glob
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from envhub.agents.records.codec import Json
from envhub.agents.records.episodes import CUT_SHORT, Episode
from envhub.agents.records.views import NO_TOKENS
from envhub.agents.storage.store import StoreEntry
from envhub.errors import ConfigError, DataError, check_choice, check_count, describe
from envhub.integrations.exports.chats import (
    Taught,
    has_history,
    maskable,
    openai_rows,
    sharegpt_rows,
)
from envhub.integrations.exports.flat import check_readable, flatten, to_line
from envhub.integrations.exports.lines import create, encode_line
from envhub.integrations.exports.mobileworld import write_mobileworld
from envhub.integrations.exports.parquet import write_parquet
from envhub.integrations.exports.phases import HELD_OUT, OF_A_RUN, why_excluded
from envhub.integrations.exports.sources import Location, numbered
from envhub.integrations.exports.verl import verl_rows, write_verl
from envhub.io.files import staged, tidy
from envhub.io.sqlite import is_database

FORMATS = ("jsonl", "openai", "sharegpt", "parquet", "verl", "mobileworld")


_BY_SUFFIX = {".jsonl": "jsonl", ".parquet": "parquet", ".npz": "verl"}
_ARCHIVES = ("jsonl", "parquet", "mobileworld")  # the others are for training on
_CHATS = ("openai", "sharegpt")
_LINES = ("jsonl", *_CHATS)
_NOT_LINES = (".parquet", ".csv", ".tsv")  # readers go by these endings
_TOKENLESS = "without tokens"
_MASK_HISTORY = (
    "Each row teaches its last reply, and marks the others as history. LLaMA-Factory does not read "
    "the marks: set mask_history: true there"
)

_T = TypeVar("_T")


@dataclass(kw_only=True)
class ExportStats:
    """How many episodes were written, in how many rows, and how many left out for each reason.

    Attributes:
        notes: What a trainer must know of the file.
    """

    episodes: int = 0
    rows: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)


def export(
    episodes: Iterable[Episode | StoreEntry],
    path: Location,
    format: str | None = None,
    *,
    by: str = "episode",
    compact: bool = False,
    min_score: float | None = None,
    pad_id: int = 0,
    phase: str | None = None,
) -> ExportStats:
    """Write one file, or for MobileWorld a new folder, whole or not at all.

    It is an error if no episode is left to write.

    Args:
        format: One of `FORMATS`. By default, `.jsonl`, `.parquet` and `.npz` decide.
        by: For verl, whether a row is an `episode` or a `step`.
        compact: Leave out episodes that faulted, or were cut short by a limit.
        min_score: Leave out episodes with a lower score, or with no score.
        pad_id: For verl, the token to pad with.
        phase: Write only this phase, or with `all` every one. By default, held-out episodes are
            left out.
    """
    path = Path(path).expanduser()
    stats = ExportStats()
    suffix = ".jsonl" if path.name.lower().endswith(".jsonl.gz") else path.suffix.lower()
    if not (format := format or _BY_SUFFIX.get(suffix)):
        raise ConfigError(f"give a format, or end the file's name in {', '.join(_BY_SUFFIX)}")
    check_choice("format", format, FORMATS)
    check_choice("by", by, ("episode", "step"))
    check_count("pad_id", pad_id, 0, 2**31 - 1)
    if format != "verl" and (by != "episode" or pad_id):
        raise ConfigError("by and pad_id are settings of the verl format")
    if format == "mobileworld" and path.exists():
        raise ConfigError(f"{path} exists: name a new folder for the logs")
    if path.is_dir() or is_database(path):
        raise ConfigError(f"{path} is a folder or an episode store: write to another file")
    if format in _LINES and path.suffix.lower() in _NOT_LINES:
        raise ConfigError(f"the {format} format is JSONL: end the name {path.name!r} in .jsonl")
    entries = _selected(numbered(episodes), format, phase, compact, min_score, stats)
    tidy(path.parent, glob.escape(path.name))
    with staged(path) as draft:
        if format == "parquet":
            write_parquet(_counted(map(flatten, entries), stats), draft)
        elif format == "mobileworld":
            write_mobileworld(_counted(entries, stats), draft)
        elif format == "verl":
            rows = (row for entry in entries for row in verl_rows(entry, by == "step"))
            write_verl(_counted(rows, stats), draft, pad_id)
        else:
            with create(draft, path) as file:
                file.writelines(_counted(_lines(entries, format, path.parent, stats), stats))
    return stats


def _selected(
    entries: Iterable[StoreEntry],
    format: str,
    phase: str | None,
    compact: bool,
    min_score: float | None,
    stats: ExportStats,
) -> Iterator[StoreEntry]:
    """Those to write. An archive keeps an evaluation's episodes, and says that they are such."""
    held_out = OF_A_RUN if format in _ARCHIVES else HELD_OUT
    for entry in entries:
        if min_score is not None and format not in _ARCHIVES:
            entry = entry._replace(episode=_best_seats(entry.episode, min_score))
        reason = why_excluded(entry.phase, phase, held_out)
        if reason := reason or _why_left_out(entry.episode, format, compact, min_score):
            stats.skipped[reason] += 1
        else:
            stats.episodes += 1
            yield entry


def _counted(rows: Iterable[_T], stats: ExportStats) -> Iterator[_T]:
    for row in rows:
        stats.rows += 1
        yield row
    if not stats.rows:
        reasons = ", ".join(f"{count} {why}" for why, count in stats.skipped.items())
        advice = f". {NO_TOKENS}" * (_TOKENLESS in stats.skipped)
        raise DataError(f"no episode is left to export ({reasons or 'there are none'}){advice}")


def _lines(
    entries: Iterable[StoreEntry], format: str, folder: Path, stats: ExportStats
) -> Iterator[bytes]:
    if format == "jsonl":
        yield from map(_own_line, entries)
        return
    taught = Taught()
    rows_of = openai_rows if format == "openai" else sharegpt_rows
    rows: Iterator[Json] = (row for entry in entries for row in rows_of(entry.episode, taught))
    for row in rows if format == "openai" else maskable(rows, folder):
        if format == "sharegpt" and has_history(row):
            stats.notes = [_MASK_HISTORY]
        source = f"an episode of the task {row['metadata']['task']!r:.80}"
        yield encode_line(row, source, "use `envhub dataset build --image-format path`")


def _own_line(entry: StoreEntry) -> bytes:
    try:
        check_readable(entry)
    except (DataError, ValueError, TypeError) as error:
        raise DataError(f"episode {entry.id} could not be read back: {describe(error)}") from error
    return encode_line(to_line(entry), f"episode {entry.id}", "keep it in its store")


def _best_seats(episode: Episode, min_score: float) -> Episode:
    """In a game, each seat is judged by its own score."""
    if episode.score is None or all(t.score is None for t in episode.own):
        return episode
    kept = tuple(t for t in episode.own if (t.score or 0.0) >= min_score)
    score = min((t.score or 0.0 for t in kept), default=0.0)
    return replace(episode, trajectories=kept or episode.trajectories, score=score)


def _why_left_out(episode: Episode, format: str, compact: bool, min_score: float | None) -> str:
    trains = format not in _ARCHIVES
    score = episode.score
    reasons = {
        "faulted": episode.faulted and (trains or compact),
        "failed": episode.failed and format in _CHATS,
        "without turns": trains and not episode.own_turns,
        "corrected by the expert, which needs `envhub dataset build`": format in _CHATS
        and any(turn.is_corrected for turn in episode.turns),
        _TOKENLESS: format == "verl" and not any(turn.tokens for turn in episode.turns),
        "with pictures, which the layout lacks": format == "verl"
        and any(turn.tokens and turn.tokens.images for turn in episode.turns),
        "without a reward": score is None and (format == "verl" or min_score is not None),
        "cut short": compact and not episode.endings.isdisjoint(CUT_SHORT),
        "below the minimum score": min_score is not None and (score or 0.0) < min_score,
    }
    return next((reason for reason, holds in reasons.items() if holds), "")

"""Writing episodes to one file, in any of the formats."""

import glob
import gzip
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from annotated_types import Interval

from envhub.agents.records.codec import Json
from envhub.agents.records.episodes import TRUNCATION_REASONS, Episode
from envhub.agents.records.views import NO_TOKENS
from envhub.agents.storage.store import StoreEntry
from envhub.errors import ConfigError, DataError, describe
from envhub.integrations.exports import chats
from envhub.integrations.exports.flat import check_readable, flatten, to_line
from envhub.integrations.exports.lines import encode_line
from envhub.integrations.exports.mobileworld import write_mobileworld
from envhub.integrations.exports.parquet import write_parquet
from envhub.integrations.exports.phases import HELD_OUT, RUN_HELD_OUT, why_excluded
from envhub.integrations.exports.sources import Location, numbered
from envhub.integrations.exports.trl.rows import Tally, TrlFormat
from envhub.integrations.exports.turns import SeenTargets
from envhub.integrations.exports.verl import verl_rows, write_verl
from envhub.io.files import clean_up_drafts, staged
from envhub.io.sqlite import is_database
from envhub.validation import NonNegativeFloat, PositiveInt, check, validated

FORMATS = ("jsonl", "openai", "sharegpt", "trl", "parquet", "verl", "mobileworld")
"""The formats that `export` can write."""

_BY_SUFFIX = {".jsonl": "jsonl", ".parquet": "parquet", ".npz": "verl"}
_ARCHIVES = ("jsonl", "parquet", "mobileworld")  # the others are for training on
_CHATS = ("openai", "sharegpt", "trl")
_NOT_LINES = (".parquet", ".csv", ".tsv")  # readers go by these endings
_TOKENLESS = "without tokens"
_MASK_HISTORY = (
    "Each row trains on its last reply, and marks the rest as history. LLaMA-Factory does not read "
    "the marks: set mask_history: true there"
)
_UNPAIRED = "in no pair, which takes two scores and two replies to one prompt"

_T = TypeVar("_T")


@dataclass(kw_only=True)
class ExportStats:
    """The counts of an export.

    Attributes:
        episodes: How many episodes were written.
        rows: How many rows they became.
        skipped: How many episodes were left out, for each reason.
        notes: What to know before training on the file.
    """

    episodes: int = 0
    rows: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)


@validated
def export(
    episodes: Iterable[Episode | StoreEntry],
    path: Location,
    format: str | None = None,
    *,
    by: Literal["episode", "step"] = "episode",
    compact: bool = False,
    min_score: float | None = None,
    pad_id: Annotated[int, Interval(ge=0, lt=2**31)] = 0,
    phase: str | None = None,
    pairs: bool = False,
    min_gap: NonNegativeFloat = 0.0,
    pairs_per_task: PositiveInt | None = None,
    images: bool = False,
    model: Location | None = None,
) -> ExportStats:
    """Write episodes to a file, or for MobileWorld to a new folder, whole or not at all.

    It is an error if no episode is left to write.

    Args:
        episodes: The episodes to write, as from `read_episodes`.
        path: The output. A JSONL file whose name ends in `.gz` is compressed.
        format: One of `FORMATS`. By default, `.jsonl`, `.parquet` and `.npz` decide.
        by: For verl, whether a row is an `episode` or a `step`.
        compact: Leave out episodes that faulted, or were cut short by a limit.
        min_score: Leave out episodes with a lower score, or with no score.
        pad_id: For verl, the token to pad with.
        phase: Write only this phase, or with `all` every one. By default, held-out episodes are
            left out.
        pairs: For TRL, write preference pairs for DPO instead of replies for SFT.
        min_gap: The smallest difference between the scores of a pair.
        pairs_per_task: The most pairs of one task.
        images: For TRL, write the episodes that have images instead of those that have none.
        model: For TRL, a folder or an id on the Hub. The messages are fitted to its chat template.
    """
    path = Path(path).expanduser()
    stats = ExportStats()
    suffix = ".jsonl" if path.name.lower().endswith(".jsonl.gz") else path.suffix.lower()
    format = format or _BY_SUFFIX.get(suffix)
    if not format:
        raise ConfigError(f"give a format, or end the file's name in {', '.join(_BY_SUFFIX)}")
    check("format", format, Literal[FORMATS])
    if format != "verl" and (by != "episode" or pad_id):
        raise ConfigError("by and pad_id are settings of the verl format")
    trl = TrlFormat(
        pairs=pairs,
        min_gap=min_gap,
        pairs_per_task=pairs_per_task,
        images=images,
        model=None if model is None else os.fspath(model),
    )
    if format != "trl" and trl != TrlFormat():
        raise ConfigError("pairs, images and model are settings of the trl format")
    if pairs and min_score is not None:
        raise ConfigError("min_score would leave out the worse episodes of pairs: use min_gap")
    if format == "mobileworld" and path.exists():
        raise ConfigError(f"{path} exists: name a new folder for the logs")
    if path.is_dir() or is_database(path):
        raise ConfigError(f"{path} is a folder or an episode store: write to another file")
    if format in ("jsonl", *_CHATS) and path.suffix.lower() in _NOT_LINES:
        raise ConfigError(f"the {format} format is JSONL: end the name {path.name!r} in .jsonl")
    entries = _selected(numbered(episodes), format, phase, compact, min_score, trl, stats)
    clean_up_drafts(path.parent, glob.escape(path.name))
    with staged(path) as draft:
        if format == "parquet":
            write_parquet(_counted(map(flatten, entries), stats), draft)
        elif format == "mobileworld":
            write_mobileworld(_counted(entries, stats), draft)
        elif format == "verl":
            rows = (row for entry in entries for row in verl_rows(entry, by == "step"))
            write_verl(_counted(rows, stats), draft, pad_id)
        else:
            is_zipped = path.suffix.lower() == ".gz"
            with gzip.open(draft, "wb", compresslevel=6) if is_zipped else draft.open("wb") as file:
                lines = _lines(entries, format, trl, path.parent, stats)
                file.writelines(_counted(lines, stats))
    return stats


def _selected(
    entries: Iterable[StoreEntry],
    format: str,
    phase: str | None,
    compact: bool,
    min_score: float | None,
    trl: TrlFormat,
    stats: ExportStats,
) -> Iterator[StoreEntry]:
    """The entries to write. An archive keeps an evaluation's episodes, marked with their phase."""
    held_out = RUN_HELD_OUT if format in _ARCHIVES else HELD_OUT
    for entry in entries:
        if min_score is not None and format not in _ARCHIVES:
            entry = entry._replace(episode=_best_seats(entry.episode, min_score))
        reason = why_excluded(entry.phase, phase, held_out)
        reason = reason or _why_left_out(entry.episode, format, compact, min_score, trl.pairs)
        if format == "trl":
            reason = reason or trl.why_unfit(entry.episode)
        if reason:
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
        reasons = ". ".join(filter(None, [reasons, *stats.notes]))
        advice = f". {NO_TOKENS}" if _TOKENLESS in stats.skipped else ""
        raise DataError(f"no episode is left to export ({reasons or 'there are none'}){advice}")


def _lines(
    entries: Iterable[StoreEntry], format: str, trl: TrlFormat, folder: Path, stats: ExportStats
) -> Iterator[bytes]:
    if format == "jsonl":
        yield from map(_episode_line, entries)
        return
    if format == "trl":
        yield from _trl_lines(entries, trl, folder, stats)
        return
    seen = SeenTargets()
    rows_of = chats.openai_rows if format == "openai" else chats.sharegpt_rows
    rows = (row for entry in entries for row in rows_of(entry.episode, seen))
    for row in rows if format == "openai" else chats.maskable(rows, folder):
        if format == "sharegpt" and chats.has_history(row):
            stats.notes = [_MASK_HISTORY]
        yield _chat_line(row, for_arrow=format == "sharegpt")


def _trl_lines(
    entries: Iterable[StoreEntry], trl: TrlFormat, folder: Path, stats: ExportStats
) -> Iterator[bytes]:
    tally = Tally()
    for row in trl.rows((entry.episode for entry in entries), folder, tally):
        yield _chat_line(row, for_arrow=True)
    if trl.pairs and stats.episodes > len(tally.paired):
        stats.skipped[_UNPAIRED] = stats.episodes - len(tally.paired)
        stats.episodes = len(tally.paired)
    flaws = [f"Turns left out because {flaw}: {count:,}" for flaw, count in tally.flaws.items()]
    stats.notes = [*flaws, *tally.notes, *(trl.notes if stats.rows else ())]


def _chat_line(row: Json, for_arrow: bool) -> bytes:
    source = f"an episode of the task {row['metadata']['task']!r:.80}"
    return encode_line(row, source, "use `envhub dataset build --image-format path`", for_arrow)


def _episode_line(entry: StoreEntry) -> bytes:
    try:
        check_readable(entry)
        return encode_line(to_line(entry), "it", "keep it in its store")
    except (DataError, ValueError, TypeError) as error:
        raise DataError(f"episode {entry.id} could not be read back: {describe(error)}") from error


def _best_seats(episode: Episode, min_score: float) -> Episode:
    """A game's episode with only the seats whose own score reaches `min_score`."""
    if episode.score is None or all(t.score is None for t in episode.own):
        return episode
    kept = tuple(t for t in episode.own if (t.score or 0.0) >= min_score)
    score = min((t.score or 0.0 for t in kept), default=0.0)
    return replace(episode, trajectories=kept or episode.trajectories, score=score)


def _why_left_out(
    episode: Episode, format: str, compact: bool, min_score: float | None, pairs: bool
) -> str:
    trains = format not in _ARCHIVES
    score = episode.score
    reasons = {
        "faulted": episode.faulted and (trains or compact),
        "failed": episode.failed and format in _CHATS and not pairs,
        "without turns": trains and not episode.own_turns,
        "corrected by the expert, which needs `envhub dataset build`": format in _CHATS
        and any(turn.is_corrected for turn in episode.turns),
        _TOKENLESS: format == "verl" and not any(turn.tokens for turn in episode.turns),
        "with images, which the verl format lacks": format == "verl"
        and any(turn.tokens and turn.tokens.images for turn in episode.turns),
        "without a reward": score is None and (format == "verl" or pairs or min_score is not None),
        "cut short": compact and not episode.endings.isdisjoint(TRUNCATION_REASONS),
        "below the minimum score": min_score is not None and (score or 0.0) < min_score,
    }
    return next((reason for reason, holds in reasons.items() if holds), "")

"""Writing episodes to one file, in any of the formats."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from envhub.agents.records import CUT_SHORT, Episode
from envhub.agents.store import Entry
from envhub.agents.views import NO_TOKENS
from envhub.errors import ConfigError, DataError, check_choice, check_count
from envhub.files import staged
from envhub.integrations.exports.chats import openai_rows, sharegpt_rows
from envhub.integrations.exports.flat import flatten
from envhub.integrations.exports.mobileworld import write_mobileworld
from envhub.integrations.exports.parquet import write_parquet
from envhub.integrations.exports.sources import Location, is_store, numbered
from envhub.integrations.exports.verl import verl_rows, write_verl

FORMATS = ("jsonl", "openai", "sharegpt", "parquet", "verl", "mobileworld")


_BY_SUFFIX = {".jsonl": "jsonl", ".parquet": "parquet", ".npz": "verl"}
_ARCHIVES = ("jsonl", "parquet", "mobileworld")  # the others are for training on
_CHATS = ("openai", "sharegpt")
_TOKENLESS = "without tokens"


@dataclass(kw_only=True)
class ExportStats:
    """How many episodes were written, in how many rows, and how many left out for each reason."""

    episodes: int = 0
    rows: int = 0
    skipped: Counter[str] = field(default_factory=Counter)


def export(
    episodes: Iterable[Episode | Entry],
    path: Location,
    format: str | None = None,
    *,
    by: str = "episode",
    compact: bool = False,
    min_score: float | None = None,
    pad_id: int = 0,
) -> ExportStats:
    """Write one file, or for MobileWorld a new folder, whole or not at all.

    It is an error if no episode is left to write.

    Args:
        format: One of `FORMATS`. By default, `.jsonl`, `.parquet` and `.npz` decide.
        by: For verl, whether a row is an `episode` or a `step`.
        compact: Leave out episodes that faulted, or were cut short by a limit.
        min_score: Leave out episodes with a lower score, or with no score.
        pad_id: For verl, the token to pad with.
    """
    path, stats = Path(path).expanduser(), ExportStats()
    if not (format := format or _BY_SUFFIX.get(path.suffix.lower())):
        raise ConfigError(f"give a format, or end the file's name in {', '.join(_BY_SUFFIX)}")
    check_choice("format", format, FORMATS)
    check_choice("by", by, ("episode", "step"))
    check_count("pad_id", pad_id, 0, 2**31 - 1)
    if format != "verl" and (by != "episode" or pad_id):
        raise ConfigError("by and pad_id are settings of the verl format")
    if format == "mobileworld" and path.exists():
        raise ConfigError(f"{path} exists: name a new folder for the logs")
    if path.is_dir() or is_store(path):
        raise ConfigError(f"{path} is a folder or an episode store: write to another file")

    def rows() -> Iterator[Any]:
        for entry in numbered(episodes):
            if min_score is not None and format not in _ARCHIVES:
                entry = entry._replace(episode=_best_seats(entry.episode, min_score))
            if reason := _why_left_out(entry.episode, format, compact, min_score):
                stats.skipped[reason] += 1
                continue
            stats.episodes += 1
            for row in _rows(entry, format, by):
                stats.rows += 1
                yield row
        if not stats.rows:
            reasons = ", ".join(f"{count} {why}" for why, count in stats.skipped.items())
            advice = f". {NO_TOKENS}" * (_TOKENLESS in stats.skipped)
            raise DataError(f"no episode is left to export ({reasons or 'there are none'}){advice}")

    with staged(path) as draft:
        if format == "parquet":
            write_parquet(rows(), draft)
        elif format == "mobileworld":
            write_mobileworld(rows(), draft)
        elif format == "verl":
            write_verl(rows(), draft, pad_id)
        else:
            # A lone surrogate is written as the escape that JSON has for it.
            with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                file.writelines(_line(row) for row in rows())
    return stats


def _line(row: Any) -> str:
    """Some readers also break lines at these three."""
    text = json.dumps(row, ensure_ascii=False, separators=(",", ":"))
    for character in "\x85\u2028\u2029":
        text = text.replace(character, f"\\u{ord(character):04x}")
    return text + "\n"


def _rows(entry: Entry, format: str, by: str) -> Iterable[Any]:
    if format == "verl":
        return verl_rows(entry, by == "step")
    if format in _CHATS:
        return (openai_rows if format == "openai" else sharegpt_rows)(entry.episode)
    return [entry.episode if format == "mobileworld" else flatten(entry)]


def _best_seats(episode: Episode, min_score: float) -> Episode:
    """In a game, each seat is judged by its own score."""
    if episode.score is None or all(t.score is None for t in episode.own):
        return episode
    kept = tuple(t for t in episode.own if (t.score or 0.0) >= min_score)
    score = min((t.score or 0.0 for t in kept), default=0.0)
    return replace(episode, trajectories=kept or episode.trajectories, score=score)


def _why_left_out(episode: Episode, format: str, compact: bool, min_score: float | None) -> str:
    trains, score = format not in _ARCHIVES, episode.score
    reasons = {
        "faulted": episode.faulted and (trains or compact),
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

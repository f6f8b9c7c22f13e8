"""Episodes as MobileWorld logs them: a folder each, with the steps, screenshots and result."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from envhub.agents.records.episodes import Episode, Turn, moves_among
from envhub.agents.scoring.summaries import EpisodeCounts
from envhub.agents.storage.store import StoreEntry
from envhub.errors import DataError
from envhub.gui.actions import Action, BadAction
from envhub.gui.responses import parse_response
from envhub.integrations.exports.phases import HELD_OUT
from envhub.io.jsonstream import MAX_MEMBER_CHARS

PHASE_FILE = ".phase"
"""The file that names a held-out episode's phase, for which MobileWorld's files have no place."""


def write_mobileworld(entries: Iterable[StoreEntry], root: Path) -> None:
    """Create the folder `root`, with a log folder in it for each episode."""
    root.mkdir()
    counts = Counter[str]()
    for entry in entries:
        stem = re.sub(r"[^A-Za-z0-9_-]+", "_", entry.episode.task.id)[:100] or "task"
        counts[stem.lower()] += 1  # some file systems ignore case
        count = counts[stem.lower()]
        folder = root / (stem if count == 1 else f"{stem}.{count}")
        _write(entry.episode, folder)
        if entry.phase in HELD_OUT:
            (folder / PHASE_FILE).write_text(entry.phase, encoding="utf-8")


def _write(episode: Episode, folder: Path) -> None:
    (folder / "screenshots").mkdir(parents=True)
    turns = moves_among(episode.own_turns)
    steps = []
    for number, turn in enumerate(turns, 1):
        steps.append(_step(episode.instruction, number, turn))
        if turn.image:
            (folder / "screenshots" / f"{folder.name}-0-{number}.png").write_bytes(turn.image.data)
    counts = EpisodeCounts.of(episode)
    prompt = counts.input_tokens or 0
    completion = counts.output_tokens or 0
    usage = {"prompt_tokens": prompt, "completion_tokens": completion, "cached_tokens": 0}
    usage["total_tokens"] = prompt + completion
    log = {"tools": None, "traj": steps, "token_usage": usage}
    texts = {"traj.json": json.dumps({"0": log} if steps else {}, indent=4, ensure_ascii=False)}
    if episode.score is not None:  # without the file, a task counts as unfinished, not as failed
        reason = "success" if episode.success else f"not achieved ({episode.termination})"
        texts["result.txt"] = f"score: {float(episode.score)}\nreason: {reason}"
    for name, text in texts.items():
        data = text.encode(errors="backslashreplace")
        if len(data.decode()) > MAX_MEMBER_CHARS:
            raise DataError(
                f"the {name} of {folder.name} would have over {MAX_MEMBER_CHARS:,} characters, "
                "and could not be read back: use JSONL"
            )
        (folder / name).write_bytes(data)


def _step(goal: str, number: int, turn: Turn) -> dict[str, Any]:
    try:
        action = Action.parse(turn.action)
    except BadAction:
        action = Action("unknown", text=turn.action)
    responder, text = parse_response(turn.observation) or ("", "")
    return {
        "task_goal": goal,
        "step": number,
        "prediction": turn.reply,
        "action": action.to_json(),
        "ask_user_response": text if responder == "ask_user" else None,
        "tool_call": [{"type": "text", "text": text}] if responder == "mcp" else None,
    }

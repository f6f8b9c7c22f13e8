"""Episodes from the files of Strands' session managers."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from envhub.agents import Episode, Usage
from envhub.agents.hosted.conversation import ModelCall
from envhub.agents.hosted.transcript import Transcript
from envhub.errors import DataError, describe
from envhub.extras import require_extra
from envhub.integrations.strands_format import read_messages

_MAX_FILE_BYTES = 1 << 28
_SNAPSHOTS = "scopes/agent/*/snapshots/snapshot_latest.json"
_MESSAGES = "agents/agent_*/messages"


def read_sessions(path: str | os.PathLike[str]) -> Iterator[Episode]:
    """An episode for each session in or under a folder, with a trajectory for each of its agents.

    The files have no tools and no tokens, and hold the history as it was saved, not as it was sent.
    """
    folder = Path(path).expanduser()
    require_extra("strands", f"{folder} has no episodes.sqlite, and reading Strands sessions")
    sessions: dict[Path, list[Path]] = {}
    for pattern in (_SNAPSHOTS, _MESSAGES):
        for found in sorted(folder.rglob(pattern)):
            sessions.setdefault(found.parents[pattern.count("/")], []).append(found)
    if not sessions:
        raise DataError(f"{folder} has no Strands session: no {_SNAPSHOTS} and no {_MESSAGES}")
    for places in sessions.values():
        transcript = Transcript()
        for place in places:
            add = _add_messages if place.is_dir() else _add_snapshot
            add(transcript, place)
        if len(transcript):
            yield transcript.episode("strands")


def _add_snapshot(transcript: Transcript, file: Path) -> None:
    with _loaded(file) as snapshot:
        data = snapshot["data"]
        system = data.get("system_prompt") or ()
        if not isinstance(system, str):
            system = "\n".join(block["text"] for block in system if "text" in block)
        _add(transcript, file.parents[1].name, data.get("messages", ()), system)


def _add_messages(transcript: Transcript, folder: Path) -> None:
    numbers = {file: file.stem.removeprefix("message_") for file in folder.glob("message_*.json")}
    files = [file for file, number in numbers.items() if number.isdecimal()]
    messages = []
    for file in sorted(files, key=lambda file: int(numbers[file])):
        with _loaded(file) as saved:
            messages.append(saved.get("redact_message") or saved["message"])
            read_messages(messages[-1:])
    _add(transcript, folder.parent.name.removeprefix("agent_"), messages, "")


def _add(transcript: Transcript, agent: str, saved: Sequence[Any], system: str) -> None:
    messages = read_messages(saved, system)
    usages = (m.get("metadata", {}).get("usage") for m in saved if m["role"] == "assistant")
    for index, message in enumerate(messages):
        if message.role == "tool":
            transcript.note_result(agent, message)
        elif message.role == "assistant":
            counts = next(usages)
            usage = Usage(counts["inputTokens"], counts["outputTokens"]) if counts else None
            if index > (1 if system else 0):  # otherwise its prompt was trimmed away
                transcript.add(agent, ModelCall(messages[:index], (), message, usage=usage))


@contextmanager
def _loaded(file: Path) -> Iterator[Any]:
    """The file's data. An error in reading it, or in the block, names the file."""
    from strands.types.session import decode_bytes_values

    try:
        if file.stat().st_size > _MAX_FILE_BYTES:
            raise DataError(f"{file} is over the limit of {_MAX_FILE_BYTES >> 20} MiB")
        yield decode_bytes_values(json.loads(file.read_bytes()))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(f"{file} is not as Strands saves it: {describe(error)}") from error

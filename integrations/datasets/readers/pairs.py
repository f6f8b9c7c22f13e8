"""A row with a chosen and a rejected reply, as two recordings that only pair with each other."""

from collections.abc import Sequence
from pathlib import Path

from envhub.agents.records.codec import Json
from envhub.integrations.datasets.images import ImageLoader
from envhub.integrations.datasets.message_json import from_entry
from envhub.integrations.datasets.readers.dialects.masks import is_target
from envhub.integrations.datasets.readers.dialects.rows import metadata_of, options_of, read_pair
from envhub.integrations.datasets.readers.dialects.values import UnusableRow
from envhub.integrations.datasets.recordings import (
    ReadContext,
    RecordedStep,
    Recording,
    Sample,
    fingerprint,
)
from envhub.io.tables import Row


def pair_of(row: Row, loader: ImageLoader, context: ReadContext) -> list[Recording]:
    """The chosen side, with the score 1, and the rejected side, with the score 0.

    Their steps are the replies from the first message in which they differ. Their `start` is a hash
    of both sides, so DPO pairs them with each other however their rows are shuffled or filtered.
    """
    metadata = metadata_of(row)
    options = options_of(row)
    chats = read_pair(row, is_exact="env" in metadata)
    sides = [tuple(from_entry(entry, loader) for entry in chat.entries) for chat in chats]
    keys = [[*map(_key, chat.entries)] for chat in chats]
    shared = _shared_length(*keys)
    if not all(any(message.role == "assistant" for message in s[: shared + 1]) for s in sides):
        raise UnusableRow("the chosen and the rejected reply have different prompts")
    task = f"chat/{fingerprint([(m.role, m.content) for m in sides[0][:shared]])}"
    if metadata.get("task") is not None:
        task = "/".join(str(metadata[key]) for key in ("env", "task") if key in metadata)
    start = fingerprint(keys, chats[0].tools, options)
    recordings = []
    for chat, side, score in zip(chats, sides, (1.0, 0.0), strict=True):
        targets = [at for at in range(shared, len(side)) if is_target(chat.entries[at])]
        if not targets:
            raise UnusableRow("the chosen or the rejected side has no reply that the other lacks")
        samples = (Sample(side[:at], side[at], chat.tools, options) for at in targets)
        steps = [RecordedStep(index=n, sample=sample) for n, sample in enumerate(samples, 1)]
        recording = Recording(
            source=row.where,
            task=task,
            start=start,
            score=score,
            failed=not score,
            paired=True,
            steps=steps,
        )
        recordings.append(recording)
        for note in chat.notes:
            context.note(note)
    return recordings


def _key(entry: Json) -> object:
    """What a model sees of a message. Images count by their sources, as they may not be loaded."""
    loader = ImageLoader(Path(), wanted=False)
    message = from_entry(entry, loader)
    return message.role, message.content, loader.skipped


def _shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    differing = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))

"""Reading rows of chats and of the three output formats, whichever tool wrote them."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from envhub.agents import Message
from envhub.agents.sampling.reply_parts import parts_of
from envhub.errors import DataError
from envhub.integrations.datasets.images import ImageLoader
from envhub.integrations.datasets.message_json import (
    from_entry,
    from_text,
    has_image_marker,
    with_parts,
)
from envhub.integrations.datasets.prompts import window_of, windowed
from envhub.integrations.datasets.readers import phone_rows
from envhub.integrations.datasets.readers.dialects import columns, preferences, react
from envhub.integrations.datasets.readers.dialects.masks import is_target
from envhub.integrations.datasets.readers.dialects.rows import metadata_of, options_of, read_chat
from envhub.integrations.datasets.readers.dialects.tools import tools_of
from envhub.integrations.datasets.readers.pairs import pair_of
from envhub.integrations.datasets.recordings import (
    ReadContext,
    RecordedStep,
    Recording,
    Sample,
    fingerprint,
    naming_row,
    step_fields,
)
from envhub.io.tables import Row
from envhub.validation import parse

HELD_OUT_OF = "held_out_of"
"""The metadata key under which a validation file's rows name their training file."""


def layout_of(row: Row) -> str | None:
    """The output format that a row has, if any. Every chat and pair counts as `openai_messages`."""
    if row.get("steps") is not None and "task_goal" in row:
        return "full_trajectory"
    is_pair = preferences.is_pair(row)
    if isinstance(prompt := row.get("prompt"), str) and "response" in row and not is_pair:
        is_step = "roles" in metadata_of(row) or place_of(row) or has_image_marker(prompt)
        if is_step and all(row.get(key) is None for key in columns.CHAT_KEYS):
            return "prompt_response"
    return "openai_messages" if is_pair or columns.holds_chat(row) else None


def place_of(row: Row) -> tuple[str, int] | None:
    """For a row that is one step, the name of its episode and its index there."""
    metadata = metadata_of(row)
    name = metadata.get("episode") or metadata.get("source")
    index = metadata.get("step_index")
    if name and isinstance(index, int) and not preferences.is_pair(row):
        return str(name), index
    return None


def by_episode(rows: Iterable[Row]) -> Iterator[Iterator[Row]]:
    """The rows in groups. Neighbors are grouped while their steps count up in one episode."""
    count = 0
    last = None

    def number(row: Row) -> int:
        nonlocal count, last
        place = place_of(row)
        if not (place and last and place[0] == last[0] and place[1] > last[1]):
            count += 1
        last = place
        return count

    return (group for _, group in itertools.groupby(rows, number))


def read_recordings(
    rows: Iterator[Row], loader: ImageLoader, context: ReadContext
) -> list[Recording]:
    """The recordings in a group of rows: one episode, or the two sides of a pair.

    It raises `UnusableRow` for a row that is to be left out.
    """
    first = next(rows)
    if not preferences.is_pair(first):
        return [read_recording(itertools.chain([first], rows), loader, context)]
    with naming_row(first):
        sides = pair_of(first, loader, context)
    return [replace(side, steps=_shortened(side.steps, context)) for side in sides]


def read_recording(rows: Iterator[Row], loader: ImageLoader, context: ReadContext) -> Recording:
    """A recording from the rows of one episode."""
    first = next(rows)
    with naming_row(first):
        metadata = metadata_of(first)
        head = _head(first)
        if layout_of(first) == "full_trajectory" and first.get("messages") is None:
            return phone_rows.from_fields(first, head, loader, context)
    steps = list[RecordedStep]()
    for row in itertools.chain([first], rows):
        with naming_row(row):
            steps += _steps_of(row, loader, context)
    samples = [step.sample for step in steps if step.sample]
    if place_of(first) and "episode" not in metadata and all(map(phone_rows.action_line, samples)):
        return phone_rows.from_action_lines(steps, head, context)
    # In ReAct data, rules and an "OK" often come before the task.
    acting = [sample for sample in samples if react.ACTION.search(sample.reply.content)] or samples
    start = acting[0].prompt if acting else ()
    identity = _identity(first, start, loader)
    with naming_row(first):
        head = _labeled(head, first, samples, context)
    return replace(head, steps=_shortened(steps, context), **identity)


def _head(row: Row) -> Recording:
    """What an episode's first row says about the whole of it."""
    metadata = metadata_of(row)
    return Recording(
        source=str(metadata.get("source") or metadata.get("source_file") or row.where),
        task="",
        goal=str(row.get("task_goal") or metadata.get("task_goal") or ""),
        score=_score(row),
        failed=metadata.get("failed") is True,
        paired=metadata.get("paired") is True,
    )


def _labeled(
    head: Recording, row: Row, samples: Sequence[Sample], context: ReadContext
) -> Recording:
    """The recording with the score that its row's label gives it, if that judges the replies."""
    label = preferences.label_of(row, parts_of(samples[-1].reply).text if samples else "")
    if label is False or metadata_of(row).get("label") is False:
        context.note("A chat whose label is false has the score 0, and SFT leaves it out")
        return replace(head, score=0.0, failed=True)
    if label is None and row.first("label") is not None:
        context.note("A 'label' that is a topic or the answer itself is ignored")
    return replace(head, score=1.0) if label and head.score is None else head


def _steps_of(row: Row, loader: ImageLoader, context: ReadContext) -> list[RecordedStep]:
    """The steps of a row that holds its prompts."""
    metadata = metadata_of(row)
    layout = layout_of(row)
    place = place_of(row)
    fields = step_fields(metadata)
    options = options_of(row)
    if layout == "full_trajectory":
        return _indexed_steps(row, loader)
    if layout == "prompt_response":
        text = parse(str, row["response"], "response", strict=True)
        texts = (*from_text(row["prompt"], metadata, loader), Message("assistant", text))
        *prompt, reply = with_parts(texts, metadata.get("parts") or ())
        sample = Sample(tuple(prompt), reply, tools_of(row.get("tools")), options)
        return [RecordedStep(index=place[1] if place else 1, sample=sample, **fields)]
    if layout is None:
        for keys in (columns.PROMPT_KEYS, columns.REPLY_KEYS):
            if any(key in row for key in keys):
                row.need(*keys)  # it names the column that is empty
        raise DataError(
            "expected 'messages', 'conversations', a 'prompt' or an 'instruction' and its "
            "'response', 'chosen' and 'rejected', or 'task_goal' and 'steps', and found only "
            f"{', '.join(map(repr, row)):.200}"
        )
    chat = read_chat(row, _is_exact(row))
    for note in chat.notes:
        context.note(note)
    messages = tuple(from_entry(entry, loader) for entry in chat.entries)
    targets = [at for at, entry in enumerate(chat.entries) if is_target(entry)]
    samples = [Sample(messages[:at], messages[at], chat.tools, options) for at in targets]
    if place:
        return [RecordedStep(index=place[1], sample=sample, **fields) for sample in samples[-1:]]
    return [RecordedStep(index=n, sample=sample) for n, sample in enumerate(samples, 1)]


def _indexed_steps(row: Row, loader: ImageLoader) -> list[RecordedStep]:
    messages = [from_entry(entry, loader) for entry in row["messages"]]
    options = options_of(row)
    steps = []
    for number, step in enumerate(row["steps"], 1):
        if not all(0 <= at < len(messages) for at in (*step["prompt"], step["reply"])):
            raise DataError(f"step {number} names a message beyond the {len(messages)} there are")
        reply = messages[step["reply"]]
        if reply.role != "assistant":
            raise DataError(f"the reply of step {number} is not an assistant message")
        tools = tools_of(row.get("tools") if step.get("tools") is None else step["tools"])
        sample = Sample(tuple(messages[at] for at in step["prompt"]), reply, tools, options)
        index = int(step.get("step_index", number))
        steps.append(RecordedStep(index=index, sample=sample, **step_fields(step)))
    return steps


def _shortened(steps: Sequence[RecordedStep], context: ReadContext) -> Sequence[RecordedStep]:
    window = window_of(context.agent)
    return steps if window is None else [_windowed(step, window) for step in steps]


def _windowed(step: RecordedStep, window: int) -> RecordedStep:
    """The step with a shorter history. A chat's opening stays, since it may state the task."""
    assert step.sample is not None
    prompt = step.sample.prompt
    kept = len(prompt)
    if "mobile_use" in step.sample.reply.content:  # after the goal, the first view is history
        kept = next((n + 1 for n, message in enumerate(prompt) if message.role == "user"), kept)
    return replace(step, sample=replace(step.sample, prompt=windowed(prompt, window, kept)))


def _identity(row: Row, prompt: Sequence[Message], loader: ImageLoader) -> dict[str, Any]:
    """A recording's `task` and `start`. The first prompt stands in for those that the row lacks."""
    metadata = metadata_of(row)
    start = fingerprint([(message.role, message.content) for message in prompt])
    if metadata.get("task") is None:
        images = _image_names(row, prompt, loader)
        return {"task": f"chat/{start}", "start": fingerprint(images) if images else ""}
    if "env" in metadata:
        return {"task": f"{metadata['env']}/{metadata['task']}", "start": start}
    return {"task": str(metadata["task"]), "start": str(metadata.get("start", start))}


def _image_names(row: Row, prompt: Sequence[Message], loader: ImageLoader) -> Sequence[object]:
    """What tells a first prompt's images apart: their digests, or if unloaded their sources."""
    if not loader.skipped or layout_of(row) != "openai_messages":
        return [image.digest for message in prompt for image in message.images]
    loader.skipped.clear()
    for entry in read_chat(row, _is_exact(row)).entries[: len(prompt)]:
        from_entry(entry, loader)
    return loader.skipped


def _is_exact(row: Row) -> bool:
    """Whether a row holds the exact prompt that a model was sent."""
    return bool(place_of(row)) or "env" in metadata_of(row)


def _score(row: Row) -> float | None:
    candidates = metadata_of(row).get("score"), row.get("score"), row.get("reward")
    score = next((value for value in candidates if value is not None), None)
    try:
        return None if score is None or not math.isfinite(float(score)) else float(score)
    except (TypeError, ValueError, OverflowError):
        raise DataError(f"the score must be a number, not {score!r:.40}") from None

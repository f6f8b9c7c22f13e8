"""Reading rows of chats and of the three output formats, whichever tool wrote them."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from envhub.agents import Message
from envhub.errors import DataError
from envhub.integrations.datasets.images import ImageLoader
from envhub.integrations.datasets.message_json import from_entry, from_text
from envhub.integrations.datasets.prompts import window_of, windowed
from envhub.integrations.datasets.readers import phone_rows
from envhub.integrations.datasets.readers.dialects import (
    CHAT_KEYS,
    entries_of,
    is_target,
    tools_of,
)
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
from envhub.tools.calls import load_json
from envhub.validation import parse

HELD_OUT_OF = "held_out_of"
"""The metadata key under which a validation file's rows name their training file."""


def layout_of(row: Row) -> str | None:
    """The output format that a row has, if any. Every chat counts as `openai_messages`."""
    if row.get("steps") is not None and "task_goal" in row:
        return "full_trajectory"
    if any(row.get(name) is not None for name in CHAT_KEYS):
        return "openai_messages"
    return "prompt_response" if "prompt" in row and "response" in row else None


def metadata_of(row: Row) -> Mapping[str, Any]:
    """A row's metadata, which is empty unless it is an object or the JSON text of one."""
    metadata = row.get("metadata")
    metadata = load_json(metadata) if isinstance(metadata, str) else metadata
    return metadata if isinstance(metadata, dict) else {}


def place_of(row: Row) -> tuple[str, int] | None:
    """For a row that is one step, the name of its episode and its index there."""
    metadata = metadata_of(row)
    name = metadata.get("episode") or metadata.get("source")
    index = metadata.get("step_index")
    return (str(name), index) if name and isinstance(index, int) else None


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


def read_recording(rows: Iterator[Row], loader: ImageLoader, context: ReadContext) -> Recording:
    """A recording from the rows of one episode."""
    first = next(rows)
    with naming_row(first):
        metadata = metadata_of(first)
        source = str(metadata.get("source") or metadata.get("source_file") or first.where)
        goal = str(first.get("task_goal") or metadata.get("task_goal") or "")
        failed = metadata.get("failed") is True
        head = Recording(source=source, task="", goal=goal, score=_score(first), failed=failed)
        if layout_of(first) == "full_trajectory" and first.get("messages") is None:
            return phone_rows.from_fields(first, head, loader, context)
    steps = list[RecordedStep]()
    for row in itertools.chain([first], rows):
        with naming_row(row):
            steps += _steps_of(row, loader)
    samples = [step.sample for step in steps if step.sample]
    if place_of(first) and "episode" not in metadata and all(map(phone_rows.action_line, samples)):
        return phone_rows.from_action_lines(steps, head, context)
    if (window := window_of(context.agent)) is not None:
        steps = [_windowed(step, window) for step in steps]
    # In ReAct data, rules and an "OK" often come before the task.
    acting = [sample for sample in samples if "Action:" in sample.reply.content] or samples
    start = acting[0].prompt if acting else ()
    return replace(head, steps=steps, **_identity(first, start))


def _steps_of(row: Row, loader: ImageLoader) -> list[RecordedStep]:
    """The steps of a row that holds its prompts."""
    metadata = metadata_of(row)
    layout = layout_of(row)
    tools = tools_of(row.get("tools"))
    place = place_of(row)
    fields = step_fields(metadata)
    if layout == "full_trajectory":
        return _indexed_steps(row, loader)
    if layout == "prompt_response":
        text, reply = (parse(str, row[key], key, strict=True) for key in ("prompt", "response"))
        sample = Sample(from_text(text, metadata, loader), Message("assistant", reply), tools)
        return [RecordedStep(index=place[1] if place else 1, sample=sample, **fields)]
    if layout is None:
        raise DataError(
            "expected 'messages', 'conversations', 'prompt' and 'response', or 'task_goal' and "
            f"'steps', and found only {', '.join(map(repr, row)):.200}"
        )
    entries = entries_of(row, is_exact=bool(place) or "env" in metadata)
    messages = tuple(from_entry(entry, loader) for entry in entries)
    targets = [at for at, entry in enumerate(entries) if is_target(entry)]
    samples = [Sample(messages[:at], messages[at], tools) for at in targets]
    if place:
        return [RecordedStep(index=place[1], sample=sample, **fields) for sample in samples[-1:]]
    return [RecordedStep(index=n, sample=sample) for n, sample in enumerate(samples, 1)]


def _indexed_steps(row: Row, loader: ImageLoader) -> list[RecordedStep]:
    messages = [from_entry(entry, loader) for entry in row["messages"]]
    steps = []
    for number, step in enumerate(row["steps"], 1):
        if not all(0 <= at < len(messages) for at in (*step["prompt"], step["reply"])):
            raise DataError(f"step {number} names a message beyond the {len(messages)} there are")
        reply = messages[step["reply"]]
        if reply.role != "assistant":
            raise DataError(f"the reply of step {number} is not an assistant message")
        tools = tools_of(row.get("tools") if step.get("tools") is None else step["tools"])
        sample = Sample(tuple(messages[at] for at in step["prompt"]), reply, tools)
        index = int(step.get("step_index", number))
        steps.append(RecordedStep(index=index, sample=sample, **step_fields(step)))
    return steps


def _windowed(step: RecordedStep, window: int) -> RecordedStep:
    """The step with a shorter history. A chat's opening stays, since it may state the task."""
    assert step.sample is not None
    prompt = step.sample.prompt
    kept = len(prompt)
    if "mobile_use" in step.sample.reply.content:  # after the goal, the first view is history
        kept = next((n + 1 for n, message in enumerate(prompt) if message.role == "user"), kept)
    return replace(step, sample=replace(step.sample, prompt=windowed(prompt, window, kept)))


def _identity(row: Row, prompt: Sequence[Message]) -> dict[str, Any]:
    """A recording's `task` and `start`. The first prompt stands in for those that the row lacks."""
    metadata = metadata_of(row)
    start = fingerprint([(message.role, message.content) for message in prompt])
    if metadata.get("task") is None:
        images = [image.digest for message in prompt for image in message.images]
        return {"task": f"chat/{start}", "start": fingerprint(images) if images else ""}
    if "env" in metadata:
        return {"task": f"{metadata['env']}/{metadata['task']}", "start": start}
    return {"task": str(metadata["task"]), "start": str(metadata.get("start", start))}


def _score(row: Row) -> float | None:
    candidates = metadata_of(row).get("score"), row.get("score"), row.get("reward")
    score = next((value for value in candidates if value is not None), None)
    try:
        return None if score is None or not math.isfinite(float(score)) else float(score)
    except (TypeError, ValueError, OverflowError):
        raise DataError(f"the score must be a number, not {score!r:.40}") from None

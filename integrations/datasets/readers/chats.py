"""Reading rows of chats and of the three output formats, whichever tool wrote them."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from envhub.agents.records.messages import Message
from envhub.errors import DataError
from envhub.integrations.datasets.images import Pictures
from envhub.integrations.datasets.message_json import from_entry, from_text
from envhub.integrations.datasets.prompts import window_of, windowed
from envhub.integrations.datasets.readers.dialects import TALKS, entries_of, is_target, tools_of
from envhub.integrations.datasets.readers.phone_rows import (
    action_line,
    from_action_lines,
    from_fields,
)
from envhub.integrations.datasets.recordings import (
    ReadContext,
    RecordedStep,
    Recording,
    Sample,
    explained,
    fingerprint,
    step_facts,
)
from envhub.io.tables import Row
from envhub.tools.calls import load_json

HELD_OUT_OF = "held_out_of"
"""In the metadata of a validation file's rows, the name of the training file."""


def layout_of(row: Row) -> str | None:
    """Any chat counts as `openai_messages`."""
    if row.get("steps") is not None and "task_goal" in row:
        return "full_trajectory"
    if any(row.get(name) is not None for name in TALKS):
        return "openai_messages"
    return "prompt_response" if "prompt" in row and "response" in row else None


def metadata_of(row: Row) -> Mapping[str, Any]:
    given = row.get("metadata")
    given = load_json(given) if isinstance(given, str) else given
    return given if isinstance(given, dict) else {}


def place_of(row: Row) -> tuple[str, int] | None:
    """For a row that is one step, what names its episode, and its number in that."""
    metadata = metadata_of(row)
    name = metadata.get("episode") or metadata.get("source")
    index = metadata.get("step_index")
    return (str(name), index) if name and isinstance(index, int) else None


def by_episode(rows: Iterable[Row]) -> Iterator[Iterator[Row]]:
    """Neighbours belong together for as long as their steps count up in one episode."""
    count = 0
    last = None

    def number(row: Row) -> int:
        nonlocal count, last
        place = place_of(row)
        before = last
        goes_on = place and before and place[0] == before[0] and place[1] > before[1]
        count = count + (not goes_on)
        last = place
        return count

    return (group for _, group in itertools.groupby(rows, number))


def read_recording(rows: Iterator[Row], pictures: Pictures, reading: ReadContext) -> Recording:
    """From the rows of one episode."""
    first = next(rows)
    with explained(first):
        metadata = metadata_of(first)
        source = str(metadata.get("source") or metadata.get("source_file") or first.where)
        goal = str(first.get("task_goal") or metadata.get("task_goal") or "")
        failed = metadata.get("failed") is True
        head = Recording(source=source, task="", goal=goal, score=_score(first), failed=failed)
        if layout_of(first) == "full_trajectory" and first.get("messages") is None:
            return from_fields(first, head, pictures, reading)
    steps = list[RecordedStep]()
    for row in itertools.chain([first], rows):
        with explained(row):
            steps += steps_of(row, pictures)
    samples = [step.sample for step in steps if step.sample]
    if place_of(first) and "episode" not in metadata and all(map(action_line, samples)):
        return from_action_lines(steps, head, reading)
    if window_of(reading.agent) is not None:
        steps = [_windowed(step, reading) for step in steps]
    # In ReAct data, rules and an "OK" often come before the task.
    acting = [sample for sample in samples if "Action:" in sample.reply.content] or samples
    start = acting[0].prompt if acting else ()
    return replace(head, steps=steps, **_identity(first, start))


def steps_of(row: Row, pictures: Pictures) -> list[RecordedStep]:
    """Those of a row that has its prompts."""
    metadata = metadata_of(row)
    layout = layout_of(row)
    tools = tools_of(row.get("tools"))
    place = place_of(row)
    facts = step_facts(metadata)
    if layout == "full_trajectory":
        return _indexed_steps(row, pictures)
    if layout == "prompt_response":
        if not (isinstance(row["prompt"], str) and isinstance(row["response"], str)):
            raise DataError("the prompt and the response must be text")
        prompt = from_text(row["prompt"], metadata, pictures)
        sample = Sample(prompt, Message("assistant", row["response"]), tools)
        return [RecordedStep(index=place[1] if place else 1, sample=sample, **facts)]
    if layout is None:
        raise DataError(
            "expected 'messages', 'conversations', 'prompt' and 'response', or 'task_goal' and "
            f"'steps', and found only {', '.join(map(repr, row)):.200}"
        )
    entries = entries_of(row, is_exact=bool(place) or "env" in metadata)
    messages = tuple(from_entry(entry, pictures) for entry in entries)
    targets = [at for at, entry in enumerate(entries) if is_target(entry)]
    samples = [Sample(messages[:at], messages[at], tools) for at in targets]
    if place:
        return [RecordedStep(index=place[1], sample=sample, **facts) for sample in samples[-1:]]
    return [RecordedStep(index=n, sample=sample) for n, sample in enumerate(samples, 1)]


def _indexed_steps(row: Row, pictures: Pictures) -> list[RecordedStep]:
    messages = [from_entry(entry, pictures) for entry in row["messages"]]
    steps = []
    for number, given in enumerate(row["steps"], 1):
        if not all(0 <= at < len(messages) for at in (*given["prompt"], given["reply"])):
            raise DataError(f"step {number} names a message beyond the {len(messages)} there are")
        if (reply := messages[given["reply"]]).role != "assistant":
            raise DataError(f"the reply of step {number} is no assistant's message")
        tools = tools_of(row.get("tools") if given.get("tools") is None else given["tools"])
        sample = Sample(tuple(messages[at] for at in given["prompt"]), reply, tools)
        facts = step_facts(given)
        steps.append(
            RecordedStep(index=int(given.get("step_index", number)), sample=sample, **facts)
        )
    return steps


def _windowed(step: RecordedStep, reading: ReadContext) -> RecordedStep:
    """A chat's opening stays, as it may be all that states the task."""
    assert step.sample is not None
    prompt = step.sample.prompt
    kept = len(prompt)
    if "mobile_use" in step.sample.reply.content:  # after the goal, the first view is history
        kept = next((n + 1 for n, message in enumerate(prompt) if message.role == "user"), kept)
    prompt = windowed(prompt, window_of(reading.agent), kept)
    return replace(step, sample=replace(step.sample, prompt=prompt))


def _identity(row: Row, prompt: Sequence[Message]) -> dict[str, Any]:
    """Where a row names no task, or no start state, its first prompt stands for that."""
    metadata = metadata_of(row)
    start = fingerprint([(message.role, message.content) for message in prompt])
    if metadata.get("task") is None:
        pictures = [image.digest for message in prompt for image in message.images]
        return {"task": f"chat/{start}", "start": fingerprint(pictures) if pictures else ""}
    if "env" in metadata:
        return {"task": f"{metadata['env']}/{metadata['task']}", "start": start}
    return {"task": str(metadata["task"]), "start": str(metadata.get("start", start))}


def _score(row: Row) -> float | None:
    places = (metadata_of(row), "score"), (row, "score"), (row, "reward")
    given = next((v for fields, name in places if (v := fields.get(name)) is not None), None)
    try:
        return None if given is None or not math.isfinite(float(given)) else float(given)
    except (TypeError, ValueError, OverflowError):
        raise DataError(f"the score must be a number, not {given!r:.40}") from None

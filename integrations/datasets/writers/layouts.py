"""Writing an episode's samples in each of the three output formats."""

import json
from collections.abc import Iterator

from envhub.agents.records.codec import Json
from envhub.agents.records.messages import Message
from envhub.integrations.chat_format import write_tools
from envhub.integrations.datasets.gui_steps import mobile_call
from envhub.integrations.datasets.message_json import Locate, parts_beside_text, to_entries, to_text
from envhub.integrations.datasets.readers.dialects.rows import OPTIONS_KEY
from envhub.integrations.datasets.recordings import RecordedStep, Recording, Sample


def openai_messages(recording: Recording, name: str, locate: Locate) -> Iterator[Json]:
    """A row for each step. Earlier replies have the weight 0, so that each is learned once."""
    for step, sample in _samples(recording):
        *history, reply = to_entries((*sample.prompt, sample.reply), bool(sample.tools), locate)
        shown = [e | {"weight": 0} if e["role"] == "assistant" else e for e in history]
        metadata = _episode_metadata(recording, name) | _step_metadata(step)
        yield {"messages": [*shown, reply], **_offered(sample), "metadata": metadata}


def prompt_response(recording: Recording, name: str, locate: Locate) -> Iterator[Json]:
    """A row for each step, with its prompt as one text."""
    for step, sample in _samples(recording):
        prompt, split = to_text(sample.prompt, locate)
        texts = {"prompt": prompt, "response": sample.reply.content}
        metadata = _episode_metadata(recording, name) | _step_metadata(step) | split
        if parts := parts_beside_text((*sample.prompt, sample.reply)):
            metadata["parts"] = parts
        yield {**texts, **_offered(sample), "metadata": metadata}


def full_trajectory(recording: Recording, name: str, locate: Locate) -> Iterator[Json]:
    """One row for the episode. It holds each message once, and steps refer to them by index."""
    table = list[Json]()
    places = dict[tuple[Message, str], int]()

    def place(message: Message, entry: Json) -> int:
        calls = entry.get("tool_calls") or entry.get("tool_call_id")  # ids depend on the prompt
        at = places.setdefault((message, json.dumps(calls) if calls else ""), len(table))
        if at == len(table):
            table.append(entry)
        return at

    steps = []
    _, first = next(_samples(recording))
    for step, sample in _samples(recording):
        messages = (*sample.prompt, sample.reply)
        *prompt, reply = map(place, messages, to_entries(messages, bool(sample.tools), locate))
        thinking, action = mobile_call(sample.reply.content) or ("", None)
        logged = {"instruction": recording.goal, "thinking": thinking, "action": action}
        steps.append(_step_metadata(step) | logged | {"prompt": prompt, "reply": reply})
        if sample.tools != first.tools:
            steps[-1]["tools"] = write_tools(sample.tools)
    metadata = _episode_metadata(recording, name) | {
        "source_file": recording.source,
        "task_name": recording.task,
        "task_goal": recording.goal,
        "total_steps": len(steps),
        "success_rate": sum(step.success for step in recording.steps) / len(steps),
        "tags": [],
    }
    head = {"task_goal": recording.goal, "steps": steps, "messages": table}
    yield head | {"tools": [], **_offered(first), "metadata": metadata}


LAYOUTS = {write.__name__: write for write in (openai_messages, prompt_response, full_trajectory)}
"""Each takes a recording whose steps all have samples, and a name that no other episode has."""


def _samples(recording: Recording) -> Iterator[tuple[RecordedStep, Sample]]:
    return ((step, step.sample) for step in recording.steps if step.sample)


def _offered(sample: Sample) -> Json:
    """The sample's tools and template options, if it has any."""
    fields = {"tools": write_tools(sample.tools), OPTIONS_KEY: dict(sample.template_options)}
    return {key: value for key, value in fields.items() if value}


def _episode_metadata(recording: Recording, name: str) -> Json:
    return {
        "episode": name,
        "task": recording.task,
        "start": recording.start,
        "score": recording.score,
        "failed": recording.failed,
        "paired": recording.paired,
        "source": recording.source,
    }


def _step_metadata(step: RecordedStep) -> Json:
    return {
        "step_index": step.index,
        "action_type": step.action_type,
        "success": step.success,
        "in_pixels": step.in_pixels,
        "message": step.message,
        "timestamp": step.timestamp,
        "screenshot_path": step.screenshot_path,
    }

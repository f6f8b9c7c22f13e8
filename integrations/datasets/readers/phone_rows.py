"""Rows of phone steps that hold no usable prompt and reply, so that their samples are built."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from envhub.integrations.datasets import gui_steps
from envhub.integrations.datasets.images import ImageLoader
from envhub.integrations.datasets.readers.dialects.tools import tools_of
from envhub.integrations.datasets.readers.dialects.values import objects_in
from envhub.integrations.datasets.recordings import (
    ReadContext,
    RecordedStep,
    Recording,
    Sample,
    fingerprint,
)
from envhub.io.tables import Row
from envhub.tools.calls import load_json

_GOAL = re.compile(r"^Task: (.*?)(?:\n\n|\Z)", re.MULTILINE | re.DOTALL)


def action_line(sample: Sample) -> tuple[str, Any] | None:
    """The reasoning and `mobile_use` arguments of a reply that ends in `Action: {...}`."""
    text = f"\n{sample.reply.content}"
    for label in re.finditer(r"\nAction: *(?=\{)", text):
        action = load_json(text[label.end() :])
        if isinstance(action, dict) and "action" in action:
            return text[: label.start()], action
    return None


def from_fields(row: Row, head: Recording, loader: ImageLoader, context: ReadContext) -> Recording:
    """A recording from a `full_trajectory` row that has steps but no messages."""
    numbered = enumerate(objects_in(row["steps"], "steps"), 1)
    rows = [Row(step, f"{row.where}, step {number}") for number, step in numbered]
    tools = tools_of(row.get("tools"))
    logged = gui_steps.read_steps(rows, loader, context)
    steps = gui_steps.with_samples(logged, head.goal, context, tools=tools)
    return replace(head, task=f"phone/{fingerprint(head.goal)}", steps=steps)


def from_action_lines(
    steps: Sequence[RecordedStep], head: Recording, context: ReadContext
) -> Recording:
    """A recording whose `Action: {...}` replies are rewritten as calls, which agents can parse."""
    samples = [step.sample for step in steps if step.sample]
    shown = "\n\n".join(m.content for s in samples[:1] for m in s.prompt if m.role == "user")
    found = _GOAL.search(shown)
    goal = found[1].strip() if found else shown
    logged = []
    for step, sample in zip(steps, samples, strict=True):
        image = next((m.images[-1] for m in reversed(sample.prompt) if m.images), None)
        logged.append(gui_steps.LoggedStep(replace(step, sample=None), image=image))
    logged = gui_steps.with_replies(logged, list(filter(None, map(action_line, samples))), context)
    steps = gui_steps.with_samples(logged, goal, context)
    return replace(head, task=f"phone/{fingerprint(goal)}", goal=goal, steps=steps)

"""Rows of a phone's steps that hold no usable prompt and reply. Their samples are made anew."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from envhub.errors import DataError
from envhub.images import Image
from envhub.integrations.datasets.gui_steps import (
    LoggedStep,
    read_steps,
    with_replies,
    with_samples,
)
from envhub.integrations.datasets.images import Pictures
from envhub.integrations.datasets.readers.dialects import tools_of, unpacked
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
    """The two parts of a reply that is reasoning, then `Action: ` and `mobile_use`'s arguments."""
    text = f"\n{sample.reply.content}"
    for label in re.finditer(r"\nAction: *(?=\{)", text):
        if isinstance(action := load_json(text[label.end() :]), dict) and "action" in action:
            return text[: label.start()], action
    return None


def from_fields(row: Row, head: Recording, pictures: Pictures, reading: ReadContext) -> Recording:
    if not all(isinstance(step, dict) for step in unpacked(row["steps"])):
        raise DataError("the steps must be a list of objects")
    rows = [Row(s, f"{row.where}, step {n}") for n, s in enumerate(unpacked(row["steps"]), 1)]
    functions = [json.dumps(tool, ensure_ascii=False) for tool in tools_of(row.get("tools"))]
    steps = with_samples(read_steps(rows, pictures, reading), head.goal, reading, (), functions)
    return replace(head, task=f"phone/{fingerprint(head.goal)}", steps=steps)


def from_action_lines(
    steps: Sequence[RecordedStep], head: Recording, reading: ReadContext
) -> Recording:
    """No agent's reply is read in that form, so it is written again as a call."""
    samples = [step.sample for step in steps if step.sample]
    shown = "\n\n".join(m.content for s in samples[:1] for m in s.prompt if m.role == "user")
    goal = found[1].strip() if (found := _GOAL.search(shown)) else shown
    logged = [
        LoggedStep(replace(step, sample=None), image=_last_picture(sample))
        for step, sample in zip(steps, samples, strict=True)
    ]
    logged = with_replies(logged, [*filter(None, map(action_line, samples))], reading)
    steps = with_samples(logged, goal, reading)
    return replace(head, task=f"phone/{fingerprint(goal)}", goal=goal, steps=steps)


def _last_picture(sample: Sample) -> Image | None:
    return next((m.images[-1] for m in reversed(sample.prompt) if m.images), None)

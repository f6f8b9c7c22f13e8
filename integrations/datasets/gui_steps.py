"""Turning logged phone steps into samples in MAI-UI's conversation format."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from envhub.agents import MobileUse, Turn
from envhub.agents.records.messages import Tools
from envhub.errors import ConfigError, DataError
from envhub.gui.actions import BadAction
from envhub.gui.geometry import GRID, Size, to_grid
from envhub.gui.mai_ui import END_KEYS, START_KEYS, read_call, read_reply, write_reply
from envhub.images import Image
from envhub.integrations.datasets.images import ImageLoader, MissingImage, image_size
from envhub.integrations.datasets.prompts import build_samples, task_context
from envhub.integrations.datasets.recordings import ReadContext, RecordedStep, step_fields
from envhub.io.files import open_text
from envhub.io.tables import Row

PHONE: Size = (1080, 2400)
"""The screen size for logs that don't give theirs."""

FINE_SCREEN: Size = (10 * GRID, 10 * GRID)
"""On this screen, reading a reply and writing it again moves no coordinate."""

NO_SCREENSHOT = "the screenshot is missing"
NO_ACTION = "the action can't be read"

POINTS = (*START_KEYS, *END_KEYS)

_SCORE = re.compile(
    r"^\s*(?:score\s*:\s*(\S+).*|([\d.][-+.,\de]*)\s*)$", re.MULTILINE | re.IGNORECASE
)
_RESULT_CHARS = 1 << 16


class LoggedStep(NamedTuple):
    """A step, and the parts of its sample. `response` is what a user or a tool answered."""

    step: RecordedStep
    reply: str = ""
    image: Image | None = None
    response: str = ""


def with_samples(
    logged: Sequence[LoggedStep],
    goal: str,
    context: ReadContext,
    apps: Sequence[str] = (),
    tools: Tools = (),
) -> list[RecordedStep]:
    """The steps with their samples. A step with a problem gets none, but later prompts show it."""
    reply_format = context.agent.reply_format or MobileUse()
    if not isinstance(reply_format, MobileUse):
        raise ConfigError("a phone's logs are written as mobile-use: give no other reply format")
    functions = tuple(json.dumps(tool, ensure_ascii=False) for tool in tools)
    phone = replace(task_context(goal), screen=PHONE, apps=tuple(apps), functions=functions)
    turns = [
        Turn(observation=s.response, image=s.image, anchor="", reply=s.reply, action="", reward=0)
        for s in logged
        if s.reply
    ]
    samples = build_samples(replace(context.agent, reply_format=reply_format), phone, turns)
    paired = [(s.step, next(samples) if s.reply else None) for s in logged]
    return [step if step.problem else replace(step, sample=sample) for step, sample in paired]


def read_steps(rows: Sequence[Row], loader: ImageLoader, context: ReadContext) -> list[LoggedStep]:
    """Steps from rows that have the fields of `trajectory.jsonl`."""
    logged = []
    for number, row in enumerate(rows, 1):
        if "action" not in row:
            raise row.error(f"a step needs an 'action', and has only {', '.join(map(repr, row))}")
        step = RecordedStep(index=number, **step_fields(row))
        images = tuple[Image, ...]()
        try:
            if name := row.get("screenshot_path"):
                images = loader.load(str(name))
        except MissingImage as error:
            step = replace(step, problem=NO_SCREENSHOT)
            context.note(f"{row.where}: {error}")
        except DataError as error:
            raise row.error(str(error)) from error
        logged.append(LoggedStep(step, image=next(iter(images), None)))
    return with_replies(logged, [(row.get("thinking"), row["action"]) for row in rows], context)


def with_replies(
    logged: Sequence[LoggedStep], calls: Sequence[tuple[Any, Any]], context: ReadContext
) -> list[LoggedStep]:
    """The steps with replies, from each one's reasoning and `mobile_use` arguments in any unit."""
    unit = context.coordinates
    if unit == "auto":
        top = max((n for _, action in calls for n in numbers_in(action)), default=0)
        unit = "fractions" if top <= 1 else "pixels" if top > 1000 else "grid"
    replied = []
    for entry, (thinking, arguments) in zip(logged, calls, strict=True):
        size = image_size(entry.image) if entry.image and unit == "pixels" else PHONE
        try:
            on_grid = _on_grid(arguments, unit, size)
            call = f"<tool_call>{json.dumps({'arguments': on_grid})}</tool_call>"
            action = read_reply(call, FINE_SCREEN, "swipe").action
            thought = str(thinking or "").strip().removeprefix("Thought:").strip()
            action_type = "drag" if action.action_type == "drag" else on_grid["action"]
            step = replace(entry.step, action_type=action_type)
            reply = write_reply(action, FINE_SCREEN, thought or None)
        except BadAction:
            step = replace(entry.step, problem=NO_ACTION, success=False)
            reply = ""
        replied.append(entry._replace(step=step, reply=reply))
    return replied


def numbers_in(arguments: Any) -> list[float]:
    """All coordinates among the arguments of a `mobile_use`."""
    points = map(arguments.get, POINTS) if isinstance(arguments, dict) else ()
    return [n for p in points if isinstance(p, list) for n in p if _is_number(n)]


def mobile_call(reply: str) -> tuple[str, dict[str, Any]] | None:
    """The reasoning and the arguments of a reply that calls `mobile_use`."""
    if "mobile_use" not in reply:
        return None
    with suppress(BadAction, ValueError, LookupError, TypeError):
        read = read_reply(reply, FINE_SCREEN, "swipe")
        _, call = read_call(reply)
        return None if read.action.action_type == "mcp" else (read.thinking, call["arguments"])
    return None


def read_score(text: str, where: object) -> float:
    """The score in the text of a `result.txt`."""
    matches = sorted(_SCORE.finditer(text), key=lambda match: not match[1])
    with suppress(ValueError, IndexError):
        score = float((matches[0][1] or matches[0][2]).replace(",", "."))
        if math.isfinite(score):
            return score
    raise DataError(f"{where}: expected a line such as 'score: 1.0' in UTF-8, not {text!r:.60}")


def score_in(folder: Path) -> float | None:
    """The score in a log folder's `result.txt`, or None if the task is unfinished."""
    path = folder / "result.txt"
    if not path.is_file():
        return None
    # Only the score is used, so the reason beside it need not be valid UTF-8.
    with open_text(path, errors="replace") as file:
        text = "\n".join(file.read(_RESULT_CHARS).splitlines())
    return read_score(text, path) if text.strip() else None


def _on_grid(arguments: Any, unit: str, size: Size) -> Mapping[str, Any]:
    if not isinstance(arguments, dict):
        raise BadAction("an action is a JSON object")

    def moved(value: Any, side: int) -> Any:
        if not _is_number(value):
            return None
        far_edge = {"pixels": side, "fractions": 1}.get(unit, GRID + 1)  # some grids end at 1000
        if not 0 <= value <= far_edge:
            raise BadAction("the point is outside the screen")
        if unit == "pixels":
            return to_grid(round(value), side)
        return min(round(value * GRID if unit == "fractions" else value), GRID)

    return arguments | {
        name: [moved(value, size[axis % 2]) for axis, value in enumerate(point)]
        for name, point in arguments.items()
        if name in POINTS and isinstance(point, list)
    }


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e6

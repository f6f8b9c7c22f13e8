"""Steps on a phone, however they were logged, as the samples of MAI-UI's conversation."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from envhub.agents.prompting.mobile_use import MobileUse
from envhub.agents.records.episodes import Turn
from envhub.errors import ConfigError, DataError
from envhub.gui.actions import BadAction
from envhub.gui.geometry import GRID, Size, to_grid
from envhub.gui.mai_ui import ENDS, STARTS, MaiReply, read_reply, write_reply
from envhub.images import Image
from envhub.integrations.datasets.images import MissingPicture, Pictures, size_of
from envhub.integrations.datasets.prompts import opening, rebuild
from envhub.integrations.datasets.recordings import ReadContext, RecordedStep, step_facts
from envhub.io.tables import Row

PHONE: Size = (1080, 2400)
"""The screen of logs that don't show theirs."""

FINE_SCREEN: Size = (10 * GRID, 10 * GRID)
"""On this screen, reading a reply and writing it again moves no coordinate."""

NO_SCREENSHOT = "the screenshot is missing"
NO_ACTION = "the action can't be read"

POINTS = (*STARTS, *ENDS)

_SCORE = re.compile(
    r"^\s*(?:score\s*:\s*(\S+).*|([\d.][-+.,\de]*)\s*)$", re.MULTILINE | re.IGNORECASE
)
_RESULT_BYTES = 1 << 16


class LoggedStep(NamedTuple):
    """A step without its sample, and what that is made from. `response` is a user's or a tool's."""

    step: RecordedStep
    reply: str = ""
    image: Image | None = None
    response: str = ""


def with_samples(
    logged: Sequence[LoggedStep],
    goal: str,
    reading: ReadContext,
    apps: Sequence[str] = (),
    functions: Sequence[str] = (),
) -> list[RecordedStep]:
    """A step with a problem gets no sample, but its reply, if any, stays in later prompts."""
    form = reading.agent.reply_format or MobileUse()
    if not isinstance(form, MobileUse):
        raise ConfigError("a phone's logs are written as mobile-use: give no other reply format")
    setting = replace(opening(goal), screen=PHONE, apps=tuple(apps), functions=tuple(functions))
    turns = [
        Turn(observation=s.response, image=s.image, anchor="", reply=s.reply, action="", reward=0)
        for s in logged
        if s.reply
    ]
    samples = rebuild(replace(reading.agent, reply_format=form), setting, turns)
    paired = [(s.step, next(samples) if s.reply else None) for s in logged]
    return [step if step.problem else replace(step, sample=sample) for step, sample in paired]


def read_steps(rows: Sequence[Row], pictures: Pictures, reading: ReadContext) -> list[LoggedStep]:
    """Rows with the fields of `trajectory.jsonl`."""
    logged = []
    for number, row in enumerate(rows, 1):
        if "action" not in row:
            raise row.error(f"a step needs an 'action', and has only {', '.join(map(repr, row))}")
        step = RecordedStep(index=number, **step_facts(row))
        images = tuple[Image, ...]()
        try:
            if name := row.get("screenshot_path"):
                images = pictures.load(str(name))
        except MissingPicture as error:
            step = replace(step, problem=NO_SCREENSHOT)
            reading.note(f"{row.where}: {error}")
        except DataError as error:
            raise row.error(str(error)) from error
        logged.append(LoggedStep(step, image=next(iter(images), None)))
    return with_replies(logged, [(row.get("thinking"), row["action"]) for row in rows], reading)


def with_replies(
    logged: Sequence[LoggedStep], said: Sequence[tuple[Any, Any]], reading: ReadContext
) -> list[LoggedStep]:
    """From each step's reasoning, and the arguments of its `mobile_use` in any unit."""
    unit = reading.coordinates
    if unit == "auto":
        top = max((n for _, action in said for n in numbers_in(action)), default=0)
        unit = "fractions" if top <= 1 else "pixels" if top > 1000 else "grid"
    done = []
    for entry, (thinking, arguments) in zip(logged, said, strict=True):
        size = size_of(entry.image) if entry.image and unit == "pixels" else PHONE
        try:
            given = _on_grid(arguments, unit, size)
            call = f"<tool_call>{json.dumps({'arguments': given})}</tool_call>"
            action = read_reply(call, FINE_SCREEN, "swipe").action
            thought = str(thinking or "").strip().removeprefix("Thought:").strip()
            kind = "drag" if action.action_type == "drag" else given["action"]
            step = replace(entry.step, action_type=kind)
            reply = write_reply(action, FINE_SCREEN, thought or None)
        except BadAction:
            step = replace(entry.step, problem=NO_ACTION, success=False)
            reply = ""
        done.append(entry._replace(step=step, reply=reply))
    return done


def numbers_in(arguments: Any) -> list[float]:
    """All coordinates among the arguments of a `mobile_use`."""
    points = map(arguments.get, POINTS) if isinstance(arguments, dict) else ()
    return [n for p in points if isinstance(p, list) for n in p if _is_number(n)]


def mobile_call(reply: str) -> tuple[str, dict[str, Any]] | None:
    """The reasoning and the arguments of a reply that calls `mobile_use`."""
    if "mobile_use" not in reply:
        return None
    with suppress(BadAction, ValueError, LookupError, TypeError):
        read: MaiReply = read_reply(reply, FINE_SCREEN, "swipe")
        body = reply.rpartition("</think")[2].partition("<tool_call>")[2].lstrip().lstrip('"')
        call = json.JSONDecoder(strict=False).raw_decode(body.lstrip())[0]
        return None if read.action.action_type == "mcp" else (read.thinking, call["arguments"])
    return None


def read_score(text: str, where: object) -> float:
    """From the text of a `result.txt`."""
    matches = sorted(_SCORE.finditer(text), key=lambda match: not match[1])
    with suppress(ValueError, IndexError):
        if math.isfinite(score := float((matches[0][1] or matches[0][2]).replace(",", "."))):
            return score
    raise DataError(f"{where}: expected a line such as 'score: 1.0', not {text!r:.60}")


def score_in(folder: Path) -> float | None:
    """None if the task is unfinished."""
    if not (path := folder / "result.txt").is_file():
        return None
    try:
        with path.open("rb") as file:
            data = file.read(_RESULT_BYTES)
    except OSError as error:
        raise DataError(f"can't read {path}: {error.strerror}") from error
    text = data.decode(json.detect_encoding(data), errors="replace")
    return read_score("\n".join(text.splitlines()), path) if text.strip() else None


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

    points = {name: p for name in POINTS if isinstance(p := arguments.get(name), list)}
    return arguments | {
        name: [moved(value, size[axis % 2]) for axis, value in enumerate(point)]
        for name, point in points.items()
    }


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e6

"""Reading MobileWorld's log folders and bundles, and folders with a `trajectory.jsonl`."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from envhub.agents import MobileUse
from envhub.envs.devices.apps import Apps
from envhub.errors import DataError
from envhub.gui.actions import Action, BadAction
from envhub.gui.geometry import Size, is_on_screen
from envhub.gui.mai_ui import write_reply
from envhub.gui.responses import Response
from envhub.integrations.datasets.gui_steps import (
    NO_ACTION,
    NO_SCREENSHOT,
    PHONE,
    LoggedStep,
    mobile_call,
    read_score,
    read_steps,
    score_in,
    with_samples,
)
from envhub.integrations.datasets.images import ImageLoader, image_size, read_image
from envhub.integrations.datasets.play_settings import with_agent
from envhub.integrations.datasets.readers.dialects.tools import tools_of
from envhub.integrations.datasets.recordings import (
    ReadContext,
    RecordedStep,
    Recording,
    fingerprint,
    naming_row,
)
from envhub.integrations.exports.lines import MAX_LINE_BYTES
from envhub.io.jsonstream import read_object
from envhub.io.tables import Row, read_json_rows
from envhub.validation import PositiveInt, parse

_ENV = "envhub/MobileWorld-v0"  # so that a task's logs and our own episodes of it are split alike
_STOPS = {"task finished": "success", "task failed": "fail"}
_OFF_SCREEN = "the point is outside the screen, so the step failed"
_ACTION_STARTS = re.compile(r"\bAction:|<tool_call>|<function=|```")
_LABELS = re.compile(r"</?think(?:ing)?>|^[ \t]*Thought:[ \t]*", re.MULTILINE)
_SHOT = re.compile(r".*-(\d+)-(\d+)\.png", re.DOTALL | re.IGNORECASE)


def read_bundle(path: Path, context: ReadContext) -> Iterator[Recording]:
    """The recordings in a MobileWorld bundle. It is read twice, as the screen's size comes last."""
    meta = {}
    for name, value in read_object(path):
        if name == "_meta" and isinstance(value, dict):
            meta = value
    width, height = (
        parse(PositiveInt, meta.get(key) or default, f"{path}: _meta.{key}", strict=True)
        for key, default in zip(("original_width", "original_height"), PHONE, strict=True)
    )
    for name, run in read_object(path):
        if name != "_meta":
            row = _as_row(run, f"{path}, task {name}")
            with naming_row(row):
                result = row.get("result")
                score = read_score(result, row.where) if result else None
                recording = _recording(name, row, (width, height), None, context)
            yield replace(recording, score=score)


def read_log_folder(path: Path, context: ReadContext) -> Iterator[Recording]:
    """The recordings of the MobileWorld log folder whose `traj.json` is `path`."""
    folder = path.absolute().parent
    score = score_in(path.parent)
    name = re.sub(r"\.\d+$", "", folder.name)  # as `envhub export` numbers a task's episodes
    shots: dict[str, dict[int, Path]] = {}
    for shot in sorted((path.parent / "screenshots").glob("*")):
        found = _SHOT.fullmatch(shot.name)
        if found and not _is_stray(shot.name):
            shots.setdefault(found[1], {})[int(found[2])] = shot
    runs = [(key, run) for key, run in read_object(path) if key != "token_usage"]
    for key, run in runs or [("0", {"traj": []})]:
        row = _as_row(run, str(path))
        with naming_row(row):
            recording = _recording(name, row, PHONE, shots.get(key), context)
        yield replace(recording, score=score)


def read_trajectory(path: Path, context: ReadContext) -> Iterator[Recording]:
    """The recording in a phone recorder's `trajectory.jsonl`."""
    rows = [*context.until_cut(read_json_rows(path, MAX_LINE_BYTES))]
    goal = next((str(row["instruction"]) for row in rows if row.get("instruction")), "")
    if rows and not goal:
        raise rows[0].error("there is no 'instruction'")
    logged = read_steps(rows, ImageLoader(path.parent, context.load_images), context)
    yield Recording(
        source=str(path),
        task=f"phone/{fingerprint(goal)}",
        goal=goal,
        score=score_in(path.parent),
        settings=_settings(context),
        steps=with_samples(logged, goal, context),
    )


def _settings(context: ReadContext) -> str:
    agent = context.agent
    return with_agent("", replace(agent, reply_format=agent.reply_format or MobileUse()))


def reasoning_in(prediction: str) -> str:
    """The text of any agent's reply before its first action, which is the one that was taken."""
    if call := mobile_call(prediction):
        return call[0]
    thought, closed, rest = prediction.partition("</think")
    rest = _ACTION_STARTS.split(rest.partition(">")[2] if closed else prediction, maxsplit=1)[0]
    texts = (_LABELS.sub("", text).strip() for text in (thought if closed else "", rest))
    return "\n".join(text for text in texts if text and not text.startswith("{"))


def _is_stray(name: str) -> bool:
    """Whether a file is not a plain screenshot. A marked one would give away the answer."""
    return name.startswith(("marked-", "._")) or "_backup_" in name


def _as_row(value: Any, where: str) -> Row:
    if not (isinstance(value, dict) and isinstance(value.get("traj"), list)):
        raise DataError(f"{where}: expected an object with a list named 'traj'")
    return Row(value, where)


def _recording(
    name: str, run: Row, size: Size, shots: Mapping[int, Path] | None, context: ReadContext
) -> Recording:
    logged = []
    for number, entry in enumerate(run["traj"], 1):
        step = RecordedStep(index=number)
        image = None
        answer = _response(entry)
        shot = shots.get(entry.get("step", number)) if shots else None
        if shot:
            image = read_image(shot)
            step = replace(step, screenshot_path=str(shot))
            size = image_size(image)
        elif shots and context.load_images and not answer:
            step = replace(step, problem=NO_SCREENSHOT)
            context.note(f"{run.where}, step {number}: {NO_SCREENSHOT}")
        step, reply = _target(step, entry, size)
        logged.append(LoggedStep(step, reply, image if context.load_images else None, answer))
    if logged and context.load_images and not shots:
        context.note("Some logs have no screenshots: their prompts hold the goal and replies only")
    goal = str(run["traj"][0]["task_goal"]) if logged else ""
    steps = with_samples(logged, goal, context, Apps().names, tools_of(run.get("tools")))
    return Recording(
        source=run.where, task=f"{_ENV}/{name}", goal=goal, settings=_settings(context), steps=steps
    )


def _target(step: RecordedStep, entry: Mapping[str, Any], size: Size) -> tuple[RecordedStep, str]:
    """The step and its reply. A reply that gave no action is kept, as a failed step."""
    prediction = str(entry.get("prediction") or "")
    with suppress(BadAction):
        action = Action.from_json(entry.get("action"))
        if action.action_type == "unknown" and prediction.strip():
            return replace(step, action_type="unknown", success=False), prediction
        if action.action_type == "answer" and action.text in _STOPS:
            action = Action("finished", text=_STOPS[action.text])
        typed = replace(step, action_type=action.action_type)
        if not is_on_screen(action, size):  # no reply can say it
            return replace(typed, problem=_OFF_SCREEN, success=False), ""
        if action.action_type != "unknown":
            reply = write_reply(action, size, reasoning_in(prediction) or None)
            return replace(typed, success=_is_complete(action)), reply
    return replace(step, problem=NO_ACTION, success=False), ""


def _is_complete(action: Action) -> bool:
    try:
        action.check_complete()
    except BadAction:
        return False
    return True


def _response(entry: Mapping[str, Any]) -> str:
    """What a user or a tool answered, in the form of an observation's first line."""
    if entry.get("ask_user_response") is not None:
        return str(Response("ask_user", str(entry["ask_user_response"])))
    result = entry.get("tool_call")
    if result is None:
        return ""
    if isinstance(result, list) and all(isinstance(b, dict) and "text" in b for b in result):
        result = "\n".join(str(block["text"]) for block in result)
    text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
    return str(Response("mcp", text))

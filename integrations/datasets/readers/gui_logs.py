"""Reading MobileWorld's log folders and bundles, and folders with a `trajectory.jsonl`."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from envhub.agents.prompting.mobile_use import MobileUse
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
from envhub.integrations.datasets.images import Pictures, read_picture, size_of
from envhub.integrations.datasets.play_settings import with_agent
from envhub.integrations.datasets.readers.dialects import tools_of
from envhub.integrations.datasets.recordings import (
    ReadContext,
    RecordedStep,
    Recording,
    explained,
    fingerprint,
)
from envhub.integrations.exports.lines import MAX_LINE_BYTES
from envhub.io.jsonstream import read_object
from envhub.io.tables import Row, read_json_rows

_ENV = "envhub/MobileWorld-v0"  # so that a task's logs and our own episodes of it are split alike
_STOPS = {"task finished": "success", "task failed": "fail"}
_MISSED = "the point is outside the screen, so the step failed"
_ACTION_STARTS = re.compile(r"\bAction:|<tool_call>|<function=|```")
_LABELS = re.compile(r"</?think(?:ing)?>|^[ \t]*Thought:[ \t]*", re.MULTILINE)
_SHOT = re.compile(r".*-(\d+)-(\d+)\.png", re.DOTALL | re.IGNORECASE)


def read_bundle(path: Path, reading: ReadContext) -> Iterator[Recording]:
    """In two passes, since the screen's size comes last."""
    size = PHONE
    for name, meta in read_object(path):
        if name == "_meta" and isinstance(meta, dict):
            size = meta.get("original_width") or PHONE[0], meta.get("original_height") or PHONE[1]
    if not all(type(side) is int and side > 0 for side in size):
        raise DataError(f"{path}: the screen's size in _meta can't be {size!r:.60}")
    for name, run in read_object(path):
        if name != "_meta":
            row = _as_row(run, f"{path}, task {name}")
            with explained(row):
                result = row.get("result")
                score = read_score(result, row.where) if result else None
                recording = _recording(name, row, size, None, reading)
            yield replace(recording, score=score)


def read_log_folder(path: Path, reading: ReadContext) -> Iterator[Recording]:
    """`path` is a `traj.json`."""
    folder = path.absolute().parent
    score = score_in(path.parent)
    name = re.sub(r"\.\d+$", "", folder.name)  # as `envhub export` numbers a task's episodes
    shots: dict[str, dict[int, Path]] = {}
    for shot in sorted((path.parent / "screenshots").glob("*")):
        if (found := _SHOT.fullmatch(shot.name)) and not _is_stray(shot.name):
            shots.setdefault(found[1], {})[int(found[2])] = shot
    runs = [(key, run) for key, run in read_object(path) if key != "token_usage"]
    for key, run in runs or [("0", {"traj": []})]:
        with explained(row := _as_row(run, str(path))):
            recording = _recording(name, row, PHONE, shots.get(key), reading)
        yield replace(recording, score=score)


def read_trajectory(path: Path, reading: ReadContext) -> Iterator[Recording]:
    rows = [*reading.until_cut(read_json_rows(path, MAX_LINE_BYTES))]
    goal = next((str(row["instruction"]) for row in rows if row.get("instruction")), "")
    if rows and not goal:
        raise rows[0].error("there is no 'instruction'")
    logged = read_steps(rows, Pictures(path.parent, reading.pictures), reading)
    yield Recording(
        source=str(path),
        task=f"phone/{fingerprint(goal)}",
        goal=goal,
        score=score_in(path.parent),
        settings=_settings(reading),
        steps=with_samples(logged, goal, reading),
    )


def _settings(reading: ReadContext) -> str:
    agent = reading.agent
    return with_agent("", replace(agent, reply_format=agent.reply_format or MobileUse()))


def reasoning_in(prediction: str) -> str:
    """What any agent's reply says before its first action, which is the one that was taken."""
    if call := mobile_call(prediction):
        return call[0]
    thought, closed, rest = prediction.partition("</think")
    rest = _ACTION_STARTS.split(rest.partition(">")[2] if closed else prediction, maxsplit=1)[0]
    texts = (_LABELS.sub("", text).strip() for text in (thought if closed else "", rest))
    return "\n".join(text for text in texts if text and not text.startswith("{"))


def _is_stray(name: str) -> bool:
    """Marked screenshots show the answer."""
    return name.startswith(("marked-", "._")) or "_backup_" in name


def _as_row(value: Any, where: str) -> Row:
    if not (isinstance(value, dict) and isinstance(value.get("traj"), list)):
        raise DataError(f"{where}: expected an object with a list named 'traj'")
    return Row(value, where)


def _recording(
    name: str, run: Row, size: Size, shots: Mapping[int, Path] | None, reading: ReadContext
) -> Recording:
    logged = []
    for number, given in enumerate(run["traj"], 1):
        step = RecordedStep(index=number)
        image = None
        answer = _response(given)
        if shots and (shot := shots.get(given.get("step", number))):
            image = read_picture(shot)
            step = replace(step, screenshot_path=str(shot))
            size = size_of(image)
        elif shots and reading.pictures and not answer:
            step = replace(step, problem=NO_SCREENSHOT)
            reading.note(f"{run.where}, step {number}: {NO_SCREENSHOT}")
        step, reply = _target(step, given, size)
        logged.append(LoggedStep(step, reply, image if reading.pictures else None, answer))
    if logged and reading.pictures and not shots:
        reading.note("Some logs have no screenshots: their prompts hold the goal and replies only")
    goal = str(run["traj"][0]["task_goal"]) if logged else ""
    functions = [json.dumps(tool, ensure_ascii=False) for tool in tools_of(run.get("tools"))]
    steps = with_samples(logged, goal, reading, Apps().names, functions)
    return Recording(
        source=run.where, task=f"{_ENV}/{name}", goal=goal, settings=_settings(reading), steps=steps
    )


def _target(step: RecordedStep, given: Mapping[str, Any], size: Size) -> tuple[RecordedStep, str]:
    """A reply that gave no action stays as it was, and is a failed step."""
    prediction = str(given.get("prediction") or "")
    with suppress(BadAction):
        action = Action.from_json(given.get("action"))
        if action.action_type == "unknown" and prediction.strip():
            return replace(step, action_type="unknown", success=False), prediction
        if action.action_type == "answer" and action.text in _STOPS:
            action = Action("finished", text=_STOPS[action.text])
        if not is_on_screen(action, size):  # no reply can say it
            return replace(step, action_type=action.action_type, problem=_MISSED, success=False), ""
        if action.action_type != "unknown":
            reply = write_reply(action, size, reasoning_in(prediction) or None)
            return replace(step, action_type=action.action_type, success=_runs(action)), reply
    return replace(step, problem=NO_ACTION, success=False), ""


def _runs(action: Action) -> bool:
    try:
        action.check_complete()
    except BadAction:
        return False
    return True


def _response(given: Mapping[str, Any]) -> str:
    """As the first line of an observation has it."""
    if (answer := given.get("ask_user_response")) is not None:
        return str(Response("ask_user", str(answer)))
    if (result := given.get("tool_call")) is None:
        return ""
    if isinstance(result, list) and all(isinstance(b, dict) and "text" in b for b in result):
        result = "\n".join(str(block["text"]) for block in result)
    text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
    return str(Response("mcp", text))

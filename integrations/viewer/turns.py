"""An episode and its prompts, as the page shows them."""

import io
import json

import PIL.Image

from envhub.agents import Episode, Trajectory, Turn
from envhub.agents.prompting.formats import ACTION_SEPARATOR
from envhub.agents.records.codec import Json
from envhub.agents.storage.store import StoreEntry
from envhub.gui.actions import POINTING, Action, BadAction
from envhub.gui.geometry import Size, is_on_screen, stroke
from envhub.gui.screen import ListedElement, find_element
from envhub.integrations.viewer.results import result_json, seats_of
from envhub.own_info import leaves

_EPISODE_KEYS = ("termination", "score", "success", "task_type", "look_ahead")
_EPISODE_TEXTS = ("instruction", "last_observation", "submission", "error", "traceback")
_STROKES = ("drag", "swipe", "scroll")
_TURN_KEYS = ("observation", "reply", "action", "reward", "advantage", "valid", "well_formed")


def in_order(episode: Episode) -> list[tuple[Trajectory, Turn]]:
    """All turns with their trajectories, in the order in which they were played."""
    pairs = [(trajectory, turn) for trajectory in episode.trajectories for turn in trajectory.turns]
    return sorted(pairs, key=lambda pair: pair[1].clock or 0)


def speaker_of(episode: Episode, trajectory: Trajectory) -> str:
    """The name to show for a trajectory's agent, or nothing if the episode has only one."""
    name = f"{trajectory.agent} ({trajectory.player})" if trajectory.player else trajectory.agent
    return name if len(episode.trajectories) > 1 else ""


def episode_json(entry: StoreEntry) -> Json:
    """An episode without its prompts, which together grow with the square of its length."""
    episode = entry.episode
    place = {"id": entry.id, "phase": entry.phase, "iteration": entry.iteration}
    turns = [_turn(turn) | {"speaker": speaker_of(episode, t)} for t, turn in in_order(episode)]
    fields = {name: getattr(episode, name) for name in (*_EPISODE_KEYS, *_EPISODE_TEXTS)}
    task = {"env": episode.task.env, "task": episode.task.id, "seed": str(episode.seed)}
    result = result_json(episode.termination, episode.score, episode.success, seats_of(episode))
    return place | fields | task | {"result": result, "turns": turns}


def prompt_json(turn: Turn) -> Json:
    """The messages and tools that a turn's model was given. Images are named by their digests."""
    messages = [
        {"role": m.role, "content": m.content, "images": [image.digest for image in m.images]}
        for m in (turn.chat.prompt if turn.chat else ())
    ]
    return {"messages": messages, "tools": [dict(t) for t in turn.chat.tools] if turn.chat else []}


def label_of(turn: Turn) -> str:
    """A turn's action in short. A GUI's JSON becomes its values, as in `click 120 300`.

    An index is followed by what it names, as in `click [3] button "Save"`.
    """
    if not (action := _gui_action(turn.action)):
        return turn.action
    values = action.to_json()
    if element := _element(action, turn):
        values["index"] = f"[{action.index}] {element.description}"
    return " ".join(map(str, values.values()))


def _turn(turn: Turn) -> Json:
    # Only a turn's first action met this observation.
    action = _gui_action(turn.action) or _gui_action(turn.action.partition(ACTION_SEPARATOR)[0])
    element = _element(action, turn) if action else None
    if action and element and element.centre:
        action = action._replace(x=element.centre[0], y=element.centre[1])
    names = (*_TURN_KEYS, "finish_reason", "aside", "expert_reply")
    return {name: getattr(turn, name) for name in names} | {
        "label": label_of(turn),
        "has_prompt": turn.chat is not None,
        "element": element.line if element else None,
        "screenshot": _screenshot(turn, action),
        "info": [(name, _as_text(value)) for name, value in leaves(turn.info)],
    }


def _as_text(value: object) -> str:
    """It is written here, since a browser would round a large integer."""
    return value if value and isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _element(action: Action, turn: Turn) -> ListedElement | None:
    return None if action.index is None else find_element(turn.observation, action.index)


def _screenshot(turn: Turn, action: Action | None) -> Json | None:
    if not turn.image:
        return None
    try:
        size = PIL.Image.open(io.BytesIO(turn.image.data)).size
    except (OSError, ValueError, PIL.Image.DecompressionBombError):
        return None
    return {"digest": turn.image.digest, "size": size} | (_marks(action, size) if action else {})


def _marks(action: Action, size: Size) -> Json:
    """A `ring` at the point that an action names, and an `arrow` along a stroke."""
    point = None if None in (action.x, action.y) else (action.x, action.y)
    if not is_on_screen(action, size) or (action.index is not None and not point):
        return {}
    if action.action_type in _STROKES:
        arrow = stroke(action, size)
        ring = point if point and action.action_type == "scroll" else arrow[:2]
        return {"ring": ring, "arrow": arrow}
    return {"ring": point} if action.action_type in (*POINTING, "input_text") else {}


def _gui_action(text: str) -> Action | None:
    try:
        action = Action.parse(text)
        action.check_complete()
    except BadAction:
        return None
    return action

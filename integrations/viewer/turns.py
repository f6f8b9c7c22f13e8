"""An episode and its prompts, as the page shows them."""

import io

import PIL.Image

from envhub.agents import Episode, Message, Trajectory, Turn
from envhub.agents.prompting.formats import ACTION_SEPARATOR
from envhub.agents.records.codec import Json
from envhub.agents.storage.store import StoreEntry
from envhub.gui.actions import TAPS, Action, BadAction
from envhub.gui.geometry import Size, stroke
from envhub.images import Image

_OF_EPISODE = ("termination", "score", "success", "task_type", "instruction", "last_observation")
_OF_TURN = ("observation", "reply", "action", "reward", "advantage", "valid", "well_formed")


def in_order(episode: Episode) -> list[tuple[Trajectory, Turn]]:
    """In a game, the seats' turns as they were played."""
    pairs = [(trajectory, turn) for trajectory in episode.trajectories for turn in trajectory.turns]
    return sorted(pairs, key=lambda pair: pair[1].clock or 0)


def speaker_of(episode: Episode, trajectory: Trajectory) -> str:
    """Empty where there is only one."""
    name = trajectory.agent + f" ({trajectory.player})" * bool(trajectory.player)
    return name if len(episode.trajectories) > 1 else ""


def episode_json(entry: StoreEntry) -> Json:
    """Without the prompts, which together grow with the square of its length."""
    episode = entry.episode
    place = {"id": entry.id, "phase": entry.phase, "iteration": entry.iteration}
    turns = [_turn(turn) | {"speaker": speaker_of(episode, own)} for own, turn in in_order(episode)]
    facts = {name: getattr(episode, name) for name in (*_OF_EPISODE, "error", "look_ahead")}
    return place | facts | {"env": episode.task.env, "task": episode.task.id, "turns": turns}


def prompt_json(turn: Turn) -> Json:
    messages, tools = (turn.chat.prompt, turn.chat.tools) if turn.chat else ((), ())
    return {"messages": [*map(_message, messages)], "tools": [dict(tool) for tool in tools]}


def label_of(turn: Turn) -> str:
    """Its action in short. A GUI's JSON becomes its values, as in `click 120 300`."""
    action = _gui_action(turn.action)
    return " ".join(map(str, action.to_json().values())) if action else turn.action


def _turn(turn: Turn) -> Json:
    names = (*_OF_TURN, "finish_reason", "aside", "expert_reply")
    return {name: getattr(turn, name) for name in names} | {
        "label": label_of(turn),
        "has_prompt": turn.chat is not None,
        "screenshot": turn.image and _screenshot(turn.image, turn.action),
    }


def _message(message: Message) -> Json:
    images = [image.digest for image in message.images]
    return {"role": message.role, "content": message.content, "images": images}


def _screenshot(image: Image, text: str) -> Json | None:
    """Of several actions only the first is drawn, as the others met later screens."""
    try:
        size = PIL.Image.open(io.BytesIO(image.data)).size
    except (OSError, ValueError, PIL.Image.DecompressionBombError):
        return None
    action = _gui_action(text) or _gui_action(text.partition(ACTION_SEPARATOR)[0])
    return {"digest": image.digest, "size": size, "mark": action and _mark(action, size)}


def _mark(action: Action, size: Size) -> tuple[int, ...] | None:
    """A point, or the start and the end of the finger's way."""
    if action.action_type in ("drag", "swipe", "scroll"):
        return stroke(action, size)
    if action.action_type in (*TAPS, "input_text") and None not in (action.x, action.y):
        return action.x or 0, action.y or 0
    return None


def _gui_action(text: str) -> Action | None:
    try:
        action = Action.parse(text)
        action.check_complete()
    except BadAction:
        return None
    return action

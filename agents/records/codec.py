"""Episodes as plain JSON data, and back.

It is written by hand, because records refer to earlier turns and to images by their index.
"""

import base64
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from envhub.agents.records.episodes import Episode, Task, Trajectory, Turn
from envhub.agents.records.messages import Message, Parts, ToolCall
from envhub.agents.records.model_calls import ChatRecord, Constraint, TokenRecord, Usage
from envhub.images import Image
from envhub.own_info import as_plain

Json = dict[str, Any]


def _write_inline(image: Image) -> Json:
    return {"media_type": image.media_type, "data": base64.b64encode(image.data).decode()}


def _read_inline(data: Json) -> Image:
    return Image(base64.b64decode(data["data"]), data["media_type"])


def to_json(episode: Episode, write_image: Callable[[Image], Any] = _write_inline) -> Json:
    """The episode as JSON data, with an object for each record.

    `earlier` becomes the index of that turn. Each image is written once, in `images`, and records
    give its index.
    """
    images: dict[Image, int] = {}
    data = {name: getattr(episode, name) for name in Episode.__dataclass_fields__}  # no subclass's
    return data | {
        "task": _fields(episode.task),
        "trajectories": [_write_trajectory(t, images) for t in episode.trajectories],
        "images": [write_image(image) for image in images],
    }


def from_json(
    data: Mapping[str, Any], read_image: Callable[[Any], Image] = _read_inline
) -> Episode:
    """The episode that `to_json` wrote. Its values are not checked."""
    data = dict(data)
    images = [read_image(image) for image in data.pop("images", ())]
    trajectories = tuple(_read_trajectory(t, images) for t in data["trajectories"])
    return Episode(**{**data, "task": Task(**data["task"]), "trajectories": trajectories})


def records_to_json(records: Iterable[TokenRecord], write_image: Callable[[Image], Any]) -> Json:
    """Token records alone, in the form that they have within an episode."""
    images: dict[Image, int] = {}
    indices = dict[int, int]()
    written = []
    for index, record in enumerate(records):
        written.append(_write_tokens(record, indices.get(id(record.earlier)), images))
        indices[id(record)] = index
    return {"records": written, "images": [write_image(image) for image in images]}


def records_from_json(
    data: Mapping[str, Any], read_image: Callable[[Any], Image]
) -> list[TokenRecord]:
    """The records that `records_to_json` wrote."""
    images = [read_image(image) for image in data["images"]]
    records = list[TokenRecord]()
    for record in data["records"]:
        earlier = None if record["earlier"] is None else records[record["earlier"]]
        records.append(_read_tokens(record, earlier, images))
    return records


def _fields(record: Any) -> Json:
    return {name: getattr(record, name) for name in record.__dataclass_fields__}


def _write_trajectory(trajectory: Trajectory, images: dict[Image, int]) -> Json:
    turns = []
    indices = dict[int, int]()
    for index, turn in enumerate(trajectory.turns):
        data = _fields(turn)
        data["info"] = as_plain(turn.info)  # a workflow may have put any value there
        if turn.image:
            data["image"] = images.setdefault(turn.image, len(images))
        if tokens := turn.tokens:
            data["tokens"] = _write_tokens(tokens, indices.get(id(tokens.earlier)), images)
            indices[id(tokens)] = index
        if chat := turn.chat:
            data["chat"] = _write_chat(chat, indices.get(id(chat.earlier)), images)
            indices[id(chat)] = index
        turns.append(data)
    return _fields(trajectory) | {"turns": turns}


def _write_tokens(tokens: TokenRecord, earlier: int | None, images: dict[Image, int]) -> Json:
    data = _fields(tokens) | {
        "earlier": earlier,
        "constraint": tokens.constraint and _write_constraint(tokens.constraint),
        "images": [images.setdefault(image, len(images)) for image in tokens.images],
    }
    if earlier is None:  # it may be in another trajectory
        data |= {"kept": 0, "suffix": tokens.prompt_ids}
    return data


def _write_constraint(constraint: Constraint) -> Json:
    data = _fields(constraint)
    if not constraint.grammars:
        del data["grammars"]
    return data


def _write_chat(chat: ChatRecord, earlier: int | None, images: dict[Image, int]) -> Json:
    before = None if earlier is None else chat.earlier
    return {
        "earlier": earlier,
        "kept": chat.kept if before else 0,
        "suffix": [_write_message(m, images) for m in (chat.suffix if before else chat.prompt)],
        "tools": None if before and before.tools == chat.tools else chat.tools,
        "reply": _write_message(chat.reply, images),
        "usage": chat.usage and _fields(chat.usage),
    }


def _write_message(message: Message, images: dict[Image, int]) -> Json:
    data: Json = {"role": message.role, "content": message.content}
    if message.images:
        data["images"] = [images.setdefault(image, len(images)) for image in message.images]
    if parts := message.parts:
        data["parts"] = _write_parts(parts)
    if message.call_id or message.failed:
        data |= {"call_id": message.call_id, "failed": message.failed}
    return data


def _write_parts(parts: Parts) -> Json:
    """The parts, with only those flags that are not at their defaults."""
    data = _fields(parts) | {"calls": [_fields(call) for call in parts.calls]}
    usual = Parts(parts.text, parts.reasoning)
    for flag in ("cut_off", "malformed", "reasoned"):
        if data[flag] == getattr(usual, flag):
            del data[flag]
    return data


def _read_trajectory(data: Mapping[str, Any], images: list[Image]) -> Trajectory:
    turns: list[Turn] = []
    for turn in map(_with_tuples, data["turns"]):
        turn["info"] = as_plain(turn.get("info") or {})
        if turn.get("image") is not None:
            turn["image"] = images[turn["image"]]
        if (tokens := turn["tokens"]) is not None:
            before = None if tokens["earlier"] is None else turns[tokens["earlier"]].tokens
            turn["tokens"] = _read_tokens(tokens, before, images)
        if chat := turn.get("chat"):
            earlier = None if chat["earlier"] is None else turns[chat["earlier"]].chat
            turn["chat"] = ChatRecord(
                earlier=earlier,
                kept=chat["kept"],
                suffix=tuple(_read_message(message, images) for message in chat["suffix"]),
                tools=earlier.tools if earlier and chat["tools"] is None else tuple(chat["tools"]),
                reply=_read_message(chat["reply"], images),
                usage=chat["usage"] and Usage(**chat["usage"]),
            )
        turns.append(Turn(**turn))
    return Trajectory(**{**data, "turns": tuple(turns)})


def _read_tokens(
    data: Mapping[str, Any], earlier: TokenRecord | None, images: Sequence[Image]
) -> TokenRecord:
    tokens = _with_tuples({**data, "earlier": earlier})
    tokens["images"] = tuple(images[index] for index in tokens.get("images", ()))
    if tokens["constraint"] is not None:
        given = {name: value for name, value in tokens["constraint"].items() if value is not None}
        tokens["constraint"] = Constraint(**_with_tuples(given))
    return TokenRecord(**tokens)


def _read_message(data: Mapping[str, Any], images: list[Image]) -> Message:
    if parts := data.get("parts"):
        given = {name: value for name, value in parts.items() if value is not None}
        given["calls"] = tuple(ToolCall(**call) for call in parts["calls"])
        parts = Parts(**given)
    message_images = tuple(images[index] for index in data.get("images") or ())
    return Message(**{**data, "images": message_images, "parts": parts})


def _with_tuples(data: Mapping[str, Any]) -> Json:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in data.items()}

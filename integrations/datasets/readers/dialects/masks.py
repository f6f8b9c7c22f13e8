"""Which replies of a chat are learned, by the marks of the usual trainers."""

from collections.abc import Mapping, Sequence
from typing import Any

from envhub.agents.records.codec import Json
from envhub.errors import DataError
from envhub.integrations.datasets.readers.dialects.values import given, literal

AS_HISTORY = {"weight": 0}
"""The mark on a reply that is shown, but not learned."""

_LEARN = ["weight", "loss_weight", "loss_scale", "loss", "loss_mask", "step_loss_mask"]
_LEARN += ["train", "training", "trainable", "learn", "compute_loss", "is_target"]
_SKIP = ("masked", "ignore", "no_loss")
_PARTIAL = ("train_detail", "train_details", "training_detail")
_KEYS = frozenset((*_LEARN, *_SKIP, *_PARTIAL, "mask"))
_ROW_KEYS = ["weight", "loss_weight", "loss_scale", "loss_mask", "train", "trainable", "weights"]
_ROW_KEYS += ["loss_masks", "train_mask", "assistant_masks", "completion_mask", "response_mask"]
_WORDS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}
_PROMPT_ROLES = {"user", "system", "human"}


def truth_of(value: Any) -> bool | None:
    """True or false for a Boolean, for 0 or 1, and for the text of these. Otherwise None."""
    return _WORDS.get(str(value).strip().lower())


def is_target(entry: Mapping[str, Any]) -> bool:
    """Whether a message that `read_turns` gave is a reply to train on, and not only history."""
    return entry["role"] == "assistant" and entry.get("weight") != 0


def asks_for_loss(message: Mapping[str, Any]) -> bool:
    """Whether a message has a mark that asks for it to be learned."""
    return any(truth_of(message[key]) for key in _KEYS & message.keys() if key in _LEARN)


def is_masked(message: Mapping[str, Any]) -> bool:
    """Whether a reply's marks make it only history."""
    marks = _marks(message)
    marks += [False] if message.get("label") is False else []
    content = message.get("content")
    if isinstance(content, list):
        parts = {all(_marks(part)) for part in content if isinstance(part, dict)}
        if len(parts) > 1:
            raise DataError("a message's parts have different masks: a reply is learned whole")
        marks += [False] if False in parts else []
    return not all(marks)


def with_row_masks(row: Mapping[str, Any], messages: list[Json], replies: list[int]) -> list[Json]:
    """The messages, marked by the masks in the row's own columns. `replies` are their indices."""
    hidden = set[int]()
    for key in given(row, _ROW_KEYS):
        value = row[key]
        values = literal(value) if isinstance(value, str) and value.startswith("[") else value
        if not isinstance(values, list):
            values = [value] * len(replies)
        if len(values) not in (len(messages), len(replies)):
            raise DataError(
                f"{key!r} has {len(values)} values for {len(messages)} messages: give one for each "
                "message or for each reply, since a reply is learned whole"
            )
        places: Sequence[int] = range(len(messages)) if len(values) == len(messages) else replies
        flags = {at: flag for at, flag in zip(places, values, strict=True) if at in replies}
        hidden |= {at for at, flag in flags.items() if not _flag(key, flag)}
    if given(row, ["mask_history"]) and _flag("mask_history", row["mask_history"]):
        hidden |= {*replies[:-1]}
    if given(row, ["mask"]) and not {*str(row["mask"]).lower().split(",")} <= _PROMPT_ROLES:
        raise _ambiguous()
    return [
        message | AS_HISTORY if at in hidden else message for at, message in enumerate(messages)
    ]


def _marks(fields: Mapping[str, Any]) -> list[bool]:
    """For each mark on a message or on a part of one, whether it asks for learning."""
    marks = []
    for key in given(fields, sorted(_KEYS & fields.keys())):
        if key == "mask":
            raise _ambiguous()
        if key in _PARTIAL:
            raise DataError(f"{key!r} masks a part of a reply, and a reply is learned whole")
        marks.append(_flag(key, fields[key]) != (key in _SKIP))
    return marks


def _flag(key: str, value: Any) -> bool:
    truths = {truth_of(item) for item in (value if isinstance(value, list) else [value])}
    if truths not in ({True}, {False}):
        raise DataError(
            f"{key!r} must be 0, 1, true or false, not {value!r:.40}: a reply is learned whole, "
            "or not at all"
        )
    return truths == {True}


def _ambiguous() -> DataError:
    return DataError(
        "'mask' marks what is learned in some files, and what is not in others: rename it to "
        "'train' or to 'masked'"
    )

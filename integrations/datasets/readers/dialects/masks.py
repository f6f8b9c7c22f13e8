"""Which replies of a chat are learned, by the marks of the usual trainers."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from envhub.agents.records.codec import Json
from envhub.errors import DataError
from envhub.integrations.datasets.readers.dialects.values import given, literal

AS_HISTORY = {"weight": 0}
"""The mark on a reply that is shown, but not learned."""

# The marks of OpenAI, ms-swift, slime, axolotl, Tinker and torchtune.
_LEARN = ["weight", "loss", "loss_scale", "loss_weight", "loss_mask", "step_loss_mask"]
_LEARN += ["train", "training", "trainable"]
_SKIP = "masked"
_ROW_KEYS = ("weight", "weights", "loss_weight", "loss_scale", "loss_mask", "train", "trainable")
# Any other field with such a name may be a mask too, and it could have either meaning.
_LIKE_A_MASK = re.compile(r"(?<![a-z])(?:loss|mask|train|weight|learn|ignore|is_target)")
_LIKE_A_ROW_MASK = re.compile(r"(?<![a-z])loss|(?<!attention_)mask|train_(?:on|last)|to_train")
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
    return any(truth_of(message[key]) for key in message.keys() & _LEARN)


def is_masked(message: Mapping[str, Any]) -> bool:
    """Whether a reply's marks make it only history."""
    marks = _marks(message)
    marks += [False] if truth_of(message.get("label")) is False else []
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
    _refuse_unknown_masks(row)
    verdicts = ["labels"] if _is_booleans(row.get("labels")) else []
    for key in given(row, [*_ROW_KEYS, *verdicts]):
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
    return [
        message | AS_HISTORY if at in hidden else message for at, message in enumerate(messages)
    ]


def _refuse_unknown_masks(row: Mapping[str, Any]) -> None:
    """Refuse a column that seems to say what is learned. A number, such as a loss, does not."""
    for key in given(row, filter(_LIKE_A_ROW_MASK.search, row)):
        value = row[key]
        if key == "mask":  # NeMo's names the roles that are not learned
            is_mask = not {*str(value).lower().split(",")} <= _PROMPT_ROLES
        else:
            is_mask = isinstance(value, bool | list) and key not in (*_ROW_KEYS, "mask_history")
        if is_mask:
            raise _unknown(key)


def _is_booleans(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, bool) for item in value)


def _marks(fields: Mapping[str, Any]) -> list[bool]:
    """For each mark on a message or on a part of one, whether it asks for learning."""
    marks = []
    for key in given(fields, filter(_LIKE_A_MASK.search, fields)):
        if key in _LEARN or key == _SKIP:
            marks.append(_flag(key, fields[key]) != (key == _SKIP))
        elif "detail" in key:  # axolotl's offsets
            raise DataError(f"{key!r} masks a part of a reply, and a reply is learned whole")
        elif not isinstance(fields[key], str) or truth_of(fields[key]) is not None:
            raise _unknown(key)
    return marks


def _flag(key: str, value: Any) -> bool:
    truths = {truth_of(item) for item in (value if isinstance(value, list) else [value])}
    if truths not in ({True}, {False}):
        raise DataError(
            f"{key!r} must be 0, 1, true or false, not {value!r:.40}: a reply is learned whole, "
            "or not at all"
        )
    return truths == {True}


def _unknown(key: str) -> DataError:
    return DataError(
        f"can't tell what {key!r} masks: give each reply that is not to be learned 'train': "
        "false, and remove that field"
    )

"""The columns beside a row's messages: its system prompt, reasoning and masks, and the rest."""

import re
from collections.abc import Mapping
from typing import Any

from envhub.agents.records.codec import Json
from envhub.errors import DataError
from envhub.integrations.datasets.readers.dialects import columns, masks
from envhub.integrations.datasets.readers.dialects.preferences import LABEL_KEYS, is_pair
from envhub.integrations.datasets.readers.dialects.turns import (
    REASONING_KEYS,
    read_turns,
    reasoning_in,
    role_of,
    unread_reasoning,
)
from envhub.integrations.datasets.readers.dialects.values import given

_SYSTEM_KEYS = ("system", "system_prompt", "system_message")
_UNSUPPORTED = ("video", "videos", "audio", "audios", "objects", "rejected_images")
_JUDGMENTS = ("score", "reward", "rating", *LABEL_KEYS)
_SWITCHES = ("on", "off", "true", "false", "low", "medium", "high")
_BETTER = re.compile("chosen|preferred")
_WORSE = re.compile("rejected|(?:non_|dis|un)preferred")
_ABOUT_A_SIDE = re.compile(r"_(?:model|id|source|reason|by|at|score|rating)$")


def with_extras(row: Mapping[str, Any], messages: list[Json], notes: list[str]) -> list[Json]:
    """The messages with what the row's other columns add. `notes` gets the columns that do not."""
    if keys := given(row, _UNSUPPORTED):
        raise DataError(f"{keys[0]!r} can't be used: a sample holds only text, images and calls")
    notes += [f"The column {key!r} is not read" for key in _unread_columns(row)]
    replies = [at for at, message in enumerate(messages) if role_of(message) == "assistant"]
    messages = masks.with_row_masks(row, messages, replies)
    for key in given(row, REASONING_KEYS)[:1]:
        if is_pair(row):
            notes.append(f"The column {key!r} is not read, as it belongs to neither side")
        elif given(row, columns.CHAT_KEYS) and given(row, _JUDGMENTS):
            notes.append(f"The column {key!r} is not read, as it may explain the chat's score")
        else:
            messages = with_reasoning(messages, row)
    for key in given(row, _SYSTEM_KEYS)[:1]:
        system = row[key].removeprefix("SYSTEM: ") if columns.is_glaive(row) else row[key]
        own = [e["content"] for e in read_turns([m for m in messages if role_of(m) == "system"])]
        if not own:
            messages = [{"role": "system", "content": system}, *messages]
        elif system not in own:
            notes.append(f"A chat's own system message replaces the row's {key!r}")
    return messages


def with_reasoning(messages: list[Json], fields: Mapping[str, Any]) -> list[Json]:
    """The messages, with a column's reasoning in the last reply, unless that has reasoning."""
    reasoning = reasoning_in(fields).strip()
    if reasoning.lower() in ("", *_SWITCHES):
        return messages
    replies = [message for message in messages if role_of(message) == "assistant"]
    entries = read_turns(replies)
    if not entries or entries[-1]["reasoning_content"] or reasoning in str(entries[-1]["content"]):
        return messages
    return [m | {"reasoning_content": reasoning} if m is replies[-1] else m for m in messages]


def refuse_unknown_sides(row: Mapping[str, Any], messages: list[Json]) -> None:
    """Refuse a row that seems to be a pair, with its sides under other names."""
    is_answered = bool(messages) and role_of(messages[-1]) == "assistant"
    sides = (key for key in row if _WORSE.search(key) or (not is_answered and _BETTER.search(key)))
    for key in given(row, sides):
        if not (isinstance(row[key], int | float) or _ABOUT_A_SIDE.search(key)):
            raise DataError(f"can't read {key!r}: a pair's columns are 'chosen' and 'rejected'")


def _unread_columns(row: Mapping[str, Any]) -> list[str]:
    """The columns that another trainer might put into a prompt or a reply."""
    has_messages = given(row, columns.CHAT_KEYS)
    prompts = given(row, ("documents", "context", "history") if has_messages else ["documents"])
    replies = given(row, columns.REPLY_KEYS)
    others = [key for key in replies[1:] if row[key] != row[replies[0]]]
    return [*prompts, *others, *unread_reasoning(row)]

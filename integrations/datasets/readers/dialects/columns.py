"""Which columns of a row hold its prompt and its reply, and the messages that they make."""

import re
from collections.abc import Mapping
from typing import Any

from envhub.agents.records.codec import Json
from envhub.errors import DataError
from envhub.integrations.datasets.readers.dialects.masks import AS_HISTORY
from envhub.integrations.datasets.readers.dialects.tools import tool_keys
from envhub.integrations.datasets.readers.dialects.turns import role_of
from envhub.integrations.datasets.readers.dialects.values import (
    UnusableRow,
    given,
    is_null,
    literal,
    objects_in,
    unpacked,
)
from envhub.validation import parse

CHAT_KEYS = ("messages", "conversations", "conversation", "chat")
"""The names under which a row may have its messages."""

PROMPT_KEYS = ("instruction", "prompt", "question", "query", "input")
REPLY_KEYS = ("response", "completion", "output")

_HUMAN_TURN = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant):")
_GLAIVE_TURN = re.compile(r"(?:^|(?<=<\|endoftext\|>) *)(USER|ASSISTANT|FUNCTION RESPONSE):", re.M)
_TEMPLATE_START = re.compile(
    r"\s*(?:<s>|<bos>)?\s*(<\|(?:im_start|begin_of_text|start_header_id|start|user|system)\|>"
    r"|\[INST\]|<start_of_turn>)"
)
_ROUND_KEYS = (("human", "assistant"), ("user", "assistant"), ("input", "output"))
_CANDIDATES = re.compile(r"(?:response|completion|output|answer)(?:s|_?[\dab]|_[jk])|candidates")


def holds_chat(row: Mapping[str, Any]) -> bool:
    """Whether a row has messages, or a prompt and its reply."""
    has_messages = any(_is_chat(row, key) for key in CHAT_KEYS)
    return has_messages or bool(given(row, PROMPT_KEYS) and reply_key(row))


def reply_key(row: Mapping[str, Any]) -> str | None:
    """The column that holds the reply, if any. xLAM's `answers` are calls of the row's tools."""
    keys = (*REPLY_KEYS, "answers") if "answers" in row and tool_keys(row) else REPLY_KEYS
    return next(iter(given(row, keys) or [key for key in keys if key in row]), None)


def messages_of(row: Mapping[str, Any]) -> list[Json]:
    """All the messages of a row that holds one chat."""
    key = reply_key(row)
    is_split = key == "completion" and isinstance(row.get("prompt"), list)
    messages = prompt_of({"prompt": row["prompt"]} if is_split else row)
    is_whole = not is_split and any(_is_chat(row, name) for name in CHAT_KEYS)
    if is_whole and (not messages or role_of(messages[-1]) == "assistant"):
        return messages
    if key is None or (is_whole and not given(row, [key])):
        if several := given(row, filter(_CANDIDATES.fullmatch, row)):
            raise _undecided(several[0])
        return messages
    if messages and role_of(messages[-1]) == "assistant":
        raise DataError(f"{key!r} continues a reply in the prompt, and a reply is learned whole")
    if not given(row, [key]):
        raise UnusableRow(f"the {key!r} is empty")
    if key == "answers":
        return [*messages, {"role": "assistant", "tool_calls": row[key]}]
    may_be_messages = key == "completion" and as_messages(row.get("prompt"))
    is_text = isinstance(row[key], str) and not may_be_messages
    reply = [{"role": "assistant", "content": row[key]}] if is_text else reply_of(row[key], key)
    return [*history_of(row), *(message | AS_HISTORY for message in messages), *reply]


def prompt_of(row: Mapping[str, Any]) -> list[Json]:
    """The messages in a row's chat, or else in the columns of its prompt."""
    for key in CHAT_KEYS:
        if _is_chat(row, key):
            return _listed(row[key], key)
    values = {key: row[key] for key in given(row, PROMPT_KEYS)}
    for key, value in values.items():
        if isinstance(value, dict) and "messages" in value:  # OpenAI's preference files
            return _listed(value["messages"], key)
        is_text = isinstance(value, str) and key != "prompt" and len(values) > 1
        if not is_text and (messages := as_messages(value)):
            if key != "instruction" and "instruction" in values:
                _check_shown(values["instruction"], messages, key)
            return messages
    if not values:
        return []
    values |= {key: row[key] for key in given(row, ["context"])}
    texts = [_text_of(value, key) for key, value in values.items()]
    if "prompt" in values and all(text in values["prompt"] for text in texts):
        texts = [values["prompt"]]  # it was made from the other columns
    text = "\n".join(dict.fromkeys(texts))
    if markup := _TEMPLATE_START.match(text):
        raise DataError(
            f"the {next(iter(values))!r} starts with a chat template's {markup[1]}, which the "
            "model's template would add again: give the prompt as messages"
        )
    if text.rstrip().endswith("\n\nAssistant:") and (turns := transcript(text)):
        return turns[:-1]
    return [{"role": "user", "content": text}]


def history_of(row: Mapping[str, Any]) -> list[Json]:
    """The earlier turns in Alpaca's `history`, which are pairs of texts, or messages."""
    if not given(row, ["history"]):
        return []
    if messages := as_messages(row["history"]):
        return messages
    rounds = parse(list[tuple[str, str]], unpacked(row["history"]), "history")
    turns = (turn for texts in rounds for turn in zip(("user", "assistant"), texts, strict=True))
    return [{"role": role, "content": text} for role, text in turns]


def reply_of(value: Any, key: str) -> list[Json]:
    """The messages in a column that holds a reply's text, a message, or a list of messages."""
    if value == []:
        return []
    if messages := as_messages(value):
        return messages
    if isinstance(value, list):
        raise _undecided(key)
    return [{"role": "assistant", "content": _text_of(value, key)}]


def as_messages(value: Any) -> list[Json]:
    """The messages that a value holds, also as JSON text. Any other value has none."""
    if isinstance(value, str) and re.match(r"\[?\s*\{", value):
        value = literal(value)
    items = value if isinstance(value, list) else [value]
    if isinstance(value, list):
        items = [literal(item) if isinstance(item, str) else item for item in items]
    is_chat = all(
        isinstance(item, dict)
        and (item.get("role") or item.get("from"))
        and item.keys() & {"content", "value", "tool_calls"}
        for item in items
    )
    return items if is_chat else []


def transcript(text: str) -> list[Json]:
    """The messages of a text with `Human:` and `Assistant:` turns. Any other text has none."""
    return _turns(_HUMAN_TURN, text) if text.lstrip().startswith("Human:") else []


def is_glaive(row: Mapping[str, Any]) -> bool:
    """Whether a row's chat is one text with `USER:` and `ASSISTANT:` turns."""
    return isinstance(row.get("chat"), str) and row["chat"].lstrip().startswith("USER:")


def _text_of(value: Any, key: str) -> str:
    """A column's text. Alpaca files have numbers too, but elsewhere one may be an index."""
    is_number = key in ("input", "output") and type(value) in (int, float)
    return str(value) if is_number else parse(str, value, key, strict=True)


def _undecided(key: str) -> DataError:
    return DataError(
        f"can't tell which reply in {key!r} to learn: put one text under 'response', or a pair "
        "under 'chosen' and 'rejected'"
    )


def _check_shown(instruction: Any, messages: list[Json], key: str) -> None:
    if not any(str(instruction) in str(m.get("content") or m.get("value")) for m in messages):
        raise DataError(f"the 'instruction' is in none of the messages of {key!r}: add it to them")


def _is_chat(row: Mapping[str, Any], key: str) -> bool:
    if key == "chat":  # a name that is common for other things
        return is_glaive(row) or bool(as_messages(row.get(key)))
    return not is_null(row.get(key)) and row[key] != ""


def _listed(value: Any, key: str) -> list[Json]:
    if is_glaive({key: value}):
        return _turns(_GLAIVE_TURN, value)
    items = objects_in(value, key)
    return [message for item in items for message in ([item] if item.get("role") else _round(item))]


def _round(item: Json) -> list[Json]:
    """A message as it is, or the messages of an object that holds a question and its answer."""
    for asked, answered in _ROUND_KEYS:
        if item.get(asked) is not None and answered in item and not given(item, ("role", "from")):
            system = [{"role": "system", "content": item[key]} for key in given(item, ["system"])]
            reply = item | {"role": "assistant", "content": item[answered]}
            question = {"role": "user", "content": item[asked]}
            return [*system, question, *([] if item[answered] is None else [reply])]
    return [item]


def _turns(label: re.Pattern[str], text: str) -> list[Json]:
    pieces = label.split(text)
    return [
        {
            "role": speaker.lower().replace(" ", "_"),
            "content": said.strip().removesuffix("<|endoftext|>").rstrip(),
        }
        for speaker, said in zip(pieces[1::2], pieces[2::2], strict=True)
    ]

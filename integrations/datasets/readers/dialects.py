"""ShareGPT and ReAct conversations as OpenAI's messages."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from envhub.agents.records.codec import Json
from envhub.agents.records.messages import Tools
from envhub.errors import DataError

TALKS = ("messages", "conversations", "conversation")
"""The names under which a row may have its messages."""

_ROLES = {"human": "user", "observation": "tool", "function": "tool", "ipython": "tool"}
_ROLES |= dict.fromkeys(("gpt", "chatgpt", "model", "bot", "function_call"), "assistant")
_OBSERVATION = re.compile(
    r"^(Observation(?: \d+)?:.*?)(?=^(?:Thought|Action|Final Answer)(?: \d+)?:|\Z)", re.M | re.S
)
_ACTION = re.compile(r"^Action(?: \d+)?:", re.M)


def entries_of(row: Mapping[str, Any], is_exact: bool) -> list[Json]:
    """Unless the row holds a model's exact prompt, what no call asked for is the user's.

    That is a result that follows no call, and a ReAct observation inside a reply.
    """
    talk = unpacked(next(row[name] for name in TALKS if row.get(name) is not None))
    if not (isinstance(talk, list) and all(isinstance(entry, dict) for entry in talk)):
        raise DataError("the messages must be a list of objects")
    entries = [_entry(given) for given in talk]
    if row.get("system") and not any(entry["role"] == "system" for entry in entries):
        entries.insert(0, {"role": "system", "content": row["system"]})
    if images := row.get("images") or row.get("image"):
        _place(images if isinstance(images, list) else [images], entries)
    if is_exact:
        return entries
    for before, entry in zip([{}, *entries], entries, strict=False):
        answers_call = before.get("tool_calls") or before.get("role") == "tool"
        if entry["role"] == "tool" and not (answers_call or "<tool_call>" in str(before)):
            entry["role"] = "user"
    return [part for entry in entries for part in _react(entry)]


def tools_of(given: Any) -> Tools:
    tools = unpacked(given) if given else []
    if not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        raise DataError("the tools must be a list of objects")
    return tuple(tool.get("function") or tool for tool in tools)


def is_target(entry: Mapping[str, Any]) -> bool:
    """Whether it is a reply to learn, and not one that is only shown."""
    return entry["role"] == "assistant" and 0 not in (entry.get("weight"), entry.get("loss"))


def unpacked(value: Any) -> Any:
    """Tables often hold a nested value as JSON text."""
    return json.loads(value) if isinstance(value, str) else value


def _entry(given: Json) -> Json:
    if not (who := given.get("role") or given.get("from")):
        raise DataError(f"a message needs a 'role' or a 'from': {given!r:.60}")
    if not given.keys() & {"content", "value", "tool_calls", "function_call"}:
        raise DataError(f"a message needs a 'content' or a 'value': {given!r:.60}")
    who = str(who).strip().lower()
    content = given.get("value", given.get("content"))
    entry = given | {"role": _ROLES.get(who, who), "content": content}
    if calls := unpacked(content) if who == "function_call" else given.get("function_call"):
        listed = calls if isinstance(calls, list) else [calls]
        entry["tool_calls"] = [{"function": call} for call in listed]
        entry["content"] = "" if who == "function_call" else content
    return entry


def _place(images: list[Any], entries: list[Json]) -> None:
    """Each `<image>` in a prompt stands for the next picture."""
    shown = [e for e in entries if e["role"] != "assistant" and isinstance(e["content"], str)]
    if (tags := sum(entry["content"].count("<image>") for entry in shown)) != len(images):
        raise DataError(f"there are {len(images)} images for {tags} <image> tags")
    sources = (i.get("bytes") or i["path"] if isinstance(i, dict) else i for i in images)
    for entry in shown:
        pieces = entry["content"].split("<image>")
        parts = [{"type": "image", "image": next(sources)} for _ in pieces[1:]]
        entry["content"] = [*parts, "".join(pieces)]


def _react(entry: Json) -> Iterator[Json]:
    """The loss must not fall on what the environment said."""
    text = entry["content"]
    is_text = entry["role"] == "assistant" and isinstance(text, str) and not entry.get("tool_calls")
    pieces = _OBSERVATION.split(text) if is_text else []
    if len(pieces) < 2 or not _ACTION.search(pieces[0]):
        yield entry
        return
    for number, piece in enumerate(map(str.strip, pieces)):
        if piece:
            yield {"role": "user", "content": piece} if number % 2 else entry | {"content": piece}

"""Messages under any tool's names for roles, reasoning and calls, as OpenAI's messages."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from envhub.agents.records.codec import Json
from envhub.errors import DataError
from envhub.integrations.datasets.readers.dialects import masks
from envhub.integrations.datasets.readers.dialects.calls import (
    CALL_KEYS,
    call_turn,
    calls_in,
    with_plain_text,
)
from envhub.integrations.datasets.readers.dialects.values import as_text, given, is_null

REASONING_KEYS = ["reasoning_content", "reasoning", "thinking", "thought", "thoughts", "think"]
REASONING_KEYS += ["reasoning_text", "reasoning_details", "thinking_blocks", "cot", "complex_cot"]
REASONING_KEYS += ["tool_plan"]
"""The names under which a message, or a row with one reply, may have the reasoning."""

_LIKE_REASONING = re.compile(r"reasoning|think|thought|rationale|^analysis$|scratchpad")
_ABOUT_REASONING = re.compile(r"signature|encrypted|effort|language|mode|level|type|_id$")
_CALLERS = ("function_call", "tool_call", "tool_calls")
_THINKERS = ("reasoning", "thinking", "thought")
_RESULTS = ("observation", "function", "ipython", "environment", "function_response")
_ROLES = {"human": "user", "prompter": "user", "developer": "system"}
_ROLES |= dict.fromkeys((*_RESULTS, "tool_response", "tool_result"), "tool")
_ROLES |= dict.fromkeys(
    ("gpt", "chatgpt", "model", "bot", "ai", *_CALLERS, *_THINKERS), "assistant"
)
_TEXT_KEYS = ("value", "content", "refusal")
_BODY_KEYS = frozenset((*_TEXT_KEYS, *CALL_KEYS, *REASONING_KEYS))
_UNSUPPORTED = ("audio", "audios", "video", "videos", "recipient")
_PLAIN_KEYS = {"role", "content", "weight"}
_TEXT_PARTS = ("text", "input_text", "output_text")
_THOUGHT_PARTS = ("thinking", "reasoning", "reasoning_content", "redacted_thinking")


def role_of(message: Mapping[str, Any]) -> str:
    """A message's role, by OpenAI's name for it."""
    if (role := message.get("role")) in ("user", "assistant"):
        return str(role)
    speaker = _speaker(message)
    return _ROLES.get(speaker, speaker)


def read_turns(messages: list[Json]) -> list[Json]:
    """The messages in OpenAI's form. A reply that is only history has the weight 0.

    Some files give a reply's reasoning, its text and each of its calls a message of their own.
    These become one message.
    """
    entries = list[Json]()
    for message in messages:
        for entry in _plain_entries(message) or _entries(message):
            last = entries[-1] if entries else {}
            if last.get("role") == entry["role"] == "assistant" and (
                _speaker(message) in _CALLERS or _is_only_reasoning(last)
            ):
                entry = _joined(entries.pop(), entry)
            entries.append(entry)
    return [with_plain_text(e) if e["role"] == "assistant" else e for e in entries]


def reasoning_in(fields: Mapping[str, Any]) -> str:
    """The reasoning in a message's fields. Files often repeat it under a second name."""
    keys = given(fields, REASONING_KEYS)
    return next(filter(None, (_thought(fields[key], key) for key in keys)), "")


def unread_reasoning(fields: Mapping[str, Any]) -> list[str]:
    """The names of the texts that seem to be reasoning, other than `REASONING_KEYS`."""
    named = (key for key in filter(_LIKE_REASONING.search, fields) if key not in REASONING_KEYS)
    keys = given(fields, (key for key in named if not _ABOUT_REASONING.search(key)))
    return [key for key in keys if isinstance(fields[key], str) and key != "enable_thinking"]


def _speaker(message: Mapping[str, Any]) -> str:
    speaker = message.get("role") or message.get("from")
    if not speaker:
        raise DataError(f"a message needs a 'role' or a 'from': {message!r:.60}")
    return str(speaker).strip().lower()


def _plain_entries(message: Json) -> list[Json]:
    """What `_entries` gives for the commonest messages, which are only a text. Others give none."""
    role = message.get("role")
    text = _as_one_text(message.get("content"))
    if not (isinstance(text, str) and message.keys() <= _PLAIN_KEYS):
        return []
    if role in ("system", "user"):
        return [{"role": role, "content": text, "tool_call_id": None}]
    if role != "assistant" or message.get("weight", 1) not in (0, 1):
        return []
    return [message | {"content": text, "reasoning_content": "", "tool_calls": []}]


def _as_one_text(content: Any) -> Any:
    """The text of a content that is one plain text part. Any other content stays as it is."""
    match content:
        case [{"type": "text", "text": str(text)} as part] if len(part) == 2:
            return text
    return content


def _entries(message: Json) -> Iterator[Json]:
    """One message in OpenAI's form. A user message yields each tool result in it first."""
    role = role_of(message)
    if _BODY_KEYS.isdisjoint(message):
        raise DataError(f"a message needs a 'content' or a 'value': {message!r:.60}")
    keys = given(message, _UNSUPPORTED)
    if keys := [key for key in keys if message[key] != "all"]:  # the usual recipient
        raise DataError(f"a message's {keys[0]!r} can't be used: only text, images and calls can")
    content = next((message[key] for key in given(message, _TEXT_KEYS)), "")
    if role == "assistant":
        yield _reply(message, content)
        return
    if role == "tool" and not _is_parts(content):
        content = as_text(content)
    if isinstance(content, list):
        results = [part for part in content if _type(part) == "tool_result"]
        for result in results:
            fields = {"content": result.get("content"), "tool_call_id": result.get("tool_use_id")}
            yield from _entries({"role": "tool", **fields})
        content = [_plain_part(part) for part in content if _type(part) != "tool_result"]
        if results and not content:
            return
    if images := message.get("images"):
        parts = content if isinstance(content, list) else [content]
        content = [*({"type": "image", "image": image} for image in images), *parts]
    call_id = message.get("tool_call_id") if role == "tool" else None
    yield {"role": role, "content": _as_one_text(content), "tool_call_id": call_id}


def _reply(message: Json, content: Any) -> Json:
    speaker = _speaker(message)
    entry = {"role": "assistant", "content": content, "reasoning_content": reasoning_in(message)}
    entry["tool_calls"] = next((calls_in(message[k], k) for k in given(message, CALL_KEYS)), [])
    if speaker in _CALLERS and content:
        entry |= call_turn(content)
    elif speaker in _THINKERS or message.get("channel") == "analysis":
        entry |= {"content": "", "reasoning_content": _thought(content, "content")}
    elif isinstance(content, list):
        thoughts = [_thought(part, "content") for part in content if _type(part) in _THOUGHT_PARTS]
        calls = [_call_part(part) for part in content if _type(part) in ("tool_use", "tool_call")]
        apart = (*_THOUGHT_PARTS, "tool_use", "tool_call")
        parts = [_plain_part(part) for part in content if _type(part) not in apart]
        entry["content"] = _as_one_text(parts)
        entry["reasoning_content"] = entry["reasoning_content"] or _lines(*thoughts)
        entry["tool_calls"] = entry["tool_calls"] or calls
    keys = [] if entry["reasoning_content"] else unread_reasoning(message)
    if keys := [key for key in keys if message[key].strip() not in str(content)]:
        raise DataError(
            f"a reply's {keys[0]!r} seems to be its reasoning: rename it to 'reasoning_content', "
            "or remove it"
        )
    if message.get("raw_content"):
        entry["raw_content"] = message["raw_content"]
    return entry | masks.AS_HISTORY if masks.is_masked(message) else entry


def _is_only_reasoning(entry: Json) -> bool:
    is_bare = not (entry["content"] or entry["tool_calls"] or "raw_content" in entry)
    return is_bare and bool(entry["reasoning_content"])


def _joined(first: Json, second: Json) -> Json:
    """Two pieces of one reply. If either piece is only history, so is the reply."""
    texts = [piece["content"] for piece in (first, second) if piece["content"]]
    joined = {
        "content": texts[0] if len(texts) == 1 else _lines(*texts),
        "reasoning_content": _lines(first["reasoning_content"], second["reasoning_content"]),
        "tool_calls": first["tool_calls"] + second["tool_calls"],
    }
    return first | second | joined


def _lines(*texts: str) -> str:
    return "\n".join(filter(None, texts))


def _thought(value: Any, key: str) -> str:
    """Reasoning that is a text, a block that holds it, or a list of these."""
    if isinstance(value, list):
        return _lines(*(_thought(item, key) for item in value))
    if isinstance(value, dict):
        keys = given(value, ("thinking", "reasoning", "reasoning_content", "text", *_TEXT_KEYS))
        return _thought(value[keys[0]] if keys else value.get("summary"), key)
    if is_null(value) or isinstance(value, bool):  # a flag for whether there is any
        return ""
    if not isinstance(value, str):
        raise DataError(f"{key!r} must be the text of the reasoning, not {value!r:.40}")
    return value


def _type(part: Any) -> Any:
    if not isinstance(part, dict):
        return None
    return "thinking" if part.get("thought") is True else part.get("type")  # Gemini's flag


def _is_parts(content: Any) -> bool:
    """Whether a tool's result is a list of texts and images, and not the data that it returned."""
    kinds = (*_TEXT_PARTS, "image", "image_url", "input_image")
    return isinstance(content, list) and all(_type(part) in kinds for part in content)


def _plain_part(part: Any) -> Any:
    """A text or an image in OpenAI's form. Anything else stays, for the caller to refuse."""
    kind = _type(part)
    if kind in _TEXT_PARTS:
        texts = (part.get(key) for key in ("text", "value", "content"))
        return {"type": "text", "text": next((text for text in texts if text is not None), None)}
    if kind in ("image", "input_image"):
        keys = given(part, ("image", "image_url", "url", "path", "source"))
        return {"type": "image", "image": image_source(part[keys[0]]) if keys else None}
    return part


def image_source(image: Any) -> Any:
    """The bytes, path or data URL of an image, as `datasets` or an API holds it."""
    if not isinstance(image, dict):
        return image
    if image.get("data"):
        return f"data:{image['media_type']};base64,{image['data']}"
    return image.get("bytes") or image.get("url") or image["path"]


def _call_part(part: Json) -> Json:
    return calls_in(part.get("value") or part, "content")[0]

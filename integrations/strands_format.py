"""Reading Strands' messages, which are lists of blocks. This needs no Strands."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from envhub.agents import Message, Parts, ToolCall
from envhub.agents.sampling.reply_parts import message_from_parts
from envhub.images import Image
from envhub.validation import check

Block = Mapping[str, Any]

_PLAIN_DOCUMENTS = ("txt", "md", "csv", "html")


def read_messages(messages: Iterable[Block], system: str | None = None) -> tuple[Message, ...]:
    """Our messages from Strands'. Each tool result becomes a message, in the order of the calls."""
    read = [Message("system", system)] if system else []
    for message in messages:
        blocks = message["content"]
        check("a message's role", message["role"], Literal["user", "assistant"])
        if message["role"] == "assistant":
            read.append(_read_reply(blocks))
            continue
        calls = read[-1].parts.calls if read and read[-1].parts else ()
        order = {call.id: place for place, call in enumerate(calls)}
        results = [read_result(block["toolResult"]) for block in blocks if "toolResult" in block]
        read += sorted(results, key=lambda result: order.get(result.call_id, len(order)))
        rest = [block for block in blocks if "toolResult" not in block]
        if _text(rest) or _images(rest) or not results:
            read.append(Message("user", _text(rest), _images(rest)))
    return tuple(read)


def _read_reply(blocks: Sequence[Block]) -> Message:
    thoughts = [b["reasoningContent"] for b in blocks if "reasoningContent" in b]
    calls = [
        ToolCall(use["toolUseId"], use["name"], _json(use.get("input", {})))
        for use in (block["toolUse"] for block in blocks if "toolUse" in block)
    ]
    reasoning = "".join(thought.get("reasoningText", {}).get("text", "") for thought in thoughts)
    return message_from_parts(Parts(_text(blocks), reasoning, tuple(calls)))


def read_result(result: Block) -> Message:
    """A tool message from a `toolResult` block."""
    blocks = result.get("content") or ()
    failed = result.get("status") == "error"
    call_id = result["toolUseId"]
    return Message("tool", _text(blocks), _images(blocks), call_id=call_id, failed=failed)


def read_tools(specs: Iterable[Block] | None) -> tuple[dict[str, Any], ...]:
    """Function schemas from Strands' tool specs, as copies that hold only plain data."""
    tools = [
        {
            "name": spec["name"],
            "description": spec.get("description", ""),
            "parameters": spec["inputSchema"].get("json", spec["inputSchema"]),
        }
        for spec in specs or ()
    ]
    return tuple(json.loads(_json(tools)))


def _text(blocks: Iterable[Block]) -> str:
    return "\n".join(filter(None, map(_as_text, blocks)))


def _as_text(block: Block) -> str:
    """A block's text. Media that can't be kept leave a note in their place."""
    if "text" in block:
        text = block["text"]
        return _as_text(text) if isinstance(text, Mapping) else text or ""
    if "json" in block:
        return _json(block["json"])
    for key in ("guardContent", "summary", "injected"):
        if key in block:
            return _as_text(block[key])
    if "citationsContent" in block:
        return _text(block["citationsContent"].get("content", ()))
    if found := block.get("searchResult"):
        return _text([{"text": found["title"]}, {"text": found["source"]}, *found["content"]])
    for key in ("document", "video", "audio", "image"):
        if media := block.get(key):
            data = media.get("source", {}).get("bytes")
            if data is not None and media.get("format") in _PLAIN_DOCUMENTS:
                return str(data.decode(errors="replace"))
            if data is None or key != "image":
                return f"[{key} {media.get('name') or media.get('format')}, not kept]"
    return ""


def _images(blocks: Iterable[Block]) -> tuple[Image, ...]:
    shown = (block["image"] for block in blocks if "image" in block)
    return tuple(
        Image(bytes(image["source"]["bytes"]), f"image/{image['format']}")
        for image in shown
        if "bytes" in image["source"]
    )


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)

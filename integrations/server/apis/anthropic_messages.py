"""Anthropic's Messages API."""

import json
import math
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from envhub.agents import Message, Parts, Usage
from envhub.agents.hosted.conversation import ModelCall
from envhub.agents.records.codec import Json
from envhub.agents.records.messages import ToolCall
from envhub.agents.sampling.reply_parts import message_from_parts
from envhub.agents.sampling.tool_calls import as_call
from envhub.images import Image
from envhub.integrations.server.apis.protocol import (
    MAX_MESSAGES,
    ApiRequest,
    History,
    ReplyWriter,
    text_as_block,
    without_nulls,
)
from envhub.integrations.server.apis.settings import Settings
from envhub.integrations.server.responses import RequestError

# These don't change what the model is given, unless the prompt is too long, which is then refused.
_WITHOUT_EFFECT = {"metadata", "cache_control", "service_tier", "speed", "inference_geo"}
_WITHOUT_EFFECT |= {"context_management", "diagnostics"}
_SIGNATURE = "unsigned"  # some clients drop thinking that has none


class TextBlock(BaseModel):
    type: Literal["text"]
    text: str


class ImageSource(BaseModel):
    type: Literal["base64"]
    media_type: str
    data: str


class ImageBlock(BaseModel):
    type: Literal["image"]
    source: ImageSource


class ThinkingBlock(BaseModel):
    type: Literal["thinking", "redacted_thinking"]
    thinking: str = ""


class CallBlock(BaseModel):
    type: Literal["tool_use"]
    id: str
    name: str
    input: Json


_Shown = Annotated[TextBlock | ImageBlock, Field(discriminator="type")]


class ResultBlock(BaseModel):
    type: Literal["tool_result"]
    tool_use_id: str
    content: Annotated[list[_Shown], text_as_block("text")] | None = None
    is_error: bool | None = None


class InputMessage(BaseModel):
    role: Literal["user", "system"]
    content: Annotated[
        list[Annotated[TextBlock | ImageBlock | ResultBlock, Field(discriminator="type")]],
        text_as_block("text"),
    ]

    def messages(self) -> Iterator[Message]:
        """A message for each tool's result, and then one for the rest."""
        results = [block for block in self.content if isinstance(block, ResultBlock)]
        for result in results:
            message = _message("tool", result.content or [])
            yield replace(message, call_id=result.tool_use_id, failed=bool(result.is_error))
        rest = [block for block in self.content if not isinstance(block, ResultBlock)]
        if rest or not results:
            yield _message(self.role, rest)


class AssistantMessage(BaseModel):
    role: Literal["assistant"]
    content: Annotated[
        list[Annotated[TextBlock | ThinkingBlock | CallBlock, Field(discriminator="type")]],
        text_as_block("text"),
    ]

    def messages(self) -> Iterator[Message]:
        blocks = self.content
        text = "".join(block.text for block in blocks if isinstance(block, TextBlock))
        reasoning = "".join(b.thinking for b in blocks if isinstance(b, ThinkingBlock))
        calls = tuple(
            ToolCall(block.id, block.name, json.dumps(block.input, ensure_ascii=False))
            for block in blocks
            if isinstance(block, CallBlock)
        )
        yield message_from_parts(Parts(text, reasoning, calls))


class ToolChoice(BaseModel):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None

    def as_openai(self) -> Json:
        choice: Any = "required" if self.type == "any" else self.type
        if self.type == "tool":
            choice = {"type": "function", "function": {"name": self.name}}
        parallel = False if self.disable_parallel_tool_use else None
        return {"tool_choice": choice, "parallel_tool_calls": parallel}


class OutputFormat(BaseModel):
    type: Literal["json_schema"]
    definition: Json = Field(alias="schema")

    def as_openai(self) -> Json:
        return {"type": self.type, "json_schema": {"name": "reply", "schema": self.definition}}


class OutputConfig(BaseModel):
    format: OutputFormat | None = None
    effort: str | None = None


class MessagesRequest(ApiRequest):
    """A request of Anthropic's Messages API."""

    messages: list[Annotated[InputMessage | AssistantMessage, Field(discriminator="role")]] = Field(
        min_length=1, max_length=MAX_MESSAGES
    )
    system: Annotated[list[TextBlock], text_as_block("text")] | None = None
    max_tokens: int | None = Field(None, ge=1)
    stop_sequences: list[str] | None = None
    tools: list[Json] | None = None
    tool_choice: ToolChoice | None = None
    thinking: Json | None = None
    output_config: OutputConfig | None = None
    output_format: OutputFormat | None = None

    @property
    def shows_reply(self) -> bool:
        return any(message.role == "assistant" for message in self.messages)

    def prompt(self, history: History) -> tuple[Message, ...]:
        if self.messages[-1].role == "assistant":
            raise RequestError(400, "prefill is not supported: end with a message of the user")
        system = [_message("system", self.system)] if self.system else []
        return (*system, *(message for entry in self.messages for message in entry.messages()))

    def settings(self, max_reply_tokens: int | None) -> Settings:
        extra = {k: v for k, v in (self.model_extra or {}).items() if k not in _WITHOUT_EFFECT}
        output = self.output_config or OutputConfig()
        output_format = output.format or self.output_format
        translated = {
            # This API demands a limit, so clients send a large one that nobody chose.
            "max_tokens": self.max_tokens and min(self.max_tokens, max_reply_tokens or math.inf),
            "stop": self.stop_sequences or None,
            "tools": [*map(_tool, self.tools or ())] or None,
            **(self.tool_choice.as_openai() if self.tool_choice else {}),
            "response_format": output_format and output_format.as_openai(),
            "reasoning_effort": output.effort,
            "thinking": self.thinking,
        }
        return Settings.model_validate(extra | without_nulls(translated))

    def writer(self, history: History) -> ReplyWriter:
        shows_thinking = (self.thinking or {}).get("type", "disabled") != "disabled"
        return _Writer(self.model, self.stop_sequences or [], shows_thinking)


class _Writer(ReplyWriter):
    """Thinking is shown only on request, since other clients take the first block for the text."""

    def __init__(self, model: str, stops: Sequence[str], shows_thinking: bool) -> None:
        self._stops = stops
        self._shows_thinking = shows_thinking
        self._index = -1  # of the latest block
        self._open: str | None = None  # its type, until it ends
        self._head = {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": model,
        }

    def whole(self, call: ModelCall) -> Json:
        blocks = [_text_block(kind, text) for kind, text in self._texts(call.parts)]
        blocks += map(_call_block, call.parts.calls)
        content = {"content": blocks or [_text_block("text", "")], "usage": _usage(call)}
        return self._head | content | self._ending(call)

    def start(self) -> Iterator[Json]:
        empty: Json = {"content": [], "stop_reason": None, "stop_sequence": None}
        empty["usage"] = {"input_tokens": 0, "output_tokens": 0}  # the counts come at the end
        yield {"type": "message_start", "message": self._head | empty}

    def piece(self, piece: Parts) -> Iterator[Json]:
        for kind, text in self._texts(piece):
            if self._open != kind:
                yield from self._start_block(_text_block(kind, ""))
            yield self._event("delta", delta={"type": f"{kind}_delta", kind: text})

    def end(self, call: ModelCall) -> Iterator[Json]:
        for block in map(_call_block, call.parts.calls):
            yield from self._start_block(block | {"input": {}})
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            yield self._event("delta", delta=delta)
        if self._index < 0:
            yield from self._start_block(_text_block("text", ""))
        yield from self._stop_block()
        yield {"type": "message_delta", "delta": self._ending(call), "usage": _usage(call)}
        yield {"type": "message_stop"}

    def error(self, error: RequestError) -> Json:
        return error.anthropic_body

    def _texts(self, parts: Parts) -> list[tuple[str, str]]:
        texts = [("thinking", parts.reasoning * self._shows_thinking), ("text", parts.text)]
        return [(kind, text) for kind, text in texts if text]

    def _start_block(self, block: Json) -> Iterator[Json]:
        yield from self._stop_block()
        self._index += 1
        self._open = block["type"]
        yield self._event("start", content_block=block)

    def _stop_block(self) -> Iterator[Json]:
        if self._open == "thinking":
            yield self._event("delta", delta={"type": "signature_delta", "signature": _SIGNATURE})
        if self._open:
            yield self._event("stop")
        self._open = None

    def _event(self, name: str, **fields: Json) -> Json:
        return {"type": f"content_block_{name}", "index": self._index, **fields}

    def _ending(self, call: ModelCall) -> Json:
        if call.parts.calls:
            return {"stop_reason": "tool_use", "stop_sequence": None}
        text = call.reply.content
        if stop := min((s for s in self._stops if s in text), key=text.index, default=None):
            return {"stop_reason": "stop_sequence", "stop_sequence": stop}
        reason = "max_tokens" if call.finish_reason == "length" else "end_turn"
        return {"stop_reason": reason, "stop_sequence": None}


def _message(role: Any, blocks: Sequence[TextBlock | ImageBlock]) -> Message:
    texts = [block.text for block in blocks if isinstance(block, TextBlock)]
    sources = [block.source for block in blocks if isinstance(block, ImageBlock)]
    images = (Image.from_data_url(f"data:{s.media_type};base64,{s.data}") for s in sources)
    return Message(role, "\n".join(texts), tuple(images))


def _tool(tool: Json) -> Json:
    """A tool in the form of OpenAI's chat completions."""
    if tool.get("type") not in (None, "custom"):
        problem = f"a tool of the type {tool['type']!r:.60} is not supported"
        raise RequestError(400, f"{problem}: give tools that have an input_schema")
    function = {name: tool.get(name) for name in ("name", "description", "strict")}
    function["parameters"] = tool.get("input_schema")
    return {"type": "function", "function": without_nulls(function)}


def _text_block(kind: str, text: str) -> Json:
    block = {"type": kind, kind: text}
    return block | {"signature": _SIGNATURE} if kind == "thinking" else block


def _call_block(call: ToolCall) -> Json:
    arguments = as_call(call).arguments
    given = {"INVALID_JSON": arguments} if isinstance(arguments, str) else arguments
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": given}


def _usage(call: ModelCall) -> Json:
    return asdict(call.usage or Usage(0, 0))

"""Requests of OpenAI's Responses API."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from envhub.agents import Message, Parts
from envhub.agents.records.codec import Json
from envhub.agents.records.messages import ToolCall
from envhub.agents.sampling.reply_parts import message_from_parts
from envhub.images import Image
from envhub.integrations.server.apis.openai_responses_writer import ResponseWriter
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

_NEEDS_OPENAI = ("conversation", "prompt", "background")
# These don't change what the model is given, unless the prompt is too long, which is then refused.
_WITHOUT_EFFECT = {"include", "metadata", "stream_options", "truncation", "context_management"}
_WITHOUT_EFFECT |= {"max_tool_calls"}  # it counts only calls of built-in tools


class TextPart(BaseModel):
    type: Literal["input_text", "output_text", "text", "summary_text", "reasoning_text"]
    text: str


class RefusalPart(BaseModel):
    type: Literal["refusal"]
    text: str = Field(alias="refusal")


class ImagePart(BaseModel):
    type: Literal["input_image"]
    image_url: str


_Part = Annotated[TextPart | RefusalPart | ImagePart, Field(discriminator="type")]
_Content = Annotated[list[_Part], text_as_block("input_text")]


class MessageItem(BaseModel):
    type: Literal["message"]
    role: Literal["system", "developer", "user", "assistant"]
    content: _Content


class ReasoningItem(BaseModel):
    type: Literal["reasoning"]
    content: list[TextPart] | None = None
    summary: list[TextPart] | None = None


class CallItem(BaseModel):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str


class ResultItem(BaseModel):
    type: Literal["function_call_output"]
    call_id: str
    output: _Content


def _as_items(given: Any) -> Any:
    """A text stands for a user's message, and a message need not name its type."""
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    if not isinstance(items, list):
        return items
    return [{"type": "message"} | item if isinstance(item, dict) else item for item in items]


_Item = Annotated[MessageItem | ReasoningItem | CallItem | ResultItem, Field(discriminator="type")]


class TextSettings(BaseModel):
    format: Json | None = None
    verbosity: str | None = None


class ReasoningSettings(BaseModel):
    effort: str | None = None


class ResponsesRequest(ApiRequest):
    """A request of OpenAI's Responses API."""

    input: Annotated[list[_Item], Field(max_length=MAX_MESSAGES), BeforeValidator(_as_items)] = (
        Field([])
    )
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool | None = None
    tools: list[Json] | None = None
    tool_choice: str | Json | None = None
    text: TextSettings | None = None
    reasoning: ReasoningSettings | None = None
    max_output_tokens: int | None = Field(None, ge=1)

    @property
    def shows_reply(self) -> bool:
        return bool(self.previous_response_id) or any(map(_reply_piece, self.input))

    def prompt(self, history: History) -> tuple[Message, ...]:
        earlier = history.messages(self.previous_response_id) if self.previous_response_id else ()
        system = [Message("system", self.instructions)] if self.instructions else []
        if not (messages := (*system, *earlier, *_messages(self.input))):
            raise RequestError(400, "the input is empty")
        return messages

    def settings(self, max_reply_tokens: int | None) -> Settings:
        extra = {k: v for k, v in (self.model_extra or {}).items() if k not in _WITHOUT_EFFECT}
        for name in _NEEDS_OPENAI:
            if extra.pop(name, None):
                raise RequestError(400, f"{name} is not supported: only OpenAI's servers have it")
        text = self.text or TextSettings()
        translated = {
            "tools": [*map(_tool, self.tools or ())] or None,
            "tool_choice": _tool_choice(self.tool_choice),
            "response_format": text.format and _response_format(text.format),
            "verbosity": text.verbosity,
            "reasoning_effort": self.reasoning and self.reasoning.effort,
            "max_tokens": self.max_output_tokens,
        }
        return Settings.model_validate(extra | without_nulls(translated))

    def writer(self, history: History) -> ReplyWriter:
        def keep(response_id: str, prompt: tuple[Message, ...], reply: Message) -> None:
            if self.store is not False:  # instructions don't carry over to the next request
                history.add(response_id, prompt[1:] if self.instructions else prompt, reply)

        echoed = {"model", "instructions", "previous_response_id", "max_output_tokens"}
        head = self.model_dump(include=echoed)
        head |= {"tools": self.tools or [], "tool_choice": self.tool_choice or "auto"}
        head["parallel_tool_calls"] = getattr(self, "parallel_tool_calls", None) is not False
        return ResponseWriter(head, keep)


def _messages(items: Sequence[_Item]) -> Iterator[Message]:
    """The items as messages. A reply's reasoning, text and calls are an item each."""
    reply: Parts | None = None
    for item in items:
        piece = _reply_piece(item)
        if reply and not (piece and _continues(reply, piece)):
            yield message_from_parts(reply)
            reply = None
        if piece:
            reply = _joined(reply or Parts(), piece)
        elif isinstance(item, ResultItem):
            yield replace(_message("tool", item.output), call_id=item.call_id)
        elif isinstance(item, MessageItem):
            yield _message("user" if item.role == "user" else "system", item.content)
    if reply:
        yield message_from_parts(reply)


def _reply_piece(item: _Item) -> Parts | None:
    if isinstance(item, CallItem):
        return Parts(calls=(ToolCall(item.call_id, item.name, item.arguments),))
    if isinstance(item, ReasoningItem):
        return Parts(reasoning="\n".join(part.text for part in item.content or item.summary or ()))
    if isinstance(item, MessageItem) and item.role == "assistant":
        return Parts(_message("assistant", item.content).content)
    return None


def _continues(reply: Parts, piece: Parts) -> bool:
    return not ((reply.text and piece.text) or (reply.reasoning and piece.reasoning))


def _joined(reply: Parts, piece: Parts) -> Parts:
    reasoning = reply.reasoning + piece.reasoning
    return Parts(reply.text + piece.text, reasoning, reply.calls + piece.calls)


def _message(role: Any, content: Sequence[_Part]) -> Message:
    texts = [part.text for part in content if not isinstance(part, ImagePart)]
    urls = [part.image_url for part in content if isinstance(part, ImagePart)]
    return Message(role, "\n".join(texts), tuple(map(Image.from_data_url, urls)))


def _tool(tool: Json) -> Json:
    """A tool, or the choice of one, in the form of chat completions."""
    if tool.get("type") != "function":
        problem = f"a tool of the type {tool.get('type')!r:.60} is not supported"
        raise RequestError(400, f"{problem}: give function tools, which the client runs")
    function = {name: tool.get(name) for name in ("name", "description", "parameters", "strict")}
    return {"type": "function", "function": without_nulls(function)}


def _tool_choice(choice: str | Json | None) -> str | Json | None:
    if not isinstance(choice, dict):
        return choice
    if choice.get("type") != "allowed_tools":
        return _tool(choice)
    subset = {"mode": choice.get("mode"), "tools": [*map(_tool, choice.get("tools", ()))]}
    return {"type": "allowed_tools", "allowed_tools": subset}


def _response_format(given: Json) -> Json:
    if given.get("type") != "json_schema":
        return given
    return {"type": "json_schema", "json_schema": {k: v for k, v in given.items() if k != "type"}}

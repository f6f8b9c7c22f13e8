"""OpenAI's chat completions. The docstring of a request model is published in /openapi.json."""

import json
import secrets
import time
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, Field

from envhub.agents import Message, Parts, Usage
from envhub.agents.hosted.conversation import ModelCall
from envhub.agents.records.codec import Json
from envhub.integrations.chat_format import read_message, write_parts
from envhub.integrations.server.apis.protocol import (
    MAX_MESSAGES,
    ApiRequest,
    History,
    ReplyWriter,
)
from envhub.integrations.server.apis.settings import Settings
from envhub.integrations.server.responses import RequestError

_DONE: Json = {}  # stands for a stream's last line, which is not JSON


class CalledFunction(BaseModel):
    name: str
    arguments: str | dict[str, Any] | None = None


class RequestToolCall(BaseModel):
    id: str | None = None
    function: CalledFunction


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[dict[str, Any]] | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    tool_calls: list[RequestToolCall] | None = None
    tool_call_id: str | None = None


class ChatRequest(ApiRequest, Settings):
    """A request of OpenAI's chat completions."""

    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_MESSAGES)
    stream_options: dict[str, Any] | None = None

    @property
    def shows_reply(self) -> bool:
        return any(message.role == "assistant" for message in self.messages)

    def prompt(self, history: History) -> tuple[Message, ...]:
        return tuple(read_message(message.model_dump()) for message in self.messages)

    def settings(self, max_reply_tokens: int | None) -> Settings:
        return self

    def writer(self, history: History) -> ReplyWriter:
        return _Writer(self.model, bool((self.stream_options or {}).get("include_usage")))


class _Writer(ReplyWriter):
    def __init__(self, model: str, streams_usage: bool) -> None:
        self._streams_usage = streams_usage
        self._head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "object": "chat.completion.chunk",
            "created": int(time.time()),
            "model": model,
        }

    def whole(self, call: ModelCall) -> Json:
        choice = {"index": 0, "message": write_parts(call.parts), "finish_reason": _reason(call)}
        completion = {"object": "chat.completion", "choices": [choice], "usage": _usage(call)}
        return self._head | completion

    def start(self) -> Iterator[Json]:
        yield self._chunk({"role": "assistant"})

    def piece(self, piece: Parts) -> Iterator[Json]:
        delta = {"reasoning_content": piece.reasoning, "content": piece.text}
        yield self._chunk({name: text for name, text in delta.items() if text})

    def end(self, call: ModelCall) -> Iterator[Json]:
        for index, made in enumerate(write_parts(call.parts).get("tool_calls", ())):
            yield self._chunk({"tool_calls": [{"index": index} | made]})
        yield self._chunk({}, _reason(call))
        if self._streams_usage:
            yield self._head | {"choices": [], "usage": _usage(call)}
        yield _DONE

    def error(self, error: RequestError) -> Json:
        return error.body

    def encode(self, event: Json) -> str:
        return f"data: {'[DONE]' if event is _DONE else json.dumps(event)}\n\n"

    def _chunk(self, delta: Json, reason: str | None = None) -> Json:
        return self._head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}


def _reason(call: ModelCall) -> str:
    return "tool_calls" if call.parts.calls else call.finish_reason


def _usage(call: ModelCall) -> dict[str, int]:
    usage = call.usage or Usage(0, 0)
    counts = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
    return counts | {"total_tokens": sum(counts.values())}

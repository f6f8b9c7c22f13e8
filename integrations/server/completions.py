"""OpenAI's chat completions, over a conversation: reading a request, and writing the answer."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Annotated, Any, Literal

import fastapi
from fastapi.responses import Response, StreamingResponse
from pydantic import BaseModel, Field

from envhub.agents.hosted.conversation import ModelCall
from envhub.agents.hosted.workflow import EpisodeEnded
from envhub.agents.prompting.agent import Agent
from envhub.agents.records.messages import Parts
from envhub.agents.sampling.call_constraint import calls_constraint
from envhub.agents.sampling.sampler import PromptTooLong, Request
from envhub.errors import ConfigError, DataError, EnvHubError, Failure, describe
from envhub.integrations.chat_format import read_message, write_parts
from envhub.integrations.server.limits import Refusal

Pieces = AsyncGenerator[Parts | ModelCall, None]
_Stop = Annotated[str, Field(min_length=1, max_length=200)]


class Function(BaseModel):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


class RequestTool(BaseModel):
    type: Literal["function"] = "function"
    function: Function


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
    tool_calls: list[RequestToolCall] | None = None
    tool_call_id: str | None = None


class ChatRequest(BaseModel):
    """Other fields, such as `top_p`, are ignored: log-probs are those of plain sampling."""

    model: str = ""
    messages: list[ChatMessage] = Field(min_length=1, max_length=10_000)
    tools: list[RequestTool] | None = Field(None, max_length=256)
    tool_choice: Literal["auto", "none", "required"] | RequestTool | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    seed: int | None = None
    stop: _Stop | Annotated[list[_Stop], Field(max_length=16)] | None = None
    n: Literal[1] | None = None
    response_format: dict[Literal["type"], Literal["text"]] | None = None
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None

    def request(self, usual: Agent, max_reply_tokens: int | None) -> Request:
        asked = self.max_completion_tokens or self.max_tokens
        if asked and max_reply_tokens and asked > max_reply_tokens:
            raise Refusal(400, f"max_tokens may be {max_reply_tokens:,}, not {asked:,}")
        try:
            messages = tuple(read_message(message.model_dump()) for message in self.messages)
        except (EnvHubError, LookupError, TypeError, AttributeError) as error:
            raise Refusal(400, f"can't read the messages: {describe(error)}") from error
        choice = self.tool_choice
        max_tokens = asked or usual.local_max_tokens
        given: dict[str, Any] = {"max_tokens": asked, "temperature": self.temperature}
        sampling = usual.sampling | {name: v for name, v in given.items() if v is not None}
        tools = tuple(t.function.model_dump(exclude_none=True) for t in self.tools or ())
        if isinstance(choice, RequestTool) or choice == "none":
            tools = tuple(
                t for t in tools if choice != "none" and t["name"] == choice.function.name
            )
        must_call = isinstance(choice, RequestTool) or choice == "required"
        if must_call and not tools:
            raise Refusal(400, "tool_choice asks for a tool that is not among the tools")
        try:
            wanted = must_call or usual.constrain
            constraint = calls_constraint(tools, max_tokens, not must_call) if wanted else None
        except (EnvHubError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise Refusal(400, f"can't read the tools' schemas: {describe(error)}") from error
        return Request(
            messages=messages,
            tools=tools,
            **sampling,
            max_prompt_tokens=usual.max_prompt_tokens,
            constraint=constraint,
            seed=secrets.randbits(63) if self.seed is None else self.seed,
            stop=(self.stop,) if isinstance(self.stop, str) else tuple(self.stop or ()),
        )


async def respond(body: ChatRequest, http: fastapi.Request, pieces: Pieces) -> Response:
    """A stream begins with the first piece, so that an error before it has its own status."""
    head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time())}
    head["model"] = body.model
    first = await _unless_gone(http, anext(pieces) if body.stream else _last(pieces))
    if body.stream:
        with_usage = bool((body.stream_options or {}).get("include_usage"))
        events = _events(head | {"object": "chat.completion.chunk"}, first, pieces, with_usage)
        return StreamingResponse(events, media_type="text/event-stream")
    message = write_parts(first.reply.parts)
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(first)}
    whole = head | {"object": "chat.completion", "choices": [choice], "usage": _usage(first)}
    return Response(json.dumps(whole), media_type="application/json")


def as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, PromptTooLong):
        return Refusal(400, str(error), "context_length_exceeded")
    if isinstance(error, EpisodeEnded):
        return Refusal(409, str(error), "episode_over")
    if isinstance(error, Failure):
        return Refusal(400, str(error), "content_filter")
    if isinstance(error, ConfigError):
        return Refusal(400, str(error))
    return Refusal(507 if isinstance(error, DataError) else 500, describe(error), "server_error")


async def _last(pieces: Pieces) -> Any:
    return [piece async for piece in pieces][-1]


async def _unless_gone(http: fastapi.Request, work: Any) -> Any:
    """A reply that its client never gets must not become a turn."""
    working = asyncio.ensure_future(work)
    leaving = asyncio.ensure_future(http.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise Refusal(499, "the client has gone")
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


async def _events(
    head: dict[str, Any], piece: Any, pieces: Pieces, with_usage: bool
) -> AsyncGenerator[str, None]:
    def chunk(delta: dict[str, Any], reason: str | None = None) -> str:
        return _event(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})

    async with aclosing(pieces):
        yield chunk({"role": "assistant"})
        try:
            while isinstance(piece, Parts):
                delta = {"reasoning_content": piece.reasoning, "content": piece.text}
                yield chunk({name: text for name, text in delta.items() if text})
                piece = await anext(pieces)
        except (EnvHubError, EpisodeEnded, Refusal) as error:
            yield _event(as_refusal(error).body)
            return
        with suppress(StopAsyncIteration):
            await anext(pieces)
    for index, call in enumerate(write_parts(piece.reply.parts).get("tool_calls", ())):
        yield chunk({"tool_calls": [{"index": index} | call]})
    yield chunk({}, _finish_reason(piece))
    if with_usage:
        yield _event(head | {"choices": [], "usage": _usage(piece)})
    yield "data: [DONE]\n\n"


def _event(data: Any) -> str:
    return f"data: {json.dumps(data)}\n\n"


def _finish_reason(exchange: ModelCall) -> str:
    has_calls = exchange.reply.parts and exchange.reply.parts.calls
    return "tool_calls" if has_calls else exchange.finish_reason


def _usage(exchange: ModelCall) -> dict[str, int]:
    usage = exchange.usage
    seen, said = (usage.input_tokens, usage.output_tokens) if usage else (0, 0)
    return {"prompt_tokens": seen, "completion_tokens": said, "total_tokens": seen + said}

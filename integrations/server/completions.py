"""OpenAI's chat completions: reading a request, and writing the response.

The docstring of a request model is published in /openapi.json.
"""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any, Literal

import fastapi
from fastapi.responses import Response, StreamingResponse
from pydantic import BaseModel, Field

from envhub.agents import Agent, Parts, PromptTooLong, Request, Usage
from envhub.agents.hosted.conversation import ModelCall
from envhub.agents.hosted.workflow import EpisodeEnded
from envhub.agents.sampling.call_constraint import calls_constraint
from envhub.errors import ConfigError, DataError, EnvHubError, Failure, describe
from envhub.integrations.chat_format import read_message, write_parts
from envhub.integrations.server.responses import AsciiJSONResponse, RequestError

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
    reasoning: Any = None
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
    chat_template_kwargs: dict[str, Any] | None = Field(None, max_length=16)
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None

    def request(self, agent: Agent, max_reply_tokens: int | None) -> Request:
        """The sampler's request, with the settings of `agent` where the client gave none."""
        max_tokens = self.max_completion_tokens or self.max_tokens
        if max_tokens and max_reply_tokens and max_tokens > max_reply_tokens:
            raise RequestError(400, f"max_tokens may be {max_reply_tokens:,}, not {max_tokens:,}")
        try:
            messages = tuple(read_message(message.model_dump()) for message in self.messages)
        except (EnvHubError, LookupError, TypeError, AttributeError) as error:
            raise RequestError(400, f"can't read the messages: {describe(error)}") from error
        overrides: dict[str, Any] = {"max_tokens": max_tokens, "temperature": self.temperature}
        sampling = agent.sampling | {name: v for name, v in overrides.items() if v is not None}
        if own := self.chat_template_kwargs:
            sampling["chat_template_kwargs"] = (agent.chat_template_kwargs or {}) | own
        offered = [] if self.tool_choice == "none" else self.tools or []
        if isinstance(self.tool_choice, RequestTool):
            offered = [t for t in offered if t.function.name == self.tool_choice.function.name]
        tools = tuple(tool.function.model_dump(exclude_none=True) for tool in offered)
        must_call = self.tool_choice not in (None, "auto", "none")
        if must_call and not tools:
            raise RequestError(400, "tool_choice asks for a tool that is not among the tools")
        limit = max_tokens or agent.local_max_tokens
        is_constrained = must_call or agent.constrain
        try:
            constraint = calls_constraint(tools, limit, not must_call) if is_constrained else None
        except (EnvHubError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise RequestError(400, f"can't read the tools' schemas: {describe(error)}") from error
        return Request(
            messages=messages,
            tools=tools,
            **sampling,
            max_prompt_tokens=agent.max_prompt_tokens,
            constraint=constraint,
            seed=secrets.randbits(63) if self.seed is None else self.seed,
            stop=(self.stop,) if isinstance(self.stop, str) else tuple(self.stop or ()),
        )


async def respond(body: ChatRequest, http: fastapi.Request, pieces: Pieces) -> Response:
    """The response to a chat request, whole or streamed.

    A stream starts only with its first piece, so that an earlier error gets its own status.
    """
    head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time())}
    head["model"] = body.model
    first = await _unless_gone(http, anext(pieces) if body.stream else _last(pieces))
    if body.stream:
        with_usage = bool((body.stream_options or {}).get("include_usage"))
        events = _events(head | {"object": "chat.completion.chunk"}, first, pieces, with_usage)
        return StreamingResponse(events, media_type="text/event-stream")
    message = write_parts(first.reply.parts)
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(first)}
    completion = {"object": "chat.completion", "choices": [choice], "usage": _usage(first)}
    return AsciiJSONResponse(head | completion)


def as_request_error(error: Exception) -> RequestError:
    """Any error with the status and code that OpenAI's API would give it."""
    if isinstance(error, RequestError):
        return error
    if isinstance(error, PromptTooLong):
        return RequestError(400, str(error), "context_length_exceeded")
    if isinstance(error, EpisodeEnded):
        return RequestError(409, str(error), "episode_over")
    if isinstance(error, Failure):
        return RequestError(400, str(error), "content_filter")
    if isinstance(error, ConfigError):
        return RequestError(400, str(error))
    status = 507 if isinstance(error, DataError) else 500
    return RequestError(status, describe(error), "server_error")


async def _last(pieces: Pieces) -> Any:
    return [piece async for piece in pieces][-1]


async def _unless_gone(http: fastapi.Request, work: Any) -> Any:
    """Await `work`, but cancel it if the client disconnects: a lost reply must not be a turn."""
    working = asyncio.ensure_future(work)
    leaving = asyncio.ensure_future(http.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise RequestError(499, "the client has gone")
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
        except (EnvHubError, EpisodeEnded, RequestError) as error:
            yield _event(as_request_error(error).body)
            return
        await anext(pieces, None)
    for index, call in enumerate(write_parts(piece.reply.parts).get("tool_calls", ())):
        yield chunk({"tool_calls": [{"index": index} | call]})
    yield chunk({}, _finish_reason(piece))
    if with_usage:
        yield _event(head | {"choices": [], "usage": _usage(piece)})
    yield "data: [DONE]\n\n"


def _event(data: Any) -> str:
    return f"data: {json.dumps(data)}\n\n"


def _finish_reason(model_call: ModelCall) -> str:
    has_calls = model_call.reply.parts and model_call.reply.parts.calls
    return "tool_calls" if has_calls else model_call.finish_reason


def _usage(model_call: ModelCall) -> dict[str, int]:
    usage = model_call.usage or Usage(0, 0)
    counts = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
    return counts | {"total_tokens": sum(counts.values())}

"""From a request of any API to the sampler's, and from the reply's pieces to the response."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

import fastapi
from fastapi.responses import Response, StreamingResponse
from pydantic import ValidationError

from envhub.agents import Agent, Parts, PromptTooLong, Request, Sampler
from envhub.agents.hosted.conversation import ModelCall
from envhub.agents.hosted.workflow import EpisodeEnded
from envhub.agents.sampling.sampler import takes_api_settings
from envhub.errors import ConfigError, DataError, EnvHubError, Failure, describe
from envhub.integrations.openai.sampler import RequestRefused
from envhub.integrations.server.apis.protocol import ApiRequest, History, ReplyWriter
from envhub.integrations.server.responses import AsciiJSONResponse, RequestError, one_line_errors

Pieces = AsyncGenerator[Parts | ModelCall, None]


def read_request(
    body: ApiRequest, history: History, sampler: Sampler, agent: Agent, max_reply_tokens: int | None
) -> Request:
    """The request for `sampler`, with the settings of `agent` where the client gave none."""
    with _as_bad_request("settings"):
        settings = body.settings(max_reply_tokens)
    limit = settings.reply_limit
    if limit and max_reply_tokens and limit > max_reply_tokens:
        raise RequestError(400, f"max_tokens may be {max_reply_tokens:,}, not {limit:,}")
    with _as_bad_request("messages"):
        messages = body.prompt(history)
    with _as_bad_request("tools' schemas"):
        return settings.request(messages, agent, takes_api_settings(sampler))


async def respond(
    body: ApiRequest, http: fastapi.Request, pieces: Pieces, history: History
) -> Response:
    """The response to a request, whole or streamed.

    A stream starts only with its first piece, so that an earlier error gets its own status.
    """
    writer = body.writer(history)
    first = await _unless_gone(http, anext(pieces) if body.stream else _last(pieces))
    if body.stream:
        return StreamingResponse(_events(writer, first, pieces), media_type="text/event-stream")
    return AsciiJSONResponse(writer.whole(first))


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
    if isinstance(error, ConfigError | RequestRefused):
        return RequestError(400, str(error))
    status = 507 if isinstance(error, DataError) else 500
    return RequestError(status, describe(error), "server_error")


@contextmanager
def _as_bad_request(what: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise RequestError(400, one_line_errors(error.errors())) from error
    except (
        EnvHubError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        RecursionError,
    ) as error:
        raise RequestError(400, f"can't read the {what}: {describe(error)}") from error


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


async def _events(writer: ReplyWriter, piece: Any, pieces: Pieces) -> AsyncGenerator[str, None]:
    async with aclosing(pieces):
        yield "".join(map(writer.encode, writer.start()))
        try:
            while isinstance(piece, Parts):
                yield "".join(map(writer.encode, writer.piece(piece)))
                piece = await anext(pieces)
        except (EnvHubError, EpisodeEnded, RequestError) as error:
            yield writer.encode(writer.error(as_request_error(error)))
            return
        await anext(pieces, None)
    yield "".join(map(writer.encode, writer.end(piece)))

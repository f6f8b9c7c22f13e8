"""An agent that a user writes as a function: one that returns an answer, or yields replies."""

import contextvars
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any

from envhub.agents.hosted.workflow import EpisodeEnded, HostedEnv, HostedEpisode
from envhub.agents.sampling.event_loops import run_to_end
from envhub.errors import Failure
from envhub.tools.calls import Call, load_json

Replies = AsyncGenerator[Any, str | None]
"""An agent's replies. After each, it is sent the user's next message."""

_LEFT_EARLY = (
    "the agent's function ended before the user did: yield each reply, also the last, and go on "
    "until the function is closed"
)


class EnvCalls:
    """An environment's tools, for an agent of any framework to offer as its own.

    Attributes:
        tools: A definition of each tool, with `name`, `description` and `parameters`.
        guide: How to act in the environment, for a system prompt.
    """

    def __init__(self, env: HostedEnv) -> None:
        self._env = env
        self.tools = [tool.json_schema() for tool in env.menu.functions]
        self.guide = env.session.guide

    def call(self, name: str, arguments: Mapping[str, Any] | str) -> str:
        """Run a tool, and return its result. The arguments may be JSON text."""
        parsed = load_json(arguments or "{}") if isinstance(arguments, str) else arguments
        call = Call(name, parsed if isinstance(parsed, Mapping) else arguments)
        try:
            return run_to_end(self._env.relay(call))
        except EpisodeEnded as error:
            return str(error)


def yields(function: Callable[..., Any]) -> bool:
    """Whether a function is a generator, plain or async."""
    inner = inspect.unwrap(function)
    return inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)


async def play_function(function: Callable[[], Any], hosted: HostedEpisode) -> None:
    """Call the function, and pass its replies on until it or the episode ends."""
    result = await hosted.in_thread(function)
    if isinstance(result, Generator):
        result = _as_async(result, hosted)
    if not isinstance(result, AsyncGenerator):
        await _say(result, hosted)
        return
    async with aclosing(result) as replies:
        try:
            reply = await anext(replies)
            while (message := await _say(reply, hosted)) is not None:
                reply = await replies.asend(message)
        except StopAsyncIteration:
            if hosted.env.menu.has_user:
                raise Failure(_LEFT_EARLY) from None


async def _say(reply: object, hosted: HostedEpisode) -> str | None:
    if hosted.transcript.was_cut:
        return None
    if hosted.env.menu.has_user and not isinstance(reply, str):
        raise Failure(f"the agent's function must yield text, not {reply!r:.100}")
    return await hosted.env.say(None if reply is None else str(reply))


async def _as_async(replies: Generator[Any, str | None, Any], hosted: HostedEpisode) -> Replies:
    """A plain generator as an async one. It runs outside the event loop, all in one context."""
    context = contextvars.copy_context()

    def advance(message: str | None) -> list[Any]:
        try:
            return [context.run(replies.send, message)]
        except StopIteration:  # which a future can't carry
            return []

    message = None
    try:
        while produced := await hosted.in_thread(partial(advance, message)):
            message = yield produced[0]
    except GeneratorExit:
        await hosted.in_thread(partial(context.run, replies.close))

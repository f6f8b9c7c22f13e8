"""Tools from an MCP server, through the official SDK."""

import asyncio
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Any

from envhub.errors import ConfigError, EnvHubError, Fault, describe
from envhub.extras import require_extra
from envhub.tools.attempt import Attempt
from envhub.tools.calls import BadCall
from envhub.tools.functions import DEFAULT_TIMEOUT, Tool
from envhub.tools.waiting import start
from envhub.validation import PositiveFloat, validated

_START_SECONDS = 90.0
_CLOSE_SECONDS = 10.0


@dataclass(frozen=True, kw_only=True)
@validated
class MCPServer:
    """How to reach an MCP server. Each instance of an environment has its own connection.

    Attributes:
        command: The program that serves over stdio, and its arguments. No shell reads them.
        url: In place of that, a Streamable HTTP endpoint.
        pass_env: Names of environment variables to hand to the program, such as its API key.
        only: The tools to offer. By default, all.
        timeout: Seconds for one call.
    """

    command: Sequence[str] | str | None = None
    url: str | None = None
    pass_env: Sequence[str] = ()
    only: Sequence[str] | None = None
    timeout: PositiveFloat = DEFAULT_TIMEOUT

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ConfigError("an MCP server needs either a command or a url")
        for name in ("pass_env", "only"):
            if isinstance(getattr(self, name), str):
                raise ConfigError(f"an MCP server's {name} is a list of names")


class MCPConnection:
    """An open client, and the server's `tools`. The SDK wants one task to open and close it."""

    def __init__(self, server: MCPServer) -> None:
        require_extra("mcp", "An MCP server")
        self._server = server
        self._closing = Future[None]()
        self._closing.set_running_or_notify_cancel()
        self._name, target = _target(server)
        opened = Future[list[Any]]()
        self._holding = start(self._hold(target, opened))
        either: list[Future[Any]] = [opened, self._holding]
        if not wait(either, _START_SECONDS, "FIRST_COMPLETED").done:
            self._holding.cancel()
            raise ConfigError(f"the MCP server {self._name} gave no answer in {_START_SECONDS:g} s")
        if not opened.done():
            cause = _explain(self._holding.exception())
            raise ConfigError(f"can't connect to the MCP server {self._name}: {cause}")
        listed = {entry.name: entry for entry in opened.result()}
        if missing := [name for name in server.only or () if name not in listed]:
            self.close()
            raise ConfigError(f"{self._name} has no tool {missing[0]!r}, only {', '.join(listed)}")
        self.tools = [self._tool(listed[name]) for name in server.only or listed]

    def close(self) -> None:
        if not self._closing.done():
            self._closing.set_result(None)
            wait([self._holding], _CLOSE_SECONDS)

    async def _hold(self, target: Any, opened: Future[list[Any]]) -> None:
        from mcp import Client

        async with Client(target) as self._client:
            pages = [await self._client.list_tools()]
            while cursor := pages[-1].next_cursor:
                pages.append(await self._client.list_tools(cursor=cursor))
            opened.set_result([entry for page in pages for entry in page.tools])
            await asyncio.wrap_future(self._closing)

    def _tool(self, entry: Any) -> Tool:
        from jsonschema.validators import validator_for
        from referencing import Registry

        # With the default registry, it would fetch any URL that the server's schema refers to.
        validator = validator_for(entry.input_schema)(entry.input_schema, registry=Registry())

        def bind(arguments: Mapping[str, Any], attempt: Attempt) -> Callable[[], Any]:
            if error := next(validator.iter_errors(arguments), None):
                raise BadCall(": ".join([*map(str, error.path), error.message]))
            return partial(self._call, entry.name, dict(arguments))

        return Tool(
            name=entry.name,
            description=" ".join((entry.description or "").split()),
            parameters=entry.input_schema,
            bind=bind,
            timeout=self._server.timeout,
        )

    async def _call(self, name: str, arguments: dict[str, Any]) -> Any:
        from mcp import MCPError, types

        try:
            result = await self._client.call_tool(name, arguments)
        except Exception as error:
            is_refusal = isinstance(error, MCPError) and error.code != types.CONNECTION_CLOSED
            if self._holding.done() or not (is_refusal or isinstance(error, UnicodeError)):
                raise Fault(f"lost the MCP server {self._name}: {_explain(error)}") from error
            raise EnvHubError(str(error)) from error
        text = "\n".join(map(_block_text, result.content))
        if result.is_error:
            raise EnvHubError(text)
        return text or result.structured_content


def _target(server: MCPServer) -> tuple[str, Any]:
    """A name that holds no secret, and what the SDK connects to."""
    from mcp import StdioServerParameters

    if server.url:
        return server.url.partition("?")[0].rpartition("@")[2], server.url
    command = server.command or ()
    program, *args = shlex.split(command) if isinstance(command, str) else map(str, command)
    if unset := [name for name in server.pass_env if name not in os.environ]:
        raise ConfigError(
            f"pass_env of the MCP server {program} names {unset[0]}, which is not set"
        )
    env = {name: os.environ[name] for name in server.pass_env}
    return program, StdioServerParameters(command=program, args=args, env=env)


def _block_text(block: Any) -> str:
    text = getattr(getattr(block, "resource", block), "text", None)
    return f"[{block.type}, not shown]" if text is None else str(text)


def _explain(error: BaseException | None) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return describe(error) if error else "it closed the connection"

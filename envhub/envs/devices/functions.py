"""The functions that an agent calls with the `mcp` action."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from envhub.errors import ConfigError
from envhub.gui import Action, BadAction
from envhub.tools.attempt import Attempt
from envhub.tools.calls import Call
from envhub.tools.env import Servers, as_settings
from envhub.tools.functions import Tool, tool
from envhub.tools.mcp import MCPConnection, MCPServer
from envhub.tools.toolbox import Toolbox


class Functions:
    """The user's tools and those of MCP servers. A task is offered all or some of them."""

    def __init__(self, tools: Iterable[Tool | Callable[..., Any]], mcp_servers: Servers) -> None:
        if isinstance(mcp_servers, str | Mapping | MCPServer) or not isinstance(tools, Iterable):
            raise ConfigError("tools and mcp_servers must be lists, even if they have one entry")
        self._tools = [entry if isinstance(entry, Tool) else tool(entry) for entry in tools]
        self._servers = [as_settings(MCPServer, server) for server in mcp_servers]
        self._connections: list[MCPConnection] = []
        self.offer(())

    def __bool__(self) -> bool:
        return bool(self._tools or self._servers)

    def connect(self) -> list[Tool]:
        """All the tools. The servers start on the first call, since listing tasks needs none."""
        for server in self._servers[len(self._connections) :]:
            self._connections.append(MCPConnection(server))
        return [*self._tools, *(entry for server in self._connections for entry in server.tools)]

    def offer(self, tools: Sequence[Tool]) -> None:
        """Choose the tools that the agent is shown and can call."""
        self._toolbox = Toolbox(tools)
        self.definitions = [
            {"name": t.name, "description": t.description, "parameters": dict(t.parameters)}
            for t in tools
        ]

    def call(self, action: Action, attempt: Attempt | None = None) -> str:
        call = Call(action.action_name or "", action.action_json or {})
        result = self._toolbox.call(call, attempt)
        if not result.valid:
            raise BadAction(" ".join(result.text.removeprefix("Error: ").split()).rstrip("."))
        return result.text

    def close(self) -> None:
        while self._connections:
            self._connections.pop().close()

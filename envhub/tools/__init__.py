"""Tools for agents, and environments made of them.

Names are imported on first use. Agents need a few light modules from here, and each worker process
would otherwise load pydantic with them.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from envhub.tools.attempt import Attempt
    from envhub.tools.builtin.arithmetic import calculator
    from envhub.tools.builtin.corpus import Corpus
    from envhub.tools.calls import Call
    from envhub.tools.functions import Tool, tool
    from envhub.tools.matching import exact_match
    from envhub.tools.mcp import MCPServer
    from envhub.tools.own_task import register_task
    from envhub.workspace.sandbox import Sandbox

__all__ = [
    "Attempt",
    "Call",
    "Corpus",
    "MCPServer",
    "Sandbox",
    "Tool",
    "calculator",
    "exact_match",
    "register_task",
    "tool",
]

_MODULES = {
    "Attempt": ".attempt",
    "Call": ".calls",
    "Corpus": ".builtin.corpus",
    "MCPServer": ".mcp",
    "Sandbox": "envhub.workspace.sandbox",
    "Tool": ".functions",
    "calculator": ".builtin.arithmetic",
    "exact_match": ".matching",
    "register_task": ".own_task",
    "tool": ".functions",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)

"""The databases and tools of the two domains. They behave exactly as the original's do."""

from typing import Literal

from envhub.envs.tau.domains import airline, retail
from envhub.envs.tau.domains.toolset import ToolFunction

Domain = Literal["retail", "airline"]

TOOLS: dict[Domain, tuple[ToolFunction, ...]] = {"retail": retail.TOOLS, "airline": airline.TOOLS}

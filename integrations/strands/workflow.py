"""Playing, and so training, a user's Strands agent."""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from strands import Agent
from strands.handlers import PrintingCallbackHandler, null_callback_handler
from strands.models import Model
from strands.types import exceptions

from envhub.agents.hosted.conversation import ModelCall
from envhub.agents.hosted.workflow import HostedEpisode, HostingWorkflow
from envhub.agents.players.player import Player
from envhub.agents.runtime.pool import EnvPool
from envhub.agents.sampling.sampler import PromptTooLong, Request
from envhub.blame import blame
from envhub.errors import ConfigError, EnvHubError
from envhub.integrations.strands.environment import EnvTools
from envhub.integrations.strands.model import SamplerModel
from envhub.integrations.strands.watching import Invocation, Watcher

_OWN_FAILURES = (exceptions.MaxTokensReachedException, exceptions.StructuredOutputException)


def stock_agent(model: Model, env: EnvTools) -> Agent:
    """A plain agent with the environment's tools, and its guide as the system prompt."""
    return Agent(model, tools=[*env.tools], system_prompt=env.guide or None, callback_handler=None)


@dataclass(frozen=True)
class StrandsWorkflow(HostingWorkflow):
    """A fresh Strands agent plays each episode. Its last words are handed in as the answer.

    Args:
        factory: Makes an `Agent`, `Graph` or `Swarm` from the model, which is the player's. If it
            has a parameter `env`, that gets the episode's `EnvTools`.
        anchor: From a turn's messages to its state, for GiGPO. By default, their hash.
        max_turns: The limit on an episode's calls of the model, by all its agents.
    """

    envs: EnvPool
    player: Player
    factory: Callable[..., Any] = stock_agent
    anchor: Callable[..., Any] | None = None
    max_turns: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            inspect.signature(self.factory).bind(None, **self._extras(None))
        except TypeError as error:
            raise ConfigError(
                f"the factory must take the model, and if it wants them the tools as `env`: {error}"
            ) from None

    async def _run(self, guest: HostedEpisode) -> str | None:
        invocation = Invocation(guest.transcript, root=self)
        watcher = Watcher(lambda: invocation, lambda _: None)
        try:
            env = EnvTools._on(guest.stage)
            agent = self.factory(_EpisodeModel(guest, invocation, watcher), **self._extras(env))
            agent = await agent if inspect.isawaitable(agent) else agent
            watcher.watch(agent)
            _quieten(agent)
            return _answer(await agent.invoke_async(env.prompt))
        except asyncio.CancelledError:
            if not guest.stage.is_over:
                raise
        except Exception as error:
            _raise_unless_own(error)
        finally:
            guest.stage.failure = guest.stage.failure or invocation.fault
        return None

    def _extras(self, env: EnvTools | None) -> dict[str, Any]:
        return {"env": env} if "env" in inspect.signature(self.factory).parameters else {}


class _EpisodeModel(SamplerModel):
    """It also records the agents that nobody watches, such as one that a tool makes."""

    def __init__(self, guest: HostedEpisode, invocation: Invocation, watcher: Watcher) -> None:
        settings = guest.player.agent
        super().__init__(
            guest.player.sampler, max_tokens=settings.max_tokens, constrain=settings.constrain
        )
        limit = settings.max_prompt_tokens or self.config["context_window_limit"]
        self.config["context_window_limit"] = limit
        self._conversation = guest.conversation
        self._invocation = invocation
        self._watcher = watcher
        self._final = [tool.name for tool in guest.stage.session.tools if tool.final]

    def _answers_by_call(self, request: Request) -> bool:
        return any(tool["name"] in self._final for tool in request.tools)

    def _tell(self, exchange: ModelCall, kwargs: Mapping[str, Any]) -> None:
        super()._tell(exchange, kwargs)
        if self._watcher in kwargs.get("listeners", ()):
            return
        if agent := (kwargs.get("invocation_state") or {}).get("agent"):
            self._watcher.join(agent, self._invocation)
        name = self._invocation.name_of(agent) if agent else "agent"
        self._invocation.transcript.add(name, exchange, aside=not agent)


def _quieten(target: Any) -> None:
    """By default an agent prints all that it says, and hundreds run at once."""
    if isinstance(target, Agent):
        if type(target.callback_handler) is PrintingCallbackHandler:
            target.callback_handler = null_callback_handler
        inner = [getattr(tool, "agent", None) for tool in target.tool_registry.registry.values()]
    else:
        inner = [node.executor for node in getattr(target, "nodes", {}).values()]
    for agent in filter(None, inner):
        _quieten(agent)


def _answer(result: Any) -> str | None:
    """Of a graph or a swarm, that of the last node to finish, unless it met one of its limits."""
    if isinstance(result, Exception):
        raise result
    if not hasattr(result, "results"):
        return str(result)
    for node in result.results.values():
        if isinstance(node.result, Exception):
            raise node.result
    is_whole = result.status.value != "failed"
    order = getattr(result, "execution_order", None) or getattr(result, "node_history", None)
    return _answer(result.results[order[-1].node_id].result) if order and is_whole else None


def _raise_unless_own(error: BaseException) -> None:
    """A reply that is cut off, or never fits its schema, just leaves the task undone."""
    while isinstance(error, exceptions.EventLoopException):
        error = error.original_exception
    if isinstance(error, exceptions.ContextWindowOverflowException):
        raise PromptTooLong(str(error.__cause__ or error)) from error
    if isinstance(error, EnvHubError):
        raise error
    if not isinstance(error, _OWN_FAILURES):
        raise blame("the agent", error) from error

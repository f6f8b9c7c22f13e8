"""Running a user's Strands agent in rollouts, so that it can be evaluated and trained."""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from strands import Agent
from strands.handlers import PrintingCallbackHandler, null_callback_handler
from strands.models import Model
from strands.types import exceptions

from envhub.agents import EnvPool, Player, PromptTooLong, Request
from envhub.agents.hosted.conversation import ModelCall
from envhub.agents.hosted.workflow import (
    HostedEnv,
    HostedEpisode,
    HostingWorkflow,
    optional_arguments,
)
from envhub.errors import ConfigError, EnvHubError, blame
from envhub.integrations.strands.environment import EnvTools
from envhub.integrations.strands.model import SamplerModel
from envhub.integrations.strands.tracker import Invocation, InvocationTracker

_UNSOLVED = (exceptions.MaxTokensReachedException, exceptions.StructuredOutputException)


def stock_agent(model: Model, env: EnvTools) -> Agent:
    """A plain agent with the environment's tools, and its guide as the system prompt."""
    return Agent(model, tools=[*env.tools], system_prompt=env.guide or None, callback_handler=None)


@dataclass(frozen=True)
class StrandsWorkflow(HostingWorkflow):
    """A workflow in which a new Strands agent plays each episode.

    Its reply is the answer. In a conversation, each reply goes to the user, and the agent is called
    again with the user's next message.

    Args:
        factory: Makes an `Agent`, `Graph` or `Swarm` from the player's model. It may also take
            `env` for the episode's `EnvTools`, `task` for the task's row, and `attempt` for the
            `Attempt`, whose `state` its tools then share with the set-up and the reward.
        anchor: Maps a turn's messages to its state, for GiGPO. By default, their hash.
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
            inspect.signature(self.factory).bind(None, **dict.fromkeys(self._wanted))
        except TypeError as error:
            raise ConfigError(
                f"the factory must take the model, and may take `env`, `task` and `attempt`: "
                f"{error}"
            ) from None

    @property
    def _wanted(self) -> list[str]:
        return optional_arguments(self.factory, 1, "env", "task", "attempt")

    async def _run(self, hosted: HostedEpisode) -> None:
        invocation = Invocation(hosted.transcript, root=self)
        tracker = InvocationTracker(lambda: invocation, lambda _: None)
        try:
            env = EnvTools._for_episode(hosted.env)
            offered = hosted.offered | {"env": env}
            model = _EpisodeModel(hosted, invocation, tracker)
            agent = self.factory(model, **{name: offered[name] for name in self._wanted})
            agent = await agent if inspect.isawaitable(agent) else agent
            tracker.track(agent)
            _silence(agent)
            await _converse(agent, env.prompt, hosted.env, invocation)
        except asyncio.CancelledError:
            if not hosted.env.is_over:
                raise
        except Exception as error:
            _raise_unless_unsolved(error)
        finally:
            hosted.env.failure = hosted.env.failure or invocation.fault


async def _converse(agent: Any, prompt: str, env: HostedEnv, invocation: Invocation) -> None:
    """Call the agent until the user has no more to say. A team gets the whole dialogue."""
    dialogue = f"User: {prompt}"
    while True:
        reply = _answer(await agent.invoke_async(prompt))
        if invocation.fault or (message := await env.say(reply)) is None:
            return
        dialogue += f"\n\nAssistant: {str(reply).strip()}\n\nUser: {message}"
        prompt = message if isinstance(agent, Agent) else dialogue


class _EpisodeModel(SamplerModel):
    """The player's model. It also records untracked agents, such as one that a tool creates."""

    def __init__(
        self, hosted: HostedEpisode, invocation: Invocation, tracker: InvocationTracker
    ) -> None:
        settings = hosted.player.agent
        super().__init__(
            hosted.player.sampler, max_tokens=settings.max_tokens, constrain=settings.constrain
        )
        limit = settings.max_prompt_tokens or self.config["context_window_limit"]
        self.config["context_window_limit"] = limit
        self._conversation = hosted.conversation
        self._invocation = invocation
        self._tracker = tracker
        self._final = [tool.name for tool in hosted.env.session.tools if tool.final]

    def _answers_by_call(self, request: Request) -> bool:
        return any(tool["name"] in self._final for tool in request.tools)

    def _notify(self, model_call: ModelCall, kwargs: Mapping[str, Any]) -> None:
        super()._notify(model_call, kwargs)
        if self._tracker in kwargs.get("listeners", ()):
            return
        agent = (kwargs.get("invocation_state") or {}).get("agent")
        if agent:
            self._tracker.join(agent, self._invocation)
        name = self._invocation.name_of(agent) if agent else "agent"
        self._invocation.transcript.add(name, model_call, aside=not agent)


def _silence(target: Any) -> None:
    """Stop agents from printing their replies, as they do by default. Hundreds run at once."""
    if isinstance(target, Agent):
        if type(target.callback_handler) is PrintingCallbackHandler:
            target.callback_handler = null_callback_handler
        inner = [getattr(tool, "agent", None) for tool in target.tool_registry.registry.values()]
    else:
        inner = [node.executor for node in getattr(target, "nodes", {}).values()]
    for agent in filter(None, inner):
        _silence(agent)


def _answer(result: Any) -> str | None:
    """A result's text. For a graph or swarm it is the last node's, or None if a limit was hit."""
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


def _raise_unless_unsolved(error: BaseException) -> None:
    """Raise the error as ours, unless a reply was only cut off or never fit its schema."""
    while isinstance(error, exceptions.EventLoopException):
        error = error.original_exception
    if isinstance(error, exceptions.ContextWindowOverflowException):
        raise PromptTooLong(str(error.__cause__ or error)) from error
    if isinstance(error, EnvHubError):
        raise error
    if not isinstance(error, _UNSOLVED):
        raise blame("the agent", error) from error

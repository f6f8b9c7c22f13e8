"""Following agents through an invocation: who takes part, what they say, and how it ends."""

import math
import time
import weakref
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from strands import Agent, hooks
from strands.middleware import InvokeModelStage
from strands.multiagent.graph import Graph
from strands.multiagent.swarm import Swarm
from strands.types.exceptions import ContextWindowOverflowException

from envhub.agents.hosted.transcript import EnvStep, Transcript
from envhub.agents.hosted.workflow import HostedEnv
from envhub.agents.records.episodes import Termination
from envhub.errors import ConfigError, Failure, Fault, OutOfTime, describe
from envhub.integrations.strands.environment import EnvTool
from envhub.integrations.strands.tap import with_listener
from envhub.integrations.strands_format import read_result

_UNNAMED = "Strands Agents"
_TOO_LONG = ContextWindowOverflowException


@dataclass
class Invocation:
    """An outermost call of an agent, a graph or a swarm, with all that it calls in turn.

    Attributes:
        hosted_env: The environment in which it acted, if any.
        failure: The `Fault` that a tool raised, or a team's timeout, if any.
        errors: What each agent's last model call raised, if it failed. It may be tried again.
        histories: Each agent's history and prompt, as they were when it first took part.
    """

    transcript: Transcript
    root: Any = None
    ending: Termination = "done"
    errors: dict[str, Exception] = field(default_factory=dict)
    hosted_env: HostedEnv | None = None
    failure: Failure | Fault | None = None
    histories: dict[Agent, list[dict[str, Any]]] = field(default_factory=dict)
    is_open: bool = True
    _names: "weakref.WeakKeyDictionary[Any, str]" = field(default_factory=weakref.WeakKeyDictionary)
    _taken: Counter[str] = field(default_factory=Counter)

    @property
    def fault(self) -> Failure | Fault | None:
        """The error that ended it. Any agent's error counts, even if the other agents went on."""
        errors = (e for e in self.errors.values() if not isinstance(e, _TOO_LONG))
        causes = (e if isinstance(e, Failure) else Fault(describe(e)) for e in errors)
        return self.failure or next(causes, None)

    def name_of(self, agent: Any, place: str = "") -> str:
        """An agent's name, or else that of its node or tool. Equal names get numbers."""
        if agent not in self._names:
            name = (place or "agent") if agent.name == _UNNAMED else agent.name
            self._taken[name] += 1
            count = self._taken[name]
            self._names[agent] = name if count == 1 else f"{name} {count}"
        return self._names[agent]


class InvocationTracker:
    """Hooks into agents. `begin` makes each invocation, and `end` receives it when it is over."""

    def __init__(self, begin: Callable[[], Invocation], end: Callable[[Invocation], None]) -> None:
        self._begin = begin
        self._end = end
        self._tracked = weakref.WeakSet[Any]()
        self._running = weakref.WeakKeyDictionary[Any, Invocation]()
        self._aux_models = weakref.WeakKeyDictionary[Any, Any]()
        self._started = weakref.WeakKeyDictionary[Any, dict[str | None, float]]()
        # The invocation in whose tool or node the current code runs, and that one's name.
        self._within = ContextVar[tuple[Invocation, str] | None]("within", default=None)

    def track(self, target: Any) -> None:
        """Follow an agent, graph or swarm from now on."""
        if not isinstance(target, Agent | Graph | Swarm):
            raise ConfigError(f"expected a Strands Agent, Graph or Swarm, not {target!r:.100}")
        if target in self._tracked:
            return
        self._tracked.add(target)
        if not isinstance(target, Agent):
            target.add_hook(self._before_team, hooks.BeforeMultiAgentInvocationEvent)
            target.add_hook(self._before_node, hooks.BeforeNodeCallEvent)
            target.add_hook(self._after_node, hooks.AfterNodeCallEvent)
            target.add_hook(self._after_team, hooks.AfterMultiAgentInvocationEvent)
            return
        target.add_hook(self._before_agent, hooks.BeforeInvocationEvent)
        target.add_hook(self._after_model, hooks.AfterModelCallEvent)
        target.add_hook(self._before_tool, hooks.BeforeToolCallEvent)
        target.add_hook(self._after_tool, hooks.AfterToolCallEvent, order=1000)
        target.add_hook(self._after_tools, hooks.AfterToolsEvent, order=1000)
        target.add_hook(self._after_agent, hooks.AfterInvocationEvent, order=1000)
        target.add_middleware(InvokeModelStage.Wrap, self._tap)

    def join(self, agent: Agent, invocation: Invocation) -> None:
        """Track an agent that is already running."""
        self.track(agent)
        self._running[agent] = invocation

    def _enter(self, target: Any) -> Invocation:
        invocation, place = self._within.get() or (None, "")
        if not (invocation and invocation.is_open):
            invocation = self._begin()
            place = ""
            invocation.root = invocation.root or target
        self._running[target] = invocation
        if isinstance(target, Agent):
            invocation.name_of(target, place)
        return invocation

    def _leave(self, target: Any) -> None:
        invocation = self._running.pop(target, None)
        if invocation and invocation.root is target:
            invocation.is_open = False
            self._end(invocation)

    def _before_agent(self, event: Any) -> None:
        agent = event.agent
        invocation = self._enter(agent)
        if agent not in invocation.histories:  # copies, as Strands is about to give them ids
            invocation.histories[agent] = [*map(dict, (*agent.messages, *(event.messages or ())))]
        aux_model = None if agent.aux_model is agent.model else agent.aux_model
        self._aux_models.setdefault(agent, aux_model)
        aside = partial(invocation.transcript.add, invocation.name_of(agent), aside=True)
        agent.aux_model = with_listener(agent.aux_model, self, aside)  # it writes summaries
        for tool in agent.tool_registry.registry.values():
            if isinstance(tool, EnvTool):  # its task is the episode's, even if it is never called
                invocation.hosted_env = invocation.hosted_env or tool.hosted_env

    def _after_agent(self, event: Any) -> None:
        agent = event.agent
        invocation = self._running.get(agent)
        if agent in self._aux_models:
            agent.aux_model = self._aux_models.pop(agent)
        if invocation and invocation.root is agent:
            if event.result:
                limited = event.result.stop_reason.startswith("limit_")
                invocation.ending = "turn_limit" if limited else "done"
            elif invocation.name_of(agent) in invocation.errors:
                invocation.ending = "prompt_limit"  # unless it is a fault
            elif not (invocation.transcript.was_cut or invocation.fault):
                invocation.failure = Failure("the invocation ended with an error")
        self._leave(agent)

    def _before_team(self, event: Any) -> None:
        self._enter(event.source)
        self._started[event.source] = {None: time.monotonic()}

    def _before_node(self, event: Any) -> None:
        executor = event.source.nodes[event.node_id].executor
        if isinstance(executor, Agent | Graph | Swarm):
            self.track(executor)
        self._within.set((self._running[event.source], event.node_id))
        self._started[event.source][event.node_id] = time.monotonic()

    def _after_node(self, event: Any) -> None:
        self._check_time(event.source, event.node_id, event.source.node_timeout)

    def _check_time(self, team: Any, node: str | None, limit: float | None) -> None:
        """Note a timeout, which Strands does not tell apart from its other limits."""
        taken = time.monotonic() - self._started.get(team, {}).get(node, math.inf)
        invocation = self._running.get(team)
        if invocation and limit is not None and taken >= limit:
            late = OutOfTime(f"{node or 'the team'} took longer than its {limit:g} s")
            invocation.failure = invocation.failure or late

    def _after_team(self, event: Any) -> None:
        team = event.source
        invocation = self._running.get(team)
        status = team.state.status if isinstance(team, Graph) else team.state.completion_status
        if invocation and status.value == "failed":
            self._check_time(team, None, team.execution_timeout)
            if invocation.root is team and not invocation.transcript.was_cut:
                invocation.ending = "prompt_limit" if invocation.errors else "turn_limit"
        self._leave(team)

    async def _tap(self, context: Any, proceed: Any) -> Any:
        if invocation := self._running.get(context.agent):
            listener = partial(invocation.transcript.add, invocation.name_of(context.agent))
            context = context.replace(model=with_listener(context.model, self, listener))
        try:
            async for event in proceed(context):
                yield event
        except Exception as error:
            if invocation:
                invocation.errors[invocation.name_of(context.agent)] = error
            raise

    def _after_model(self, event: Any) -> None:
        """Forget the agent's error after a call that neither the model nor a hook ended."""
        if (invocation := self._running.get(event.agent)) and not event.exception:
            invocation.errors.pop(invocation.name_of(event.agent), None)

    def _before_tool(self, event: Any) -> None:
        if invocation := self._running.get(event.agent):
            inner = getattr(event.selected_tool, "agent", None)
            if isinstance(inner, Agent):
                self.track(inner)
            self._within.set((invocation, event.tool_use["name"]))

    def _after_tool(self, event: Any) -> None:
        invocation = self._running.get(event.agent)
        if not invocation:
            return
        if isinstance(event.exception, Fault):
            invocation.failure = invocation.failure or event.exception
        if isinstance(event.selected_tool, EnvTool):
            invocation.hosted_env = event.selected_tool.owner.hosted_env
            call_id = event.tool_use["toolUseId"]
            step = event.selected_tool.steps.get(call_id, EnvStep("", 0.0, True, {}))
            invocation.transcript.note_step(invocation.name_of(event.agent), call_id, step)

    def _after_tools(self, event: Any) -> None:
        if invocation := self._running.get(event.agent):
            for block in event.message["content"]:
                result = read_result(block["toolResult"])
                invocation.transcript.note_result(invocation.name_of(event.agent), result)

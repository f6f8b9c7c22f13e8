"""An environment's actions as Strands tools."""

import secrets
import weakref
from collections.abc import AsyncGenerator
from typing import Any, Self

from strands.hooks import AfterInvocationEvent
from strands.types.tools import AgentTool

from envhub.actions import ActionSchema
from envhub.agents import Menu, Task
from envhub.agents.hosted.transcript import EnvStep
from envhub.agents.hosted.workflow import EpisodeEnded, HostedEnv
from envhub.agents.runtime.env_hosts import Env, InlineHost
from envhub.agents.runtime.session import EnvTraits, Session
from envhub.agents.sampling.event_loops import run_to_end
from envhub.contract import Info
from envhub.errors import ConfigError
from envhub.tools.calls import Call

_ACT = ActionSchema("act", "<action>", "Take an action.", {"action": "The action."})


class EnvTools:
    """An environment's actions as tools for a Strands agent.

    The agent stops when the episode ends, and raises an error if the environment fails.

    Attributes:
        tools: A tool for each kind of action, or the one tool `act` if the environment lists none.
        guide: How to act in the environment, for a system prompt.
    """

    _hosted: HostedEnv | None

    def __init__(self, env: Env) -> None:
        self._env = env
        self._traits = EnvTraits.of(env)
        self._offer(self._traits, None)

    @classmethod
    def _for_episode(cls, hosted_env: HostedEnv) -> Self:
        """The tools for an episode that a workflow has started."""
        tools = object.__new__(cls)
        session = hosted_env.session
        tools._offer(EnvTraits(session.guide, session.tools, session.returns_results), hosted_env)
        return tools

    def reset(self, *, seed: int | None = None, task: str | None = None) -> str:
        """Start an episode, and return the prompt for it."""
        if not hasattr(self, "_env"):
            raise ConfigError("the workflow resets the environment: the agent's factory must not")
        name = self._env.spec.id if self._env.spec else type(self._env.unwrapped).__name__
        start = Task(name, task or "", secrets.randbits(31) if seed is None else seed)
        session = Session(InlineHost(lambda: self._env), start, self._traits)
        run_to_end(session.reset({"task": task} if task else None))
        session.task = Task(name, session.info["task"] or str(start.seed), start.seed)
        self._hosted = HostedEnv(session)
        for tool in self._tools:
            tool.steps.clear()
        return self.prompt

    def say(self, reply: object) -> str | None:
        """Send the agent's reply to the user. Returns the user's next message, or None at the end.

        In a task that takes an answer, the reply is handed in as that.
        """
        return run_to_end(self.hosted_env.say(str(reply)))

    @property
    def prompt(self) -> str:
        """The task, and what the environment shows now."""
        shown = self._shown(self.hosted_env.session.observation)
        instruction = self.info["instruction"]
        return shown if instruction in shown else f"{instruction}\n\n{shown}"

    @property
    def info(self) -> Info:
        """The environment's latest info, which has `score` and `success`."""
        return self.hosted_env.session.info

    @property
    def ended(self) -> bool:
        """Whether the episode has ended."""
        return self.hosted_env.is_over

    @property
    def hosted_env(self) -> HostedEnv:
        if self._hosted is None:
            raise ConfigError("call reset() first, and give the agent the prompt that it returns")
        return self._hosted

    def _offer(self, traits: EnvTraits, hosted_env: HostedEnv | None) -> None:
        self.guide = traits.guide
        self._hosted = hosted_env
        schemas = Menu(traits.tools).functions if traits.tools else [_ACT]
        self._tools = [EnvTool(self, schema) for schema in schemas]
        self.tools: list[AgentTool] = [*self._tools]
        self._stopped = weakref.WeakSet[Any]()

    def _shown(self, observation: str) -> str:
        session = self.hosted_env.session
        if session.returns_results or not session.info["actions"] or self.ended:
            return observation
        return "\n".join([observation, "", "Admissible actions:", *session.info["actions"]])

    def _stop(self, agent: Any) -> None:
        agent.cancel(after_current_tools=True)
        if agent not in self._stopped:
            self._stopped.add(agent)
            agent.add_hook(self._raise_any_failure, AfterInvocationEvent, order=2000)

    def _raise_any_failure(self, event: AfterInvocationEvent) -> None:
        """Raise the environment's error, which Strands would report to the model as a tool's."""
        if failure := self.hosted_env.failure:
            raise failure


class EnvTool(AgentTool):
    """One kind of action. `steps` has what each call did, by the call's id."""

    def __init__(self, owner: EnvTools, schema: ActionSchema) -> None:
        super().__init__()
        self.owner = owner
        self._schema = schema
        self.steps: dict[str, EnvStep] = {}

    @property
    def hosted_env(self) -> HostedEnv | None:
        """The episode under way, if there is one."""
        hosted_env = self.owner._hosted
        return hosted_env if hosted_env and not hosted_env.is_over else None

    @property
    def tool_name(self) -> str:
        return self._schema.name

    @property
    def tool_type(self) -> str:
        return "python"

    @property
    def tool_spec(self) -> Any:
        function = self._schema.json_schema()
        description = function["description"] or self.tool_name
        schema = {"json": function["parameters"]}
        return {"name": self.tool_name, "description": description, "inputSchema": schema}

    async def stream(
        self, tool_use: Any, invocation_state: dict[str, Any], **kwargs: Any
    ) -> AsyncGenerator[Any, None]:
        arguments = tool_use["input"]
        call_id = tool_use["toolUseId"]
        hosted_env = self.owner.hosted_env
        call = Call(self.tool_name, arguments if isinstance(arguments, dict) else str(arguments))
        try:
            step = await hosted_env.step(Menu([self._schema]).action(call))
        except Exception as error:
            text = str(error)
            step = EnvStep(text, 0.0, isinstance(error, EpisodeEnded), {})
        else:
            text = self.owner._shown(step.observation)
        self.steps[call_id] = step
        if hosted_env.is_over:
            context = kwargs.get("_tool_context")
            self.owner._stop(context.agent if context else invocation_state["agent"])
        status = "success" if step.valid else "error"
        content: list[Any] = [{"text": text}]
        if image := hosted_env.session.image:
            content.append({"image": {"format": "png", "source": {"bytes": image.data}}})
        yield {"toolUseId": call_id, "status": status, "content": content}

"""An environment's actions as Strands tools."""

import secrets
import weakref
from collections.abc import AsyncGenerator
from typing import Any, Self

from strands.hooks import AfterInvocationEvent
from strands.types.tools import AgentTool

from envhub.actions import ActionSchema
from envhub.agents.hosted.workflow import EpisodeEnded, HostedEnv
from envhub.agents.prompting.formats import Menu
from envhub.agents.records.episodes import Task
from envhub.agents.runtime.env_hosts import Env, InlineHost
from envhub.agents.runtime.session import EnvTraits, Session
from envhub.agents.sampling.event_loops import run_to_end
from envhub.contract import Info
from envhub.errors import ConfigError
from envhub.tools.calls import Call

_ACT = ActionSchema("act", "<action>", "Take an action.", {"action": "The action."})


class EnvTools:
    """Give an agent `tools`. It stops when the episode ends; if the environment fails, it raises.

    Attributes:
        tools: One for each kind of action, or `act` where the environment lists none.
        guide: How to act in the environment, for a system prompt.
    """

    _stage: HostedEnv | None

    def __init__(self, env: Env) -> None:
        self._env = env
        self._traits = EnvTraits.of(env)
        self._offer(self._traits, None)

    @classmethod
    def _on(cls, stage: HostedEnv) -> Self:
        """For an episode that a workflow has started."""
        made = object.__new__(cls)
        session = stage.session
        made._offer(EnvTraits(session.guide, session.tools, session.returns_results), stage)
        return made

    def reset(self, *, seed: int | None = None, task: str | None = None) -> str:
        """Start an episode, and return the prompt for it."""
        if not hasattr(self, "_env"):
            raise ConfigError("the workflow resets the environment: the agent's factory must not")
        name = self._env.spec.id if self._env.spec else type(self._env.unwrapped).__name__
        start = Task(name, task or "", secrets.randbits(31) if seed is None else seed)
        session = Session(InlineHost(lambda: self._env), start, self._traits)
        run_to_end(session.reset({"task": task} if task else None))
        session.task = Task(name, session.info["task"] or str(start.seed), start.seed)
        self._stage = HostedEnv(session)
        for tool in self._tools:
            tool.steps.clear()
        return self.prompt

    @property
    def prompt(self) -> str:
        """The task, and what the environment shows now."""
        shown = self._shown(self.stage.session.observation)
        instruction = self.info["instruction"]
        return shown if instruction in shown else f"{instruction}\n\n{shown}"

    @property
    def info(self) -> Info:
        """The environment's latest, with `score` and `success`."""
        return self.stage.session.info

    @property
    def ended(self) -> bool:
        return self.stage.is_over

    @property
    def stage(self) -> HostedEnv:
        if self._stage is None:
            raise ConfigError("call reset() first, and give the agent the prompt that it returns")
        return self._stage

    def _offer(self, traits: EnvTraits, stage: HostedEnv | None) -> None:
        self.guide = traits.guide
        self._stage = stage
        self._tools = [EnvTool(self, schema) for schema in traits.tools or [_ACT]]
        self.tools: list[AgentTool] = [*self._tools]
        self._watched = weakref.WeakSet[Any]()

    def _shown(self, observation: str) -> str:
        session = self.stage.session
        if session.returns_results or not session.info["actions"] or self.ended:
            return observation
        return "\n".join([observation, "", "Admissible actions:", *session.info["actions"]])

    def _stop(self, agent: Any) -> None:
        agent.cancel(after_current_tools=True)
        if agent not in self._watched:
            self._watched.add(agent)
            agent.add_hook(self._raise_any_failure, AfterInvocationEvent, order=2000)

    def _raise_any_failure(self, event: AfterInvocationEvent) -> None:
        """Strands would tell the model of it, as of a mistake."""
        if failure := self.stage.failure:
            raise failure


class EnvTool(AgentTool):
    """`steps` has the reward and the validity of each call of this episode, by its id."""

    def __init__(self, owner: EnvTools, schema: ActionSchema) -> None:
        super().__init__()
        self.owner = owner
        self._schema = schema
        self.steps: dict[str, tuple[float, bool]] = {}

    @property
    def stage(self) -> HostedEnv | None:
        """The episode under way, if there is one."""
        return stage if (stage := self.owner._stage) and not stage.is_over else None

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
        given = tool_use["input"]
        call_id = tool_use["toolUseId"]
        stage = self.owner.stage
        call = Call(self.tool_name, given if isinstance(given, dict) else str(given))
        try:
            observation, reward, valid = await stage.step(Menu([self._schema]).action(call))
        except Exception as error:
            text = str(error)
            reward = 0.0
            valid = isinstance(error, EpisodeEnded)
        else:
            text = self.owner._shown(observation)
        self.steps[call_id] = reward, valid
        if stage.is_over:
            context = kwargs.get("_tool_context")
            self.owner._stop(context.agent if context else invocation_state["agent"])
        status = "success" if valid else "error"
        content: list[Any] = [{"text": text}]
        if image := stage.session.image:
            content.append({"image": {"format": "png", "source": {"bytes": image.data}}})
        yield {"toolUseId": call_id, "status": status, "content": content}

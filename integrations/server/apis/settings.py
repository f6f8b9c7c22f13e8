"""A request's settings in the terms of OpenAI's chat completions, into which every API is read.

An endpoint gets them as they are. For a local model, each is applied or refused.
"""

import secrets
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from envhub.agents import Agent, Message, Request
from envhub.agents.records.messages import Tools
from envhub.agents.records.model_calls import Constraint
from envhub.agents.sampling.call_constraint import calls_constraint, has_plain_arguments
from envhub.agents.sampling.sampler import Truncation
from envhub.integrations.server.responses import RequestError

_Stop = Annotated[str, Field(min_length=1, max_length=200)]

# What asks for more than one reply of text and calls, with the value that does not.
_NOT_IN_A_REPLY: dict[str, Any] = {
    "logprobs": False,
    "top_logprobs": 0,
    "modalities": ["text"],
    "audio": None,
    "functions": [],
    "function_call": "none",
}
# What a local model does not apply, with the value that changes nothing.
_NEUTRAL: dict[str, Any] = {
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "repetition_penalty": 1,
    "logit_bias": {},
    "best_of": 1,
}
# What is about a provider's accounts, caches and speed, or only hints at a style.
_WITHOUT_EFFECT = {
    *("user", "safety_identifier", "metadata", "store", "service_tier", "prediction", "verbosity"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
}


class Open(BaseModel):
    """An object that keeps the fields that we don't know."""

    model_config = ConfigDict(extra="allow")


class Function(Open):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


class RequestTool(Open):
    type: Literal["function"] = "function"
    function: Function


class ToolSubset(Open):
    mode: Literal["auto", "required"]
    tools: list[RequestTool]


class AllowedTools(Open):
    type: Literal["allowed_tools"]
    allowed_tools: ToolSubset


class NamedSchema(Open):
    definition: dict[str, Any] = Field({}, alias="schema")


class ResponseFormat(Open):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    @model_validator(mode="after")
    def _has_schema(self) -> Self:
        if self.type == "json_schema" and self.json_schema is None:
            raise ValueError("the type json_schema needs the field json_schema")
        return self

    @property
    def definition(self) -> dict[str, Any] | None:
        """The JSON schema of the reply, if it is to be JSON."""
        if self.type == "json_schema" and self.json_schema:
            return self.json_schema.definition
        return {"type": "object"} if self.type == "json_object" else None


class Thinking(Open):
    type: str


class Settings(Open):
    tools: list[RequestTool] | None = Field(None, max_length=256)
    tool_choice: Literal["auto", "none", "required"] | RequestTool | AllowedTools | None = None
    parallel_tool_calls: bool | None = None
    response_format: ResponseFormat | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_k: int | None = Field(None, ge=-1)
    top_p: float | None = Field(None, ge=0, le=1)
    min_p: float | None = Field(None, ge=0, le=1)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    seed: int | None = None
    stop: _Stop | Annotated[list[_Stop], Field(max_length=16)] | None = None
    n: Literal[1] | None = None
    reasoning_effort: str | None = Field(None, pattern=r"^[a-z]{1,16}$")
    thinking: Thinking | None = None
    chat_template_kwargs: dict[str, Any] | None = Field(None, max_length=16)

    def request(self, messages: tuple[Message, ...], agent: Agent, to_endpoint: bool) -> Request:
        """The sampler's request, with the settings of `agent` where the client gave none."""
        given = self._given()
        for name, usual in _NOT_IN_A_REPLY.items():
            if given.get(name, usual) != usual:
                raise RequestError(400, f"{name} is not supported: a reply has text and tool calls")
        overrides: dict[str, Any] = {
            "max_tokens": self.reply_limit,
            "temperature": self.temperature,
        }
        sampling = agent.sampling | {name: v for name, v in overrides.items() if v is not None}
        if own := self.chat_template_kwargs:
            sampling["chat_template_kwargs"] = (agent.chat_template_kwargs or {}) | own
        schema = self.response_format.definition if self.response_format else None
        if to_endpoint:
            tools = _definitions(self.tools or [])
            constraint = self._constraint(tools, agent, True) if agent.constrain else None
            fields: dict[str, Any] = {"tools": tools, "constraint": constraint}
            fields |= {"json_schema": schema, "api_settings": given}
        else:
            fields = self._local_fields(agent, schema)
        return Request(
            messages=messages,
            **sampling,
            **fields,
            max_prompt_tokens=agent.max_prompt_tokens,
            seed=secrets.randbits(63) if self.seed is None else self.seed,
            stop=(self.stop,) if isinstance(self.stop, str) else tuple(self.stop or ()),
        )

    @property
    def reply_limit(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens

    def _given(self) -> dict[str, Any]:
        """The settings that the client gave, as it gave them."""
        others = type(self).model_fields.keys() - Settings.model_fields.keys()
        given = self.model_dump(exclude=others, exclude_unset=True, by_alias=True)
        return {name: value for name, value in given.items() if value is not None}

    def _local_fields(self, agent: Agent, schema: dict[str, Any] | None) -> dict[str, Any]:
        """The fields of a `Request` through which a local model applies the settings."""
        neutral = _NOT_IN_A_REPLY | _NEUTRAL
        for name, value in (self.model_extra or {}).items():
            if name not in _WITHOUT_EFFECT and value not in (None, neutral.get(name)):
                raise RequestError(400, f"a local model can't apply {name:.100}: leave it out")
        offered, must_call = self._choice()
        if must_call and not offered:
            raise RequestError(400, "tool_choice asks for a tool that is not among the tools")
        tools = _definitions(offered)
        or_text = not must_call and schema is None
        # Patterns always end a call within the limit on tokens, but can't spell every schema.
        is_constrained = agent.constrain or (must_call and all(map(has_plain_arguments, tools)))
        top_p = 1.0 if self.top_p is None else self.top_p
        truncation = Truncation(max(self.top_k or 0, 0), top_p, self.min_p or 0.0)
        return {
            "tools": tools,
            "constraint": self._constraint(tools, agent, or_text) if is_constrained else None,
            "must_call": must_call and not is_constrained,
            "json_schema": None if must_call else schema,
            "truncation": None if truncation == Truncation() else truncation,
            "parallel_calls": self.parallel_tool_calls is not False,
            "reasoning_effort": self._effort(),
        }

    def _choice(self) -> tuple[list[RequestTool], bool]:
        """The tools that the model may call, and whether it must call one."""
        choice = self.tool_choice
        tools = self.tools or []
        if choice is None or isinstance(choice, str):
            return [] if choice == "none" else tools, choice == "required"
        if isinstance(choice, RequestTool):
            subset = ToolSubset(mode="required", tools=[choice])
        else:
            subset = choice.allowed_tools
        names = {tool.function.name for tool in subset.tools}
        return [tool for tool in tools if tool.function.name in names], subset.mode == "required"

    def _constraint(self, tools: Tools, agent: Agent, or_text: bool) -> Constraint | None:
        return calls_constraint(tools, self.reply_limit or agent.local_max_tokens, or_text)

    def _effort(self) -> str | None:
        if self.thinking is None:
            return self.reasoning_effort
        return "none" if self.thinking.type == "disabled" else self.reasoning_effort or "medium"


def _definitions(tools: list[RequestTool]) -> Tools:
    shown = set(Function.model_fields)
    return tuple(tool.function.model_dump(include=shown, exclude_none=True) for tool in tools)

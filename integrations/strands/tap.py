"""Listening to the calls of any Strands model, which alone show a prompt as it was sent."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from strands.models import Model

from envhub.agents import Parts, ToolCall, Usage
from envhub.agents.hosted.conversation import ModelCall
from envhub.agents.sampling.reply_parts import message_from_parts
from envhub.integrations.strands.model import Listener, SamplerModel
from envhub.integrations.strands_format import read_messages, read_tools
from envhub.tools.calls import load_json


def with_listener(model: Model, owner: object, listener: Listener) -> Model:
    """A twin of `model` that reports each call to `listener`, and to other owners' listeners.

    Strands treats a model by its class, so the twin is of a subclass, and shares all attributes.
    """
    model, listeners = getattr(model, "_tap", (model, {}))
    twin: Any = object.__new__(_listening_class(type(model)))  # type: ignore[arg-type]
    twin.__dict__ = model.__dict__
    twin._tap = (model, listeners | {owner: listener})
    return twin  # type: ignore[no-any-return]


@cache
def _listening_class(model_class: type) -> type:
    body = {"__slots__": ("_tap",), "__module__": model_class.__module__, "stream": _stream}
    return type(model_class.__name__, (model_class,), body)


async def _stream(
    twin: Any, messages: Any, tool_specs: Any = None, system_prompt: Any = None, **kwargs: Any
) -> AsyncIterator[Any]:
    model, listeners = twin._tap
    if isinstance(model, SamplerModel):  # it knows more than its events tell
        events = model.stream(messages, tool_specs, system_prompt, listeners=listeners, **kwargs)
        async for event in events:
            yield event
        return
    prompt = read_messages(messages, system_prompt)
    tools = read_tools(tool_specs)
    reply = _Reply()
    async for event in model.stream(messages, tool_specs, system_prompt, **kwargs):
        reply.add(event)
        yield event
    parts = Parts(reply.text, reply.reasoning, tuple(reply.calls))
    model_call = ModelCall(
        prompt,
        tools,
        message_from_parts(parts),
        "length" if reply.stop_reason == "max_tokens" else "stop",
        usage=reply.usage,
        well_formed=all(isinstance(load_json(c.arguments or "{}"), dict) for c in parts.calls),
    )
    for listener in listeners.values():
        listener(model_call)


@dataclass
class _Reply:
    """A reply, assembled from raw events because Strands replaces arguments that it can't parse."""

    text: str = ""
    reasoning: str = ""
    stop_reason: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    usage: Usage | None = None
    _gap: str = ""  # goes between two blocks of text
    _in_call: bool = False

    def add(self, event: Mapping[str, Any]) -> None:
        delta = event.get("contentBlockDelta", {}).get("delta", {})
        use = event.get("contentBlockStart", {}).get("start", {}).get("toolUse")
        use = use or delta.get("toolUse")
        if use:
            if not self._in_call:
                self.calls.append(ToolCall("", "", ""))
            self._in_call = True
            call = self.calls[-1]
            call_id = call.id or use.get("toolUseId", "")
            name = call.name or use.get("name", "")
            self.calls[-1] = ToolCall(call_id, name, call.arguments + use.get("input", ""))
        if delta.get("text"):
            self.text += self._gap + delta["text"]
            self._gap = ""
        self.reasoning += delta.get("reasoningContent", {}).get("text", "")
        if "contentBlockStop" in event:
            self._in_call = False
            self._gap = "\n" if self.text else ""
        if redacted := event.get("redactContent", {}).get("redactAssistantContentMessage"):
            self.text = redacted
            self.reasoning = ""
            self.calls = []
        self.stop_reason = event.get("messageStop", {}).get("stopReason", self.stop_reason)
        if counts := event.get("metadata", {}).get("usage"):
            output = counts.get("outputTokens", 0)
            rest = counts.get("totalTokens", 0) - output  # inputTokens may lack the cached tokens
            self.usage = Usage(max(rest, counts.get("inputTokens", 0)), output)

"""Listening in on any Strands model. Only there is a prompt as the model gets it."""

from collections.abc import AsyncIterator, Mapping
from functools import cache
from typing import Any

from strands.models import Model

from envhub.agents.hosted.conversation import ModelCall
from envhub.agents.records.messages import Parts, ToolCall
from envhub.agents.records.model_calls import Usage
from envhub.agents.sampling.reply_parts import put_together
from envhub.integrations.strands.blocks import read_messages, read_tools
from envhub.integrations.strands.model import Listener, SamplerModel
from envhub.tools.calls import load_json


def tapped(model: Model, owner: object, listener: Listener) -> Model:
    """A twin of `model` that tells `listener` of each call, and those of other owners too.

    Strands treats a model by its class, so the twin is of a subclass, and shares all attributes.
    """
    model, listeners = getattr(model, "_tap", (model, {}))
    twin: Any = object.__new__(_tapping(type(model)))  # type: ignore[arg-type]
    twin.__dict__ = model.__dict__
    twin._tap = (model, listeners | {owner: listener})
    return twin  # type: ignore[no-any-return]


@cache
def _tapping(kind: type) -> type:
    body = {"__slots__": ("_tap",), "__module__": kind.__module__, "stream": _stream}
    return type(kind.__name__, (kind,), body)


async def _stream(
    twin: Any,
    messages: Any,
    tool_specs: Any = None,
    system_prompt: str | None = None,
    **kwargs: Any,
) -> AsyncIterator[Any]:
    model, listeners = twin._tap
    if isinstance(model, SamplerModel):  # it knows more than its events tell
        async for event in model.stream(
            messages, tool_specs, system_prompt, listeners=listeners, **kwargs
        ):
            yield event
        return
    prompt = read_messages(messages, system_prompt)
    tools = read_tools(tool_specs)
    reply = _Reply()
    async for event in model.stream(messages, tool_specs, system_prompt, **kwargs):
        reply.add(event)
        yield event
    parts = Parts(reply.text, reply.reasoning, tuple(ToolCall(*call) for call in reply.calls))
    exchange = ModelCall(
        prompt,
        tools,
        put_together(parts),
        "length" if reply.stop_reason == "max_tokens" else "stop",
        usage=reply.usage,
        well_formed=all(isinstance(load_json(c.arguments or "{}"), dict) for c in parts.calls),
    )
    for listener in listeners.values():
        listener(exchange)


class _Reply:
    """Put together from the events, since Strands replaces arguments that it can't parse."""

    def __init__(self) -> None:
        self.text = self.reasoning = self.stop_reason = self._gap = ""
        self.calls: list[list[str]] = []
        self.usage: Usage | None = None
        self._in_call = False

    def add(self, event: Mapping[str, Any]) -> None:
        delta = event.get("contentBlockDelta", {}).get("delta", {})
        use = event.get("contentBlockStart", {}).get("start", {}).get("toolUse")
        if use := use or delta.get("toolUse"):
            if not self._in_call:
                self.calls.append(["", "", ""])
            self._in_call = True
            (call_id, name, given) = self.calls[-1]
            call_id = call_id or use.get("toolUseId", "")
            name = name or use.get("name", "")
            self.calls[-1] = [call_id, name, given + use.get("input", "")]
        if delta.get("text"):
            self.text = self.text + self._gap + delta["text"]
            self._gap = ""
        self.reasoning += delta.get("reasoningContent", {}).get("text", "")
        if "contentBlockStop" in event:
            self._in_call = False
            self._gap = "\n" * bool(self.text)
        if said := event.get("redactContent", {}).get("redactAssistantContentMessage"):
            self.text = said
            self.reasoning = ""
            self.calls = []
        self.stop_reason = event.get("messageStop", {}).get("stopReason", self.stop_reason)
        if counts := event.get("metadata", {}).get("usage"):
            said = counts.get("outputTokens", 0)  # some leave cached tokens out of inputTokens
            self.usage = Usage(
                max(counts.get("totalTokens", 0) - said, counts.get("inputTokens", 0)), said
            )

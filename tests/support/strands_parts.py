"""A Strands model of another provider, which replies as it is told, and some tools."""

import json

from strands import Agent, tool
from strands.models import Model

from envhub.agents.sampling.tool_calls import write_call


class Provider(Model):
    """A reply is text, an exception, or a list of text, (name, arguments) and {"think": text}."""

    def __init__(self, *replies):
        self.replies, self.seen, self.config = list(replies), [], {"model_id": "provider"}

    def update_config(self, **config):
        self.config = self.config | config

    def get_config(self):
        return self.config

    def structured_output(self, *args, **kwargs):
        raise NotImplementedError

    async def stream(self, messages, tool_specs=None, system_prompt=None, **kwargs):
        self.seen.append(messages)
        if isinstance(reply := self.replies.pop(0), Exception):
            raise reply
        yield {"messageStart": {"role": "assistant"}}
        for number, block in enumerate([reply] if isinstance(reply, str) else reply):
            start, delta = {}, {"text": block}
            if isinstance(block, tuple):
                name, given = block
                start = {"toolUse": {"name": name, "toolUseId": f"call_{number}"}}
                delta = {
                    "toolUse": {"input": given if isinstance(given, str) else json.dumps(given)}
                }
            elif isinstance(block, dict):
                delta = {"reasoningContent": {"text": block["think"]}}
            yield {"contentBlockStart": {"start": start}}
            yield {"contentBlockDelta": {"delta": delta}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn"}}
        usage = {"inputTokens": 10 * len(messages), "outputTokens": 3}
        yield {"metadata": {"usage": usage | {"totalTokens": sum(usage.values())}}}


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool
def echo(text: str) -> str:
    """Say it again."""
    return text


def agent(model, *tools, **settings):
    if isinstance(model, list):
        model = Provider(*model)
    return Agent(model, tools=[*tools], callback_handler=None, **settings)


def call(name, **arguments):
    return write_call(name, arguments)

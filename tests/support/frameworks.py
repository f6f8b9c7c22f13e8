"""Agents of the real `openai`, `openai-agents` and `anthropic` packages, for `EndpointWorkflow`."""

import importlib
import sys
from pathlib import Path
from typing import Literal
from unittest import mock

import anthropic
import openai
from pydantic import BaseModel

from tests.support.runs import ROOT


def _agents_sdk():
    """The SDK's package has the name of our folder `agents`, which hides it in a checkout."""
    with mock.patch.object(
        sys, "path", [p for p in sys.path if Path(p).resolve() != ROOT.resolve()]
    ):
        module = importlib.import_module("agents")
    module.set_tracing_disabled(True)
    return module


sdk = _agents_sdk()
FLIP = {"type": "object", "properties": {"coin": {"enum": ["a", "b"]}}, "required": ["coin"]}


class Guess(BaseModel):
    side: Literal["heads", "tails"]


def flip(coin: Literal["a", "b"]) -> str:
    """Flip a coin."""
    return f"Coin {coin} is in the air."


def sdk_agent(base_url, **settings):
    client = openai.AsyncOpenAI(base_url=base_url, api_key="unused")
    model = sdk.OpenAIResponsesModel("policy", client)
    return sdk.Agent("guesser", model=model, tools=[sdk.function_tool(flip)], **settings)


async def with_agents_sdk(base_url, question):
    settings = sdk.ModelSettings(tool_choice="required", top_p=0.5)
    caller = sdk_agent(base_url, model_settings=settings, tool_use_behavior="stop_on_first_tool")
    history = (await sdk.Runner.run(caller, question)).to_input_list()
    answering = sdk.ModelSettings(tool_choice="none")
    guesser = sdk_agent(base_url, model_settings=answering, output_type=Guess)
    return (await sdk.Runner.run(guesser, history)).final_output.side


def with_openai(base_url, question):
    messages = [{"role": "user", "content": question}]
    with openai.OpenAI(base_url=base_url, api_key="unused") as client:
        tools = [{"type": "function", "function": {"name": "flip", "parameters": FLIP}}]
        asked = client.chat.completions.create(
            model="policy", messages=messages, tools=tools, tool_choice="required"
        )
        [call] = (reply := asked.choices[0].message).tool_calls
        messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": "In the air."}]
        answer = client.chat.completions.parse(
            model="policy", messages=messages, response_format=Guess, top_p=0.5
        )
    return answer.choices[0].message.parsed.side


def with_anthropic(base_url, question):
    messages = [{"role": "user", "content": question}]
    usual = {"model": "policy", "max_tokens": 8192}
    with anthropic.Anthropic(base_url=base_url, api_key="unused") as client:
        tools = [{"name": "flip", "input_schema": FLIP}]
        reply = client.messages.create(
            **usual, messages=messages, tools=tools, tool_choice={"type": "any"}
        )
        result = {"type": "tool_result", "tool_use_id": reply.content[0].id, "content": "Up."}
        messages += [{"role": "assistant", "content": reply.content}]
        messages += [{"role": "user", "content": [result]}]
        return client.messages.parse(
            **usual, messages=messages, output_format=Guess
        ).parsed_output.side


def reward(attempt):
    return float(attempt.answer == "heads")

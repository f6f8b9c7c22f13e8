import asyncio
import json
from dataclasses import replace

import pytest

from envhub.agents import Message, Reply, Request, Usage
from envhub.agents.hosted.conversation import Conversation
from envhub.agents.records.messages import Parts, ToolCall
from envhub.agents.sampling.reply_parts import message_from_parts
from envhub.agents.sampling.tool_calls import write_call
from tests.support.scripts import Script

TOOLS = ({"name": "f", "description": "", "parameters": {}},)
ASK = Message("user", "?")


class Typist(Script):
    """Tells of its reply letter by letter."""

    async def sample(self, request):
        reply = await super().sample(request)
        for length in range(len(reply.text)):
            request.on_text(reply.text[:length])
        return reply


def exchange(conversation, *messages, **settings):
    async def run():
        request = Request(messages=messages or (ASK,), tools=TOOLS, **settings)
        return [piece async for piece in conversation.stream(request)]

    *pieces, last = asyncio.run(run())
    assert "".join(piece.text for piece in pieces) == last.reply.parts.text
    assert "".join(piece.reasoning for piece in pieces) == last.reply.parts.reasoning
    return last


@pytest.mark.parametrize(
    "reply",
    [
        '<think>hm</think>Well.<tool_call>{"name":"f","arguments":{"b":1,"a":"é"}}</tool_call>',
        '<|python_tag|>{"name": "f", "parameters": {"b": 1, "a": "é"}}',
        write_call("no name!", {}),
        " padded \n",
        "",
        "a stray </think> mark",
    ],
)
def test_a_reply_that_comes_back_in_another_form_is_put_back_as_sampled(reply):
    conversation = Conversation(sampler := Typist(reply, "end"))
    parts = exchange(conversation).reply.parts
    calls = tuple(
        ToolCall(
            "other",
            "INVALID_TOOL_NAME" if "!" in call.name else call.name,
            json.dumps(json.loads(call.arguments), sort_keys=True, indent=1),
        )
        for call in parts.calls
    )
    exchange(
        conversation, ASK, message_from_parts(Parts(parts.text or "[blank text]", "", calls)), ASK
    )
    assert sampler.requests[1].messages[1].content == reply


def test_a_reply_that_was_edited_stays_edited():
    conversation = Conversation(sampler := Script(write_call("f", {"key": "secret"}), "end"))
    [call] = exchange(conversation).reply.parts.calls
    edited = Parts(calls=(replace(call, arguments='{"key": "***"}'),))
    exchange(conversation, ASK, message_from_parts(edited), ASK)
    assert "secret" not in sampler.requests[1].messages[1].content


def test_a_broken_or_cut_call_is_text_and_a_stop_is_left_out():
    whole = write_call("f", {})
    conversation = Conversation(Typist("<tool_call>{x", Reply(whole, "length"), "one\nObs: x"))
    broken = exchange(conversation)
    assert broken.reply.parts == Parts("<tool_call>{x", malformed=True)
    assert not broken.well_formed
    assert exchange(conversation).reply.parts == Parts(whole)
    assert exchange(conversation, stop=("\nObs:",)).reply.parts == Parts("one")


def test_seeds_follow_the_prompt_and_differ_when_it_is_asked_again():
    def seeds(*prompts):
        conversation = Conversation(sampler := Script(*prompts), seed=1)
        for prompt in prompts:
            exchange(conversation, Message("user", prompt))
        return [request.seed for request in sampler.requests]

    a, b, again = seeds("a", "b", "a")
    assert len({a, b, again}) == 3
    assert seeds("b", "a") == [b, a]


def test_reasoning_is_put_back_only_where_it_was_sampled():
    conversation = Conversation(sampler := Script("<think>secret</think>OK", *["end"] * 3))
    exchange(conversation, Message("system", "one"), ASK)
    for system, reasoning, expected in [
        ("other", "", "OK"),
        ("one", "edited", "<think>edited</think>\nOK"),
        ("one", "", "<think>secret</think>OK"),
    ]:
        said = message_from_parts(Parts("OK", reasoning))
        exchange(conversation, Message("system", system), ASK, said, ASK)
        assert sampler.requests[-1].messages[2].content == expected


@pytest.mark.parametrize(
    "call", [write_call("", {}), write_call("f", json.loads('{"a":' * 300 + "1" + "}" * 300))]
)
def test_a_call_that_would_crash_a_framework_is_malformed_text(call):
    found = exchange(Conversation(Script(call)))
    assert (found.reply.parts.calls, found.well_formed) == ((), False)


def test_an_endpoints_count_of_tokens_is_kept():
    assert exchange(Conversation(Script(Reply("a", usage=Usage(7, 1))))).usage == Usage(7, 1)

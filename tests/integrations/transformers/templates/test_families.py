"""Each family of models, on a tiny model with its real chat template."""

import asyncio
import json
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import pytest
import torch

from envhub.agents import (
    Agent,
    BareAction,
    Message,
    Parts,
    PlainAnswer,
    Request,
    TaggedAction,
    ToolCall,
    ToolCalls,
)
from envhub.agents.hosted.conversation import Conversation
from envhub.agents.sampling.call_constraint import calls_constraint
from envhub.agents.sampling.reply_parts import message_from_parts
from envhub.integrations.datasets.samples import Sample
from envhub.integrations.transformers import TransformersSampler
from envhub.lightning_modules.offline import tokenise
from tests.support.scripts import play
from tests.support.sums import SUMS
from tests.support.templates import reciter, template_policy, template_source
from tests.support.tiny import plain_scores


class Family(NamedTuple):
    """How a family samples: what frames its reasoning and its text, a call, and their ends."""

    before: str
    between: str
    end: str
    call: str = ""
    call_end: str = ""


ARGUMENTS = '{"a": 1, "b": 2}'
ADD = f'{{"name": "add", "arguments": {ARGUMENTS}}}'
JSON_CALL = f"<tool_call>\n{ADD}\n</tool_call>"
XML_CALL = (
    "<tool_call>\n<function=add>\n<parameter=a>\n1\n</parameter>\n<parameter=b>\n2\n</parameter>\n"
    "</function>\n</tool_call>"
)
GLM_CALL = (
    "<tool_call>add<arg_key>a</arg_key><arg_value>1</arg_value>"
    "<arg_key>b</arg_key><arg_value>2</arg_value></tool_call>"
)
PLAIN = ("<think>", "</think>\n")
FAMILIES = {
    "qwen2_5": Family(*PLAIN, "<|im_end|>", JSON_CALL),
    "qwen3": Family("<think>\n", "\n</think>\n\n", "<|im_end|>", JSON_CALL),
    "qwen3_5_think": Family("", "\n</think>\n\n", "<|im_end|>", XML_CALL),
    "deepseek_r1_distill": Family("", "\n</think>\n\n", "<｜end▁of▁sentence｜>"),  # noqa: RUF001
    "llama3_1": Family(*PLAIN, "<|eot_id|>", ADD.replace("arguments", "parameters")),
    "mistral": Family(" <think>", "</think>\n", "</s>"),
    "mistral_medium_3_5": Family(
        "[THINK]", "[/THINK]", "</s>", f"[TOOL_CALLS]add[ARGS]{ARGUMENTS}"
    ),
    "gemma3": Family(*PLAIN, "<end_of_turn>"),
    "gemma4_v5": Family(
        "<|channel>thought\n",
        "\n<channel|>",
        "<turn|>",
        "<|tool_call>call:add{a:1,b:2}<tool_call|>",
        "<|tool_response>",
    ),
    "glm4_7": Family("", "</think>", "<|user|>", GLM_CALL, "<|observation|>"),
    "gptoss": Family(
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
        "<|return|>",
        f" to=functions.add<|channel|>commentary json<|message|>{ARGUMENTS}",
        "<|call|>",
    ),
}
NATIVE = [name for name, family in FAMILIES.items() if family.call]
INLINE = ("qwen2_5", "llama3_1", "mistral", "gemma3")  # whose templates know no reasoning
NUMBERS = {name: {"type": "integer", "description": "A number."} for name in "ab"}
SCHEMA = {"type": "object", "properties": NUMBERS, "required": ["a", "b"]}
TOOLS = ({"name": "add", "description": "Adds.", "parameters": SCHEMA},)
ASK = Message("user", "What is 1 + 2?")
CALL = ToolCall("", "add", ARGUMENTS)

every_family = pytest.mark.parametrize("name", FAMILIES)
random_policy = cache(template_policy)


def thorough(*values):
    return [pytest.param(value, marks=pytest.mark.thorough) for value in values]


def reciting(name, *pieces):
    policy = reciter(template_source(name), pieces)
    return TransformersSampler(policy), policy.tokenizer


def reasoned_call(name):
    """What a model samples for a call, and the reasoning in that."""
    family = FAMILIES[name]
    if name == "llama3_1":
        return family.call, ""
    between = family.between.removesuffix("<|channel|>final<|message|>")
    return f"{family.before}Hm.{between}{family.call}", "Hm."


def entry(name, text, reasoning="", call=False):
    """A reply as a user of transformers would give it to the template."""
    reply = {"role": "assistant", "content": text}
    if reasoning and name in INLINE:
        reply["content"] = f"<think>{reasoning}</think>\n{text}".strip()
    elif reasoning:
        reply["thinking" if name == "gptoss" else "reasoning_content"] = reasoning
    if call:
        function = {"name": "add", "arguments": json.loads(ARGUMENTS)}
        reply["tool_calls"] = [{"id": "call00000", "type": "function", "function": function}]
    return reply


def rendered(tokenizer, *entries, tools=(), is_prompt=True):
    return tokenizer.apply_chat_template(
        [{"role": "user", "content": ASK.content}, *entries],
        tools=[{"type": "function", "function": tool} for tool in tools] or None,
        add_generation_prompt=is_prompt,
        tokenize=False,
    )


def sample(sampler, *messages, **settings):
    return asyncio.run(
        sampler.sample(Request(messages=(ASK, *messages), temperature=0, **settings))
    )


@every_family
def test_a_reply_parses_into_its_parts_and_the_next_prompt_is_the_templates(name):
    family = FAMILIES[name]
    sampler, tokenizer = reciting(name, f"{family.before}Hm.{family.between}It is 3.", family.end)
    reply = sample(sampler)
    assert (reply.parts, reply.finish_reason) == (Parts("It is 3.", "Hm."), "stop")
    again = sample(sampler, reply.message, Message("user", "Sure?"), earlier=reply.tokens)
    history = entry(name, "It is 3.", "Hm."), {"role": "user", "content": "Sure?"}
    assert tokenizer.decode(again.tokens.prompt_ids) == rendered(tokenizer, *history)
    if name in INLINE:
        assert again.tokens.kept == len(reply.tokens.ids)


@pytest.mark.parametrize("name", NATIVE)
def test_a_call_is_typed_and_the_prompt_with_its_result_keeps_the_sampled_ids(name):
    text, reasoning = reasoned_call(name)
    sampler, tokenizer = reciting(name, text, FAMILIES[name].call_end or FAMILIES[name].end)
    reply = sample(sampler, tools=TOOLS)
    assert (reply.parts, reply.finish_reason) == (Parts("", reasoning, (CALL,)), "stop")
    again = sample(sampler, reply.message, Message("tool", "3"), tools=TOOLS, earlier=reply.tokens)
    result = {"role": "tool", "content": "3", "tool_call_id": "call00000", "name": "add"}
    expected = rendered(tokenizer, entry(name, "", reasoning, call=True), result, tools=TOOLS)
    assert tokenizer.decode(again.tokens.prompt_ids) == expected
    assert again.tokens.kept == len(reply.tokens.ids)


@every_family
def test_an_sft_target_is_what_the_template_renders(name):
    policy = random_policy(name)
    family = FAMILIES[name]
    cases = [(Parts("It is 3.", "Hm."), (), f"{family.before}Hm.{family.between}It is 3.")]
    if family.call:
        text, reasoning = reasoned_call(name)
        cases.append((Parts("", reasoning, (CALL,)), TOOLS, text))
    for parts, tools, text in cases:
        reply = Message("assistant", message_from_parts(parts).content)  # as a dataset has it
        [record] = tokenise([Sample((ASK,), reply, tools)], policy)
        end = family.call_end if tools and family.call_end else family.end
        assert policy.tokenizer.decode(record.response_ids) == text + end
        assert policy.tokenizer.decode(record.prompt_ids) == rendered(policy.tokenizer, tools=tools)
        if name != "deepseek_r1_distill":  # whose template leaves all reasoning out
            last = entry(name, parts.text, parts.reasoning, bool(tools))
            whole = rendered(policy.tokenizer, last, tools=tools, is_prompt=False)
            assert policy.tokenizer.decode(record.ids) in (whole.rstrip(), whole + end)


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("qwen3", "<think>\n\n</think>\n\nHi<|im_end|>"),
        ("qwen3_5_think", "\n</think>\n\nHi<|im_end|>"),
        ("qwen3_5_nothink", "Hi<|im_end|>"),
        ("deepseek_r1_distill", "\n</think>\n\nHi" + FAMILIES["deepseek_r1_distill"].end),
        ("glm4_7", "</think>Hi<|user|>"),
        ("gptoss", "<|channel|>final<|message|>Hi<|return|>"),
        ("mistral", " Hi</s>"),
    ],
)
def test_a_target_without_reasoning_has_what_the_template_puts_before_it(name, target):
    policy = random_policy(name)
    [record] = tokenise([Sample((ASK,), Message("assistant", "Hi"))], policy)
    assert policy.tokenizer.decode(record.response_ids) == target


@every_family
@pytest.mark.parametrize(
    "form", [ToolCalls(), *thorough(BareAction(), TaggedAction(), PlainAnswer())], ids=repr
)
def test_a_reply_that_is_cut_off_in_its_reasoning_never_scores(name, form):
    draft = JSON_CALL.replace(ADD, '{"name": "answer", "arguments": {"text": "2"}}')
    guess = f"{FAMILIES[name].before}So <action>answer[2]</action> or {draft} or \\boxed{{2}}"
    sampler, _ = reciting(name, guess, " but wait")
    agent = Agent(reply_format=form, max_tokens=1, temperature=0)
    episode = play(SUMS, sampler, agent, env_kwargs={"max_episode_steps": 2})
    assert [(turn.action, turn.well_formed) for turn in episode.turns] == [("", False)] * 2
    assert episode.score == 0


@every_family
def test_a_perfect_tagged_reply_is_well_formed(name):
    family = FAMILIES[name]
    text = f"{family.before}Hm.{family.between}<action>answer[2]</action>"
    sampler, _ = reciting(name, text, family.end)
    episode = play(SUMS, sampler, Agent(reply_format=TaggedAction(), temperature=0))
    assert (episode.success, episode.turns[0].well_formed) == (True, True)


@every_family
@pytest.mark.parametrize(
    "form",
    [BareAction(), *thorough(TaggedAction()), ToolCalls()],
    ids=repr,
)
def test_a_constrained_reply_is_its_own_sft_target_and_is_scored_as_sampled(name, form):
    policy = random_policy(name)
    agent = Agent(reply_format=form, constrain=True)
    settings = {"env_kwargs": {"max_episode_steps": 2}}
    episode = play("envhub/FrozenLake-v0", TransformersSampler(policy), agent, **settings)
    for turn in episode.turns:
        assert (turn.well_formed, turn.action in turn.actions) == (True, True)
        [record] = tokenise([Sample(turn.chat.prompt, turn.chat.reply, turn.chat.tools)], policy)
        assert record.ids == turn.tokens.ids
    logprobs, _ = plain_scores(policy, turn.tokens)
    torch.testing.assert_close(logprobs, torch.tensor(turn.tokens.logprobs), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", NATIVE)
def test_a_call_that_a_client_demands_is_in_the_models_own_syntax(name):
    policy = random_policy(name)
    constraint = calls_constraint(TOOLS, 200, or_text=False)
    only_digits = "".join(chr(n) for n in range(128) if chr(n) != "7") + "\ufffd"
    constraint = replace(constraint, banned=only_digits, max_tokens=1)
    reply = sample(TransformersSampler(policy), tools=TOOLS, constraint=constraint)
    assert reply.parts.calls == (ToolCall("", "add", '{"a": 7, "b": 7}'),)
    own = FAMILIES[name].call.replace("1", "7").replace("2", "7").replace(": 7", ":7")
    end = FAMILIES[name].call_end or FAMILIES[name].end
    assert policy.tokenizer.decode(reply.tokens.response_ids).endswith(own + end)


@pytest.mark.parametrize("name", NATIVE)
def test_a_stream_has_the_parts_and_none_of_the_markup(name):
    text, reasoning = reasoned_call(name)
    cut = text.find("Hm.") + 2
    pieces = [text[:3], text[3:cut], text[cut:]] if cut > 3 else [text[:2], text[2:]]
    sampler, _ = reciting(name, *pieces, FAMILIES[name].call_end or FAMILIES[name].end)

    async def stream():
        request = Request(messages=(ASK,), tools=TOOLS, temperature=0)
        return [piece async for piece in Conversation(sampler).stream(request)]

    *streamed, last = asyncio.run(stream())
    assert "".join(piece.reasoning for piece in streamed) == reasoning
    assert not any(piece.text for piece in streamed)
    assert [call.arguments for call in last.reply.parts.calls] == [ARGUMENTS]

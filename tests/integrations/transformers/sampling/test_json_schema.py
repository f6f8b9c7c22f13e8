"""Replies under a JSON schema, and under top_p and the like."""

import asyncio
import json
from dataclasses import replace
from functools import cache

import jsonschema
import pytest
import torch

from envhub.agents import Message, Parts, Request
from envhub.agents.records.messages import ToolCall
from envhub.agents.sampling.call_constraint import calls_constraint
from envhub.agents.sampling.reply_parts import message_from_parts, parts_of
from envhub.agents.sampling.sampler import Truncation
from envhub.errors import ConfigError, ModelError
from envhub.integrations.transformers import TransformersSampler
from envhub.integrations.transformers.sampling.generation import Generation
from envhub.lightning_modules.packing.packer import Packer
from tests.support.templates import all_templates, template_policy
from tests.support.tiny import plain_scores, tiny_policy

ASK = (Message("user", "Choose a"),)
ORDER = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 12},
        "items": {"type": "array", "items": {"$ref": "#/$defs/item"}, "maxItems": 2},
        "gift": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
    },
    "required": ["name", "items"],
    "additionalProperties": False,
    "$defs": {
        "item": {"anyOf": [{"enum": ["é", "red"]}, {"type": "integer", "maximum": 9, "minimum": 0}]}
    },
}
WAY = {"type": "object", "properties": {"way": {"type": "string"}}, "required": ["way"]}
TOOLS = ({"name": "go", "description": "Go.", "parameters": WAY},)
QUICK = ["qwen3", "gptoss", "llama3_1", "glm4moe"]


@cache
def shared():
    policy = tiny_policy()
    return policy, TransformersSampler(policy)


def sample(*requests):
    async def together():
        return await asyncio.gather(*map(shared()[1].sample, requests), return_exceptions=True)

    return asyncio.run(together())


def test_replies_fit_the_schema_and_a_trainer_of_its_own_finds_their_logprobs():
    request = Request(messages=ASK, json_schema=ORDER, temperature=0.7)
    replies = sample(*(replace(request, seed=seed) for seed in range(12)), Request(messages=ASK))
    for reply in replies[:-1]:
        jsonschema.validate(json.loads(reply.text), ORDER)
    assert len({reply.text for reply in replies}) > 8
    packer = Packer(tiny_policy(), 4096)  # whose grammar has seen none of these replies
    records = [reply.tokens for reply in replies]
    for pack in packer.pack(records):
        recorded = [logprob for turn in pack.turns for logprob in records[turn].logprobs]
        torch.testing.assert_close(packer.score(pack)[0], torch.tensor(recorded), atol=1e-4, rtol=0)
    assert 0.1 < sum(packer.drawn(records[0])) / len(records[0].logprobs) < 0.9


def test_the_limit_on_tokens_cuts_a_reply_off():
    [reply] = sample(Request(messages=ASK, json_schema=ORDER, max_tokens=3))
    assert (reply.finish_reason, len(reply.tokens.response_ids)) == ("length", 3)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"$ref": "other.json"}, "other.json"),
        ({"enum": [*range(50_000)]}, "the limit is 250,000"),
        ({"enum": []}, "Unsatisfiable"),
        ({"$ref": "#"}, "no value fits it"),
        ({"const": "\ud800"}, "hex escape"),
    ],
)
def test_a_schema_that_cannot_be_kept_fails_only_its_own_request(schema, cause):
    refused, other = sample(Request(messages=ASK, json_schema=schema), Request(messages=ASK))
    assert isinstance(refused, ConfigError)
    assert cause in str(refused)
    assert other.text


def permits(policy, request, parts):
    """Whether the model could sample this reply, as its own template spells it."""
    generation = Generation(request, policy)
    prompt = policy.renderer.render(request.messages, None, request.tools)
    _, ids = policy.renderer.target(prompt, message_from_parts(parts), request.tools)
    grammar = policy.grammar
    allowed = (grammar.allowed(generation.constraint, ids[:n]) for n in range(len(ids)))
    return all(map(grammar.permits, allowed, ids))


@pytest.mark.parametrize(
    "name",
    [n if n in QUICK else pytest.param(n, marks=pytest.mark.thorough) for n in all_templates()],
)
def test_a_model_answers_or_calls_in_its_own_markup_and_may_reason_first(name):
    try:
        policy = template_policy(name)
        request = Request(messages=ASK, tools=TOOLS, json_schema=ORDER)
        Generation(replace(request, json_schema=None), policy)
    except ModelError as error:
        pytest.skip(str(error))
    answer = '{"name": "go on", "items": ["é", 3]}'
    call = ToolCall("", "go", '{"way": "up", "far": {"a": ["<b>"]}}')
    dialect = policy.renderer.template(None).dialect
    opening = policy.renderer.opening(policy.renderer.render(ASK, None, TOOLS))
    reasons = dialect.markup.is_open(opening) or (dialect.takes_reasoning and not opening)
    for reasoning in ["", "Let me see.\nYes."] if reasons else [""]:
        assert permits(policy, request, Parts(answer, reasoning))
        assert permits(policy, request, Parts("", reasoning, (call,)))
        assert not permits(policy, request, Parts(answer.replace("3", "10"), reasoning))
        assert not permits(policy, request, Parts("Hello", reasoning))
        assert not permits(policy, request, Parts("", reasoning, (replace(call, name="fly"),)))

    forced = Request(messages=ASK, tools=TOOLS, must_call=True)
    whole = Parts("", "Hm." * reasons, (replace(call, arguments='{"way": "a \\"b\\""}'),))
    assert permits(policy, forced, whole)
    assert not permits(policy, forced, Parts(answer))

    request = replace(request, constraint=calls_constraint(TOOLS, 99, or_text=False))
    assert permits(policy, request, Parts(answer))
    assert permits(policy, request, Parts(calls=(replace(call, arguments='{"way": "up"}'),)))
    assert not permits(policy, request, Parts(calls=(replace(call, arguments="{}"),)))


def test_the_arguments_of_a_required_call_fit_its_schema():
    unique = {"tags": {"type": "array", "items": {"const": 1}, "uniqueItems": True, "maxItems": 1}}
    tools = (
        {"name": "buy", "parameters": ORDER},
        {"name": "tag", "parameters": {"properties": unique}},
        {"name": "wait"},
    )
    request = Request(messages=ASK, tools=tools, must_call=True)
    replies = sample(*(replace(request, seed=seed) for seed in range(40)))
    calls = [call for reply in replies for call in reply.parts.calls]
    schemas = {tool["name"]: tool.get("parameters", {"const": {}}) for tool in tools}
    for call in calls:
        jsonschema.validate(json.loads(call.arguments), schemas[call.name])
    assert (len(calls), {call.name for call in calls}) == (40, {*schemas})
    assert any("gift" in call.arguments for call in calls)


def test_under_a_constraint_too_a_reply_is_a_whole_call_or_an_answer():
    tools = ({"name": "go", "parameters": WAY | {"properties": {"way": {"enum": ["up"]}}}},)
    constraint = calls_constraint(tools, 99, or_text=False)
    request = Request(messages=ASK, tools=tools, json_schema={"enum": [1]}, constraint=constraint)
    replies = sample(*(replace(request, seed=seed) for seed in range(16)))
    read = [parts_of(reply.message, tools) for reply in replies]
    assert {p.text or p.calls[0].arguments for p in read} == {"1", '{"way": "up"}'}


@pytest.mark.parametrize(
    "truncation", [Truncation(top_k=3), Truncation(top_p=0.05), Truncation(min_p=0.6)]
)
def test_only_the_tokens_that_a_truncation_keeps_are_drawn(truncation):
    policy, _ = shared()
    request = Request(messages=ASK, max_tokens=1, truncation=truncation)
    replies = sample(*(replace(request, seed=seed) for seed in range(100)))
    record = replies[0].tokens
    with torch.no_grad():
        logits = policy.model(torch.tensor([record.prompt_ids])).logits[0, -1]
        assert plain_scores(policy, record)[0].item() == pytest.approx(record.logprobs[0], abs=1e-4)
    chances, tokens = logits.softmax(-1).sort(descending=True)
    count = min(
        truncation.top_k or len(tokens),
        int((chances.cumsum(0) < truncation.top_p).sum()) + 1,
        int((chances >= truncation.min_p * chances[0]).sum()),
    )
    assert 1 < count < 10
    assert {reply.tokens.response_ids[0] for reply in replies} == set(tokens[:count].tolist())


def test_an_effort_sets_only_the_options_that_a_template_has():
    def options(policy, effort, **own):
        request = Request(messages=ASK, reasoning_effort=effort, chat_template_kwargs=own)
        return policy.renderer.options(request)

    qwen = template_policy("qwen3")
    assert options(qwen, "none") == {"enable_thinking": False}
    assert options(qwen, "high", enable_thinking=False) == {"enable_thinking": False}
    assert options(template_policy("gptoss"), "high") == {"reasoning_effort": "high"}
    assert options(shared()[0], "high") == {}
    prompt = Generation(Request(messages=ASK, reasoning_effort="none"), qwen).all_ids
    assert qwen.renderer.decode(prompt).endswith("</think>\n\n")

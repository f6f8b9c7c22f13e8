import asyncio
import json
from dataclasses import dataclass, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envhub import Fault
from envhub.agents import (
    Agent,
    BareAction,
    Case,
    Message,
    MobileUse,
    ModelJudge,
    Parts,
    Reply,
    ReplyFormat,
    ToolCall,
)
from envhub.agents.records.codec import from_json, to_json
from envhub.agents.sampling.markup import ANALYSIS, PLAIN, Markup
from envhub.agents.sampling.reply_parts import parts_of, streamable_parts
from envhub.agents.sampling.tool_calls import parse_calls, write_call
from envhub.tools.calls import Call
from tests.support.scripts import Script, play
from tests.support.sums import SUMS

CHANNELS = Markup(ANALYSIS)
THOUGHT = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
TAP = write_call("mobile_use", {"action": "click", "coordinate": [1, 2]})


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "007", "007"),
        ({"type": "integer"}, "7", 7),
        ({"type": "integer"}, "seven", "seven"),
        ({"type": "boolean"}, "True", True),
        ({"type": "array"}, "['a', null]", ["a", None]),
        ({"anyOf": [{"type": "number"}, {"type": "null"}]}, "None", None),
        ({"type": ["string", "null"]}, "1.5", "1.5"),
        ({"$ref": "#/$defs/Size"}, "2", 2),
        ({}, "7", "7"),
        ({}, "[7]", [7]),
    ],
)
def test_an_argument_that_is_written_as_text_gets_its_schemas_type(schema, text, value):
    parameters = {"properties": {"x": schema}, "$defs": {"Size": {"enum": [1, 2]}}}
    xml = (
        f"<tool_call>\n<function=f>\n<parameter=x>\n{text}\n</parameter>\n</function>\n</tool_call>"
    )
    glm = f"<tool_call>f<arg_key>x</arg_key><arg_value>{text}</arg_value></tool_call>"
    for reply in (xml, glm):
        [call] = parse_calls(reply, [{"name": "f", "parameters": parameters}]).calls
        assert json.dumps(call.arguments) == json.dumps({"x": value})


@pytest.mark.parametrize(
    "text",
    [
        "So.<tool_call><function=f><parameter=x>1</parameter><parameter=y>2",
        "So.<tool_call>f<arg_key>x</arg_key><arg_value>1</arg_value>",
        'So.[TOOL_CALLS]f[ARGS]{"x": ',
        'So.<function=f>{"x": 1}',
        'So.<|tool_call>call:f{x:<|"|>a',
        "So.<function_calls>f(x=open('a'))</function_calls>",
    ],
)
def test_a_broken_call_is_neither_run_nor_an_answer(text):
    assert parse_calls(text) == ("So.", [], False)


@pytest.mark.parametrize(
    "call", ['function<|tool sep|>f\n```json\n{"x":1}\n```', 'f<|tool sep|>{"x":1}']
)
def test_deepseeks_calls_are_read(call):
    text = f"So.<|tool calls begin|><|tool call begin|>{call}<|tool call end|><|tool calls end|>"
    parsed = parse_calls(text.replace("|", "\uff5c").replace(" ", "\u2581"))
    assert parsed == ("So.", [Call("f", {"x": 1})], True)


@pytest.mark.parametrize(
    "text",
    [
        '<function=f>\n<parameter=x y>\n{"a": 1}\n</parameter>\n</function>\n</tool_call>',
        '<function=f>{"x y": {"a": 1}}</function>',
        '[TOOL_CALLS]f{"x y": {"a": 1}}',
        '{ "name" : "f" , "parameters" : {"x y": {"a": 1}}}',
        '{"parameters": {"x y": {"a": 1}}, "name": "f"}',
        "<|tool_call>call:f{x y:{a:1}}<tool_call|>",
    ],
)
def test_a_variant_of_a_calls_syntax_is_no_answer(text):
    assert parse_calls(text) == ("", [Call("f", {"x y": {"a": 1}})], True)


@pytest.mark.parametrize(
    "thought",
    [
        "I reason inside <think> </think> tags. 42?",
        "I end with `</think>`. 42?",
        "So </think> is 42",
    ],
)
def test_reasoning_that_speaks_of_its_marks_goes_on(thought):
    cut = PLAIN.read(thought, "<think>", is_cut=True)
    assert cut.parts == Parts(reasoning=thought, cut_off=True)
    assert PLAIN.read(thought + "\n</think>41", "<think>").parts == Parts("41", thought)
    assert streamable_parts("<think>" + thought).text == ""


@pytest.mark.parametrize(
    "answer", ["Use </think> to end.", 'Write "</think>"', "<action>answer[</think>]</action>"]
)
def test_an_answer_may_speak_of_the_closing_mark(answer):
    assert PLAIN.read(answer).parts == Parts(answer)
    reply = f"<think>Hm.</think>{answer}"
    assert PLAIN.read(reply).parts == Parts(answer, "Hm.")
    for known in (streamable_parts(reply[:length]) for length in range(len(reply))):
        assert "Hm.".startswith(known.reasoning)
        assert answer.startswith(known.text)


@pytest.mark.parametrize(
    "text",
    [
        "<think> so </think> go",
        "<think>a</think>stay</think>go",
        "<think>a</think><think>b </think> go",
    ],
)
def test_the_last_block_of_reasoning_ends_before_the_answer(text):
    assert PLAIN.read(text).parts.text == "go"


@given(st.lists(st.sampled_from(["<think>", "</think>", "</tool_call>", "a", '"'])).map("".join))
def test_an_argument_may_hold_any_mark(text):
    reply = Message("assistant", "<think>Hm.</think>" + write_call("f", {"x": text}))
    assert parts_of(reply, ()) == Parts("", "Hm.", (ToolCall("", "f", json.dumps({"x": text})),))


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (
            THOUGHT + "<|channel|>commentary to=functions.f <|constrain|>json<|message|>{}",
            Parts("", "Hm.", (ToolCall("", "f", "{}"),)),
        ),
        (
            "<|channel|>commentary<|message|>4?<|end|>" + THOUGHT,
            Parts(reasoning="Hm.", cut_off=True),
        ),
        (THOUGHT + "<|channel|>fin", Parts(reasoning="Hm.", cut_off=True)),
        ("<|channel|>analysis<|message|></think>4", Parts(reasoning="</think>4", cut_off=True)),
        ("<|channel|>final<|message|><think>Hm.</think>Go.", Parts("Go.", "Hm.")),
    ],
)
def test_channels(text, parts):
    assert CHANNELS.read(text, tools=()).parts == parts


def test_reasoning_that_starts_late_and_is_cut_off_gives_no_answer():
    text = "Sure. <think>Perhaps 42"
    assert (Reply(text, "length").answer, Reply(text).answer) == ("", text)


def test_a_sampler_that_edits_anothers_text_leaves_no_stale_parts():
    reply = Reply("<think>Hm.</think>go", parts=Parts("go", "Hm."))
    assert replace(reply, text=reply.text + " left").answer == "go left"
    assert replace(reply, finish_reason="length").parts == reply.parts


def test_a_tap_that_is_only_drafted_is_not_made():
    for start in ("<think>", "<thinking>"):
        [action], well_formed = Agent(reply_format=MobileUse()).parse(start + TAP, screen=(9, 9))
        assert (json.loads(action)["action_type"], well_formed) == ("unknown", False)


def test_a_users_format_gets_the_plain_text_and_never_a_cut_off_reply():
    class Verbatim(ReplyFormat):
        instructions = write = None

        def parse(self, reply, menu):
            return [reply], True

    @dataclass(frozen=True)
    class Shouted(BareAction):
        def parse(self, reply, menu):
            return super().parse(reply.upper().replace("THINK>", "think>"), menu)

    whole = CHANNELS.read(THOUGHT + "<|channel|>final<|message|>go")
    assert Agent(reply_format=Verbatim()).parse(whole) == (("<think>Hm.</think>\ngo",), True)
    assert Agent(reply_format=Verbatim()).parse(CHANNELS.read(THOUGHT)) == (("",), False)
    assert Agent(reply_format=Shouted()).parse(whole) == (("GO",), True)


def test_a_judge_that_names_a_score_only_in_its_reasoning_gives_none():
    case = Case(instruction="Add.", answer="3")
    judge = ModelJudge(
        Script("<think>Score: 10</think>Score: 4", "<think>Score: 10</think>Unsure.")
    )
    assert asyncio.run(judge(case)) == 0.4
    with pytest.raises(Fault):
        asyncio.run(judge(case))


def test_the_flags_of_parts_are_stored():
    flagged = [Parts("a", cut_off=True), Parts("a", malformed=True), Parts("a", reasoned=True)]
    episode = play(SUMS, Script(*(Reply("a", parts=p) for p in flagged)), Agent())
    stored = from_json(json.loads(json.dumps(to_json(episode))))
    assert [turn.chat.reply.parts for turn in stored.turns] == flagged

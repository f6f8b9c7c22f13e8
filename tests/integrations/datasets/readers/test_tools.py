"""Tools, calls and results in other tools' files, and the nulls that Arrow pads them with."""

import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envhub.agents.sampling.reply_parts import parts_of
from envhub.integrations.datasets.readers.dialects.rows import read_chat
from envhub.io.tables import PaddedRow, Row
from envhub.lightning_modules.offline import tokenise
from tests.integrations.datasets.inputs import (
    assert_refused,
    built,
    chat,
    read_everywhere,
    reply,
    said,
    samples_in,
    talk,
    user,
    write_rows,
)
from tests.support.templates import template_policy


def tool(name, required=(), **properties):
    parameters = {"type": "object", "properties": properties, "required": [*required]}
    return {"name": name, "description": "Looks it up.", "parameters": parameters}


def calls_of(sample):
    calls = parts_of(sample.reply, sample.tools or None).calls
    return [{"name": call.name, "arguments": json.loads(call.arguments)} for call in calls]


def twice(value):
    return json.dumps(json.dumps(value))


SKY = tool("sky", ["town"], town={"type": "string"})
WRAPPED = {"type": "function", "function": SKY}
CALLS = [{"name": "sky", "arguments": {"town": town}} for town in ("Ulm", "L'Aquila")]
RESULTS = [{"role": "tool", "content": text} for text in ("Rain", "Sun")]
ASK, END = user("Weather?"), reply("Mixed.")
STRUCTURED = [ASK, reply(None, tool_calls=[{"function": call} for call in CALLS]), *RESULTS, END]
TAGGED = "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in CALLS)
RESPONSES = "<tool_response>\nRain\n</tool_response>\n<tool_response>\nSun\n</tool_response>"
SHAPES = {
    **{key: {"messages": STRUCTURED, key: [SKY]} for key in ("functions", "tool_defs")},
    "another name": {"messages": STRUCTURED, "tool_list": [SKY], "target_tools": ["sky"]},
    "template's options": {"messages": STRUCTURED, "chat_template_kwargs": {"tools": [WRAPPED]}},
    "arguments encoded twice": {
        "messages": [
            ASK,
            reply("", tool_calls=[c | {"arguments": twice(c["arguments"])} for c in CALLS]),
            *RESULTS,
            END,
        ],
        "tools": [SKY],
    },
    "Hermes in parts": {
        "messages": [
            {"role": "system", "content": [{"type": "text", "text": f"<tools>{[SKY]}</tools>"}]},
            *(ASK, reply([{"type": "text", "text": TAGGED}]), user(RESPONSES), END),
        ],
        "tools": [SKY],
    },
    "twice": {"messages": STRUCTURED, "tools": [json.dumps(WRAPPED)], "functions": SKY},
    "in metadata": {"messages": STRUCTURED, "metadata": json.dumps({"tools": [WRAPPED]})},
    "Python calls": {
        "messages": [
            ASK | {"functions": json.dumps([WRAPPED])},
            reply(None, function_calls='sky(town="Ulm")\nsky(town="L\'Aquila")'),
            *(result | {"role": "environment"} for result in RESULTS),
            END,
        ]
    },
    "flat calls as text": {
        "prompt": [ASK],
        "completion": [reply("", tool_calls=[*map(json.dumps, CALLS)]), *RESULTS, END],
        "tool_defs": [SKY],
    },
    "ms-swift": {
        "messages": [
            ASK,
            *({"role": "tool_call", "content": json.dumps(call)} for call in CALLS),
            *(result | {"role": "tool_response"} for result in RESULTS),
            END,
        ],
        "tools": json.dumps([WRAPPED]),
    },
    "Anthropic": {
        "messages": [
            ASK,
            reply([{"type": "tool_use", "name": "sky", "input": c["arguments"]} for c in CALLS]),
            user([{"type": "tool_result", "content": text} for text in ("Rain", "Sun")]),
            END,
        ],
        "tools": [
            {"name": "sky", "description": "Looks it up.", "input_schema": SKY["parameters"]}
        ],
    },
    "Hermes": {
        "conversations": [
            said("system", f"Tools are in <tools></tools> tags.\n<tools>\n{[WRAPPED]}\n</tools>"),
            ASK,
            said("gpt", TAGGED),
            said("tool", RESPONSES),
            END,
        ],
        "tools": json.dumps([WRAPPED]),
    },
    "results from the user": {"messages": [ASK, reply(TAGGED), user(RESPONSES), END], "tools": SKY},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_its_tools_calls_and_results_once(shape, tmp_path):
    first, last = read_everywhere([SHAPES[shape]], tmp_path)
    assert (first.tools, talk(first)[:-1]) == ((SKY,), [("user", "Weather?")])
    assert calls_of(first) == CALLS
    assert talk(last)[2:] == [("tool", "Rain"), ("tool", "Sun"), ("assistant", "Mixed.")]


def test_text_may_share_a_line_with_a_sharegpt_call(tmp_path):
    turns = [ASK, said("function_call", f"Let me see. {json.dumps(CALLS[0])}")]
    [sample] = read_everywhere([{"conversations": turns}], tmp_path)
    assert (parts_of(sample.reply).text, calls_of(sample)) == ("Let me see.", CALLS[:1])


def test_a_call_in_a_block_of_code_is_not_taken_out_of_it(tmp_path):
    text = f"Write this:\n```\n{TAGGED}\n```\nIt runs."
    row = {"messages": [ASK, reply(text), ASK, END], "tools": [SKY]}
    samples, _ = built(write_rows(tmp_path / "in.jsonl", [row]), tmp_path)
    assert samples[-1].prompt[1].content == text


def hermes(**columns):
    system = (
        f"You advise sailors. Tools are in <tools> </tools> tags. Never guess.\n<tools>\n"
        f"{json.dumps([WRAPPED])}\n</tools>\nPut each call in <tool_call> </tool_call> tags:\n"
        '<tool_call>\n{"name": <name>, "arguments": <object>}\n</tool_call>'
    )
    turns = [said("system", system), ASK, said("gpt", TAGGED), said("tool", RESPONSES), END]
    return {"conversations": turns, **columns}


def test_a_hermes_prompt_keeps_its_other_instructions(tmp_path):
    first, _ = read_everywhere([hermes(tools=[WRAPPED])], tmp_path)
    assert talk(first)[0] == ("system", "You advise sailors. Never guess.")


@pytest.mark.parametrize(
    ("template", "call"), [("qwen3", '<tool_call>\n{"name": "sky"'), ("gptoss", "to=functions.sky")]
)
def test_a_model_sees_a_hermes_chat_once_and_in_its_own_markup(template, call, tmp_path):
    policy = template_policy(template)
    row = hermes(tools=[WRAPPED])
    row["conversations"][2:4] = [
        said("gpt", TAGGED.partition("\n<tool_call>")[0]),
        said("tool", RESPONSES.partition("\n<tool_response>")[0]),
    ]
    first, last = tokenise(samples_in(write_rows(tmp_path / "in.jsonl", [row])), policy)
    text = policy.tokenizer.decode(last.ids)
    assert call in policy.tokenizer.decode(first.response_ids)
    assert (text.count("Looks it up."), text.count("Rain")) == (1, 1)
    assert text.count("<tool_response>") == (template == "qwen3")


def test_a_chat_whose_prompt_states_its_own_protocol_stays_as_written(tmp_path):
    row = hermes()
    _, last = read_everywhere([row], tmp_path)
    system = row["conversations"][0]["value"]
    assert [text for _, text in talk(last)] == [system, "Weather?", TAGGED, RESPONSES, "Mixed."]
    assert (last.tools, last.prompt[3].role) == ((), "user")

    system = f"Call as [name(key=value)]: {json.dumps([SKY])}"
    turns = [ASK, reply('[sky(town="Ulm")]'), RESULTS[0], END]
    _, last = read_everywhere([{"system": system, "messages": turns, "tools": [SKY]}], tmp_path)
    assert (last.tools, talk(last)[0], talk(last)[3]) == ((), ("system", system), ("user", "Rain"))


def glaive(arguments):
    call = f"""<functioncall> {{"name": "sky", "arguments": '{arguments}'}} <|endoftext|>"""
    turns = ["USER: Weather?", f"ASSISTANT: {call}", "FUNCTION RESPONSE: Sun", "ASSISTANT: Fine."]
    system = f"SYSTEM: Use these -\n{json.dumps(SKY, indent=4)}\n"
    return {"system": system, "chat": "\n\n\n".join(turns) + " <|endoftext|>\n"}


def test_glaive(tmp_path):
    rows = [glaive(json.dumps(CALLS[1]["arguments"])), glaive('{"town": ')]
    first, last = read_everywhere(rows, tmp_path)
    assert (first.tools, calls_of(first)) == ((SKY,), CALLS[1:])
    assert talk(last)[:2] == [("system", "Use these"), ("user", "Weather?")]
    assert talk(last)[3:] == [("tool", "Sun"), ("assistant", "Fine.")]
    stats = built(tmp_path / "in.jsonl", tmp_path)[1]
    assert stats.skipped == {"a <functioncall> is not valid JSON": 1}


def test_xlam(tmp_path):
    parameters = {"town": {"type": "str"}, "days": {"type": "List[int], optional", "default": [1]}}
    tools = json.dumps([SKY | {"parameters": parameters}])
    row = {"query": "Weather?", "answers": json.dumps(CALLS), "tools": tools}
    [sample] = read_everywhere([row], tmp_path)
    days = {"type": "array", "default": [1]}
    assert sample.tools == (tool("sky", ["town"], town={"type": "string"}, days=days),)
    assert calls_of(sample) == CALLS


DRAFT = f"Perhaps <tool_call>{json.dumps(CALLS[1])}</tool_call>?"


@pytest.mark.parametrize("tools", [[], [SKY]], ids=["no tools", "tools"])
@pytest.mark.parametrize(
    ("turns", "reasoning", "text"),
    [
        ([said("function_call", f"<think>\nLook.\n</think>\n\n{json.dumps(CALLS)}")], "Look.", ""),
        ([said("function_call", f"<think>{DRAFT}</think>{TAGGED}")], DRAFT, ""),
        ([said("function_call", f"One moment.\n{json.dumps(CALLS, indent=2)}")], "", "One moment."),
        ([said("gpt", "Wait."), said("function_call", CALLS, thinking="Look.")], "Look.", "Wait."),
        ([reply("<think>Look.</think>Wait.", tool_calls=CALLS)], "Look.", "Wait."),
        ([reply(f"Wait.\n{TAGGED}", tool_calls=CALLS)], "", "Wait."),
        ([reply("Write <tool_call>.", tool_calls=CALLS)], "", "Write <tool_call>."),
    ],
)
def test_what_precedes_a_call_stays_apart_from_it(turns, reasoning, text, tools, tmp_path):
    [sample] = read_everywhere([{"conversations": [ASK, *turns], "tools": tools}], tmp_path)
    parts = parts_of(sample.reply, sample.tools or None)
    assert (parts.reasoning, parts.text, calls_of(sample)) == (reasoning, text, CALLS)


def test_results_keep_the_ids_of_their_calls(tmp_path):
    calls = [call | {"id": name} for call, name in zip(CALLS, "ab", strict=True)]
    results = [{"role": "tool", "content": {"mm": 1}, "tool_call_id": name} for name in "ba"]
    row = {"messages": [ASK, reply("", tool_calls=calls), *results, END]}
    _, asked, *answers = read_everywhere([row], tmp_path)[1].prompt
    assert [call.id for call in asked.parts.calls] == ["a", "b"]
    assert [(m.call_id, m.content) for m in answers] == [("b", '{"mm": 1}'), ("a", '{"mm": 1}')]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (chat("a", "b", functions=[{"description": "?"}]), "'functions' needs a 'name'"),
        ({"messages": [ASK, reply("", tool_calls=[{"arguments": {}}])]}, "call needs a 'name'"),
        ({"messages": [ASK, said("function_call", "<think>Hm")]}, "must end in the call"),
    ],
)
def test_a_broken_tool_or_call_is_refused(row, cause, tmp_path):
    assert_refused(row, cause, tmp_path)


def calling(schema, arguments):
    call = {"type": "function", "function": {"name": schema["name"], "arguments": arguments}}
    tools = [{"type": "function", "function": schema}]
    return {"messages": [ASK, reply("", tool_calls=[call])], "tools": tools}


def test_padding_goes_and_a_null_that_is_meant_stays(tmp_path):
    note = {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None}
    stops = {"type": "array", "items": tool("", at={"type": "string"})["parameters"]}
    trip = tool("trip", ["note"], note=note, size={"type": "integer"}, stops=stops)
    size = {"type": "number", "default": 1.5}
    rows = [
        calling(trip, {"note": None, "size": 2, "stops": [{"at": "Ulm"}, {}, None]}),
        calling(trip, {"note": "Soon"}),
        calling(tool("brew", size=size), {"size": 0.5}),
        calling(tool("rest"), {}),
    ]
    table = pyarrow.Table.from_pylist(rows)
    pyarrow.parquet.write_table(table, tmp_path / "in.parquet")
    expected = read_everywhere(rows, tmp_path)
    assert calls_of(expected[0])[0]["arguments"]["note"] is None
    assert built(tmp_path / "in.parquet", tmp_path)[0] == expected
    assert read_everywhere(table.to_pylist(), tmp_path) == expected


def test_a_null_that_cannot_be_padding_stays(tmp_path):
    schema = tool("sky", town={"type": "string", "default": None})
    arguments = {"town": None}
    [sample] = samples_in(write_rows(tmp_path / "in.jsonl", [calling(schema, arguments)]))
    assert (sample.tools, calls_of(sample)[0]["arguments"]) == ((schema,), arguments)

    as_text = {key: json.dumps(value) for key, value in calling(schema, arguments).items()}
    for row in (as_text, calling(schema, json.dumps(arguments)) | {"tools": as_text["tools"]}):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "in.parquet")
        assert built(tmp_path / "in.parquet", tmp_path)[0] == [sample]


@pytest.mark.skipif(not hasattr(pyarrow, "json_"), reason="needs pyarrow 19")
def test_parquet_fields_of_the_types_json_and_map(tmp_path):
    row = calling(tool("sky", town={"type": "string"}), {"town": None})
    function = pyarrow.struct({"name": "string", "arguments": pyarrow.map_("string", "string")})
    calls = pyarrow.list_(pyarrow.struct({"function": function}))

    def chats(content):
        fields = {"role": "string", "content": content, "tool_calls": calls}
        return pyarrow.list_(pyarrow.struct(fields))

    messages = [
        message | {"content": json.dumps(message["content"])} for message in row["messages"]
    ]
    column = pyarrow.array([messages], chats("string")).cast(chats(pyarrow.json_()))
    table = pyarrow.table({"messages": column, "tools": [row["tools"]]})
    pyarrow.parquet.write_table(table, tmp_path / "in.parquet")
    expected = samples_in(write_rows(tmp_path / "in.jsonl", [row]))
    assert built(tmp_path / "in.parquet", tmp_path)[0] == expected


_TYPED = {"type": ("string", "x"), "default": ("integer", 0), "properties": ("boolean", False)}
_KEYS = st.lists(st.sampled_from([*_TYPED]), unique=True)


@settings(max_examples=30)
@given(st.lists(st.tuples(_KEYS, _KEYS), min_size=2, max_size=3))
def test_any_padded_row_is_read_as_it_was_before_the_padding(choices):
    rows = [
        calling(
            tool("f", **{key: {"type": _TYPED[key][0]} for key in offered}),
            {key: _TYPED[key][1] for key in used if key in offered},
        )
        for offered, used in choices
    ]
    for row, padded in zip(rows, pyarrow.Table.from_pylist(rows).to_pylist(), strict=True):
        for kind in (Row, PaddedRow):
            assert read_chat(kind(padded, "here"), False) == read_chat(row, False)

import itertools

from hypothesis import given
from hypothesis import strategies as st

from envhub.agents.sampling.reply_parts import parse_parts, streamable_parts
from envhub.agents.sampling.tool_calls import parse_calls, write_call

PIECES = [
    " ",
    "\n",
    "a",
    "[",
    "]",
    "{",
    '"',
    "<",
    "é",
    "<tool_call>",
    "</tool_call>",
    "[TOOL_CALLS]",
]
PIECES += ["<|python_tag|>", '{"name": "f", "arguments": {}}', write_call("f", {"x": 1})]
texts = st.lists(st.sampled_from(PIECES), max_size=7).map("".join)
replies = texts | st.builds("<think>{}</think>{}".format, texts, texts)


@given(replies)
def test_what_is_streamed_is_never_taken_back(reply):
    final = parse_parts(reply, map(str, itertools.count()))
    for length in range(len(reply)):
        known = streamable_parts(reply[:length])
        assert final.text.startswith(known.text)
        assert final.reasoning.startswith(known.reasoning)


@given(st.text() | texts)
def test_any_text_survives_as_an_argument(text):
    _, [call], well_formed = parse_calls(write_call("f", {"x": text.replace("</think>", "")}))
    assert (call.arguments["x"], well_formed) == (text.replace("</think>", ""), True)

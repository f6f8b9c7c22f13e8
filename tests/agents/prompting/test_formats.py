import json

import gymnasium as gym
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envhub.agents import (
    Agent,
    BareAction,
    Menu,
    PlainAnswer,
    ReAct,
    SingleTurn,
    TaggedAction,
    ToolCalls,
    as_steps,
)
from envhub.agents.sampling.tool_calls import write_call
from envhub.integrations.openai import OpenAISampler
from envhub.integrations.transformers import TransformersSampler
from tests.support.scripts import Script, play
from tests.support.servers import serving
from tests.support.sums import SUMS
from tests.support.tiny import CHAT_TEMPLATE, tiny_policy
from tests.support.toys import SHOP

TOOLS = gym.make(SUMS).unwrapped.tools
ADD = '{"name": "add", "arguments": {"a": 1, "b": 2}}'
FORMATS = [BareAction(), TaggedAction(), ReAct(), ToolCalls()]


@pytest.mark.parametrize(
    ("reply", "actions", "well_formed"),
    [
        ("Thought: Hm.\nAction: spell[1]", ["spell[1]"], True),
        ("**Thought 2:** Hm.\r\n**Action 2:** spell[1]\r\n", ["spell[1]"], True),
        ("Action: spell[1]", ["spell[1]"], False),
        ("Thought: Hm.\nAction: spell[1]\nObservation: one\nFinal Answer: 1", ["spell[1]"], False),
        ('Thought: Hm.\nAction: add\nAction Input: {"a": 1, "b": 2}', [ADD], True),
        ("Thought: Hm.\nAction: spell\nAction Input: 1", ["spell[1]"], True),
        ("Thought: Done.\nFinal Answer: 42", ["answer[42]"], True),
        ("spell[1]", ["spell[1]"], False),
    ],
)
def test_react(reply, actions, well_formed):
    assert ReAct().parse(reply, Menu(TOOLS)) == (actions, well_formed)


@pytest.mark.parametrize(
    ("reply", "actions", "well_formed"),
    [
        (f"<think>Hm.</think>Adding.\n<tool_call>\n{ADD}\n</tool_call>", [ADD], True),
        (write_call("spell", {"digit": 1}) * 2, ["spell[1]"] * 2, True),
        ('<|python_tag|>{"name": "add", "parameters": {"a": 1, "b": 2}}', [ADD], True),
        (f"[TOOL_CALLS] [{ADD}]", [ADD], True),
        (
            "<tool_call>\n<function=spell>\n<parameter=digit>\n1\n</parameter>\n</function>\n"
            "</tool_call>",
            ["spell[1]"],
            True,
        ),
        (f"<tool_call>{ADD}", [ADD], False),
        ("<tool_call>{oops}</tool_call>", ["<tool_call>{oops}</tool_call>"], False),
        ('[TOOL_CALLS]add[ARGS]{"a": 1, "b": 2}', [ADD], True),
        (f"{ADD}; {ADD}", [ADD, ADD], True),
        (f"Like so:\n```json\n{ADD}\n```", [ADD], False),
        (ADD[:-1], [ADD[:-1]], False),
        ("<think>Maybe 1 or", [""], False),
        ("It is 3.", ["answer[It is 3.]"], True),
        ('{"name": "Lima"}', ['answer[{"name": "Lima"}]'], True),
    ],
)
def test_tool_calls_in_the_formats_of_qwen_llama_and_mistral(reply, actions, well_formed):
    assert ToolCalls().parse(reply, Menu(TOOLS, 2)) == (actions, well_formed)


PIECES = [*'[]{}"\n :|', "<tool_call>", "</tool_call>", "Action:", "<function=a>", "name", ADD]


@pytest.mark.parametrize("form", [*FORMATS, PlainAnswer()], ids=repr)
@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_reply_gives_an_action(form, reply):
    actions, _ = Agent(reply_format=form, max_actions=2).parse(reply, TOOLS)
    assert 1 <= len(actions) <= 2


@pytest.mark.parametrize("form", FORMATS, ids=repr)
@pytest.mark.parametrize(
    ("env", "actions"),
    [(SUMS, [ADD, "answer[a || b]"]), (SHOP, ["search[red socks]", "click[buy]"])],
)
def test_what_a_format_writes_it_reads(form, env, actions):
    menu = Menu(gym.make(env).unwrapped.tools, 2)
    assert form.parse(form.write(actions, menu), menu) == (actions, True)


def test_several_calls_all_run_and_the_agent_sees_each_result():
    script = Script("spell[1] || nothing[] || spell[2]", "answer[2]")
    episode = play(SUMS, script, Agent(max_actions=3))
    shown = script.requests[1].messages[-1].content
    assert shown.startswith("(1) one\n\n(2) Error: there is no tool")
    assert shown.endswith("(3) two")
    assert [(s.terminated, s.next_observation) for s in as_steps(episode)] == [
        (False, shown),
        (True, "Done."),
    ]
    assert not episode.turns[0].valid


def test_an_endpoint_gets_native_tools_and_a_result_for_each_call():
    bodies = []

    def respond(handler):
        bodies.append(handler.body)
        calls = [
            {"function": {"name": "spell", "arguments": f'{{"digit": {n}}}'}} for n in range(3)
        ]
        message = {"content": "2"} if bodies[1:] else {"content": None, "tool_calls": calls}
        handler.send(200, {"choices": [{"message": message}]})

    with serving(respond) as url:
        agent = Agent(reply_format=ToolCalls(), max_actions=2)
        episode = play(SUMS, OpenAISampler(url, "any"), agent)
    assert [tool["function"]["name"] for tool in bodies[0]["tools"]] == ["add", "spell", "answer"]
    _, _, said, *results = bodies[1]["messages"]
    assert json.loads(said["tool_calls"][1]["function"]["arguments"]) == {"digit": 1}
    assert [r["tool_call_id"] for r in results] == [call["id"] for call in said["tool_calls"]]
    assert [r["content"] for r in results] == ["zero", "one", "Not run: too many calls."]
    assert episode.success


@pytest.mark.parametrize("has_tools", [False, True])
def test_a_local_model_calls_tools_whether_or_not_its_template_has_them(has_tools):
    listing = "{% if tools %}OWN LIST {{ tools | tojson }}{% endif %}" * has_tools
    policy = tiny_policy(chat_template=listing + CHAT_TEMPLATE, initializer_range=0.02)
    agent = Agent(reply_format=ToolCalls(), constrain=True, max_tokens=8)
    episodes = (play(SUMS, TransformersSampler(policy), agent, task=n) for n in range(20))
    first, second, *_ = next(
        e for e in episodes if len(e.turns) > 1 and e.turns[0].well_formed
    ).turns
    prompt = policy.tokenizer.decode(list(second.tokens.prompt_ids))
    assert "Add two numbers." in prompt
    assert ("OWN LIST" in prompt, "<|start|>tool\n" in prompt) == (has_tools, has_tools)
    assert ("<tool_response>" in prompt) != has_tools
    assert second.tokens.kept == len(first.tokens.ids)


def test_a_single_turn_is_the_answer_and_offers_no_tool():
    script = Script("<think>Easy.</think> 2")
    episode = play(SUMS, script, Agent(), SingleTurn)
    assert (episode.success, episode.termination) == (True, "done")
    assert [m.content.count("What is 0 + 2?") for m in script.requests[0].messages] == [0, 1]
    assert "spell" not in script.requests[0].messages[0].content
    assert (
        play("envhub/Sokoban-v0", Script("jump"), Agent(), SingleTurn).termination == "turn_limit"
    )

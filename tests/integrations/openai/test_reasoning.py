import asyncio

import pytest

from envhub.agents import Agent, Message, Parts, PlainAnswer, Request, TaggedAction, ToolCalls
from envhub.integrations.openai import OpenAISampler
from tests.support.scripts import play
from tests.support.servers import serving
from tests.support.sums import SUMS

ACTION = "<action>answer[2]</action>"
THOUGHT = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}


def play_against(choices, agent, turns=None):
    """The episode with an endpoint that gives these choices in turn, and the requests' bodies."""
    bodies = []

    def respond(handler):
        bodies.append(handler.body)
        handler.send(200, {"choices": [choices[len(bodies) - 1]]})

    with serving(respond) as url:
        limit = {"max_episode_steps": turns or len(choices)}
        return play(SUMS, OpenAISampler(url, "any"), agent, env_kwargs=limit), bodies


@pytest.mark.parametrize(
    "message",
    [
        {"reasoning": "Hm.", "content": ACTION},
        {"reasoning_content": "Hm.", "content": ACTION},
        {"content": [THOUGHT, {"type": "text", "text": ACTION}]},
        {"content": f"Hm.</think>\n{ACTION}"},
    ],
)
def test_an_endpoints_reasoning_is_recorded_and_counts(message):
    episode, _ = play_against([{"message": message}], Agent(reply_format=TaggedAction()))
    [turn] = episode.turns
    assert (turn.reply, turn.well_formed) == (f"<think>Hm.</think>\n{ACTION}", True)


def test_reasoning_without_an_answer_is_cut_off():
    choice = {"message": {"reasoning": "2</think>2", "content": None}, "finish_reason": "length"}
    episode, _ = play_against([choice], Agent(reply_format=PlainAnswer()))
    assert episode.turns[0].chat.reply.parts == Parts(reasoning="2</think>2", cut_off=True)
    assert episode.score == 0


def test_a_server_that_opens_the_reasoning_and_has_no_parser_gets_no_score_for_a_guess():
    first = {"message": {"content": "Hm.</think><action>spell[1]</action>"}}
    cut = {"message": {"content": f"Perhaps {ACTION}"}, "finish_reason": "length"}
    episode, _ = play_against([first, cut], Agent(reply_format=TaggedAction()))
    assert ([turn.action for turn in episode.turns], episode.score) == (["spell[1]", ""], 0)


@pytest.mark.parametrize(("test_reply", "action"), [("Easy.</think>OK", ""), ("OK", "spell[1]")])
def test_the_first_reply_that_is_cut_off_has_the_server_tested_once(test_reply, action):
    cut = {"message": {"content": "<action>spell[1]</action>"}, "finish_reason": "length"}
    choices = [cut, {"message": {"content": test_reply}}, cut, cut]
    episode, bodies = play_against(choices, Agent(reply_format=TaggedAction(), max_tokens=9), 3)
    assert [turn.action for turn in episode.turns] == [action] * 3
    assert [body.get("max_tokens") for body in bodies] == [9, None, 9, 9]


def test_replies_that_are_cut_off_together_share_one_test_in_any_event_loop():
    prompts = []

    def respond(handler):
        prompts.append(handler.body["messages"][0]["content"])
        if prompts[-1] == "Go.":
            return handler.send_chat("Perhaps", "length")
        return handler.send_chat("Easy.</think>OK", "stop")

    async def eight_replies(options):
        request = Request(messages=(Message("user", "Go."),), chat_template_kwargs=options)
        return await asyncio.gather(*(sampler.sample(request) for _ in range(8)))

    with serving(respond) as url:
        sampler = OpenAISampler(url, "any")
        replies = [r for options in ({}, {"mode": 1}) for r in asyncio.run(eight_replies(options))]
    assert {reply.text for reply in replies} == {"<think>Perhaps"}
    assert len(prompts) == 2 * (8 + 1)


def test_reasoning_is_left_out_for_an_endpoint_that_refuses_it():
    call = {"id": "x", "function": {"name": "spell", "arguments": '{"digit": 1}'}}
    refused = []

    def respond(handler):
        refused.append(any("reasoning" in message for message in handler.body["messages"]))
        if refused[-1]:
            return handler.send(400, {"error": {"message": "Extra inputs"}})
        return handler.send(
            200, {"choices": [{"message": {"reasoning": "Hm.", "tool_calls": [call]}}]}
        )

    with serving(respond) as url:
        agent = Agent(reply_format=ToolCalls())
        episode = play(SUMS, OpenAISampler(url, "any"), agent, env_kwargs={"max_episode_steps": 3})
    assert (len(episode.turns), refused) == (3, [False, True, False, False])


def test_a_reasoned_call_goes_back_as_a_call_and_with_the_template_options():
    call = {"id": "x", "function": {"name": "spell", "arguments": '{"digit": 1}'}}
    choices = [
        {"message": {"reasoning": "Hm.", "tool_calls": [call]}},
        {"message": {"content": "2"}},
    ]
    agent = Agent(reply_format=ToolCalls(), chat_template_kwargs={"enable_thinking": True})
    episode, bodies = play_against(choices, agent)
    *_, said, result = bodies[1]["messages"]
    assert (said["tool_calls"][0]["id"], result["content"]) == (result["tool_call_id"], "one")
    assert (said["reasoning"], said["reasoning_content"]) == ("Hm.", "Hm.")
    assert bodies[1]["chat_template_kwargs"] == {"enable_thinking": True}
    assert episode.success

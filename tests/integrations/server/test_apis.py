"""The three chat APIs through their real clients."""

import asyncio
import json
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import anthropic
import httpx
import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from envhub.agents import Agent, EpisodeStore, ModelPlayer, Reply, as_tokens
from envhub.errors import Fault
from envhub.images import Image
from envhub.integrations.openai import OpenAISampler
from envhub.integrations.server import EndpointWorkflow
from envhub.integrations.server.app import make_app
from envhub.integrations.server.chats import Chats
from envhub.integrations.server.limits import Limits
from envhub.integrations.transformers import TransformersSampler
from tests.support import servers
from tests.support.frameworks import FLIP, Guess, sdk, sdk_agent
from tests.support.scripts import Rule, Script, play
from tests.support.serving import in_thread
from tests.support.sums import SUMS
from tests.support.tiny import tiny_policy

TOKEN = "a secret of the server"
ASK = [{"role": "user", "content": "Choose a"}]
CALL = '<tool_call>{"name":"flip","arguments":{"coin":"%s"}}</tool_call>'
CALLING = f"<think>Hm, so.</think> One moment. {CALL % 'a'}{CALL % 'b'}"
CHAT_TOOLS = [{"type": "function", "function": {"name": "flip", "parameters": FLIP}}]
TOOLS = [{"type": "function", "name": "flip", "parameters": FLIP, "strict": True}]
CLAUDE_TOOLS = [{"name": "flip", "input_schema": FLIP}]
THINKING = {"type": "enabled", "budget_tokens": 1024}
LOOSE = {"properties": {"coin": {"type": "array"}}}
BODIES = {
    "chat/completions": {
        "messages": ASK,
        "max_tokens": 2,
        "stream": True,
        "tools": [{"type": "function", "function": {"name": "flip", "parameters": LOOSE}}],
        "response_format": {"type": "json_schema", "json_schema": {"schema": FLIP}},
    },
    "responses": {
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Go"}]},
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
            {"type": "function_call", "call_id": "a", "name": "flip", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "a", "output": "Up"},
        ],
        "model": "m",
        "instructions": "Be brief.",
        "max_output_tokens": 2,
        "reasoning": {"effort": "low"},
        "tools": [TOOLS[0] | {"parameters": LOOSE}],
        "tool_choice": {
            "type": "allowed_tools",
            "mode": "required",
            "tools": [{"type": "function", "name": "flip"}],
        },
    },
    "messages": {
        "messages": [
            *ASK,
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "a", "name": "flip", "input": {}}],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "a", "content": "Up"}],
            },
        ],
        "max_tokens": 2,
        "stop_sequences": ["x"],
        "thinking": THINKING,
        "tools": CLAUDE_TOOLS,
        "output_config": {"format": {"type": "json_schema", "schema": FLIP}},
    },
}


class Spelled(Script):
    """Streams each reply a character at a time. One that ends with `!` is broken off."""

    async def sample(self, request):
        reply = await super().sample(request)
        for end in range(len(reply.text)):
            request.on_text(reply.text[:end])
        if reply.text.endswith("!"):
            raise Fault("the engine is gone")
        return reply


@contextmanager
def served(sampler, base="/chats/a/v1", token=None):
    store = EpisodeStore(":memory:", create=True)
    chats = Chats(ModelPlayer(sampler), "name", store, Limits())
    with in_thread(make_app([], Limits(), token, chats=chats)) as root:
        url = root + base
        settings = {"base_url": url, "api_key": TOKEN, "max_retries": 0}
        with openai.OpenAI(**settings) as gpt, anthropic.Anthropic(**settings) as claude:
            yield SimpleNamespace(
                url=url,
                gpt=gpt,
                claude=claude,
                chat=partial(gpt.chat.completions.create, model="m", messages=ASK),
                respond=partial(gpt.responses.create, model="m", input=ASK),
                message=partial(claude.messages.create, model="m", messages=ASK, max_tokens=40),
                episodes=lambda: [*store.episodes()],
            )


def shown(request):
    return [(message.role, message.content) for message in request.messages]


@pytest.mark.parametrize("streams", [False, True])
def test_the_agents_sdk_calls_tools_and_its_replies_are_restored(streams):
    async def run(agent):
        if not streams:
            return await sdk.Runner.run(agent, "Guess.")
        result = sdk.Runner.run_streamed(agent, "Guess.")
        assert len([event async for event in result.stream_events()]) > 20
        return result

    with served(sampler := Spelled(CALLING, '{"side": "tails"}')) as api:
        agent = sdk_agent(api.url, instructions="Be brief.", output_type=Guess)
        assert asyncio.run(run(agent)).final_output == Guess(side="tails")
    assert shown(sampler.requests[1]) == [
        *(("system", "Be brief."), ("user", "Guess."), ("assistant", CALLING)),
        *(("tool", flip) for flip in ("Coin a is in the air.", "Coin b is in the air.")),
    ]
    assert sampler.requests[1].json_schema["required"] == ["side"]
    [episode] = api.episodes()
    assert [len(turn.results) for turn in episode.turns] == [2, 0]


def test_the_default_settings_of_the_agents_sdk_are_taken():
    with served(Script("Hello")) as api:
        client = openai.AsyncOpenAI(base_url=api.url, api_key="unused")
        config = sdk.RunConfig(model_provider=sdk.OpenAIProvider(openai_client=client))
        result = asyncio.run(sdk.Runner.run(sdk.Agent("plain"), "Hi", run_config=config))
    assert result.final_output == "Hello"


def test_a_streamed_response_has_valid_events_and_equals_a_whole_one():
    def content(response):
        items = Response.model_validate(response).output
        return [item.model_dump(exclude={"id", "call_id"}) for item in items]

    with served(Spelled(*[CALLING] * 3)) as api:
        ask = partial(httpx.post, f"{api.url}/responses", trust_env=False)
        whole = ask(json={"input": "Go", "tools": TOOLS}).json()
        lines = ask(json={"input": "Go", "tools": TOOLS, "stream": True}).text.splitlines()
        with api.gpt.responses.stream(model="m", input="Go", tools=TOOLS) as stream:
            deltas = [e.delta for e in stream if e.type == "response.output_text.delta"]
    data = [json.loads(line[5:]) for line in lines if line.startswith("data:")]
    events = TypeAdapter(list[ResponseStreamEvent]).validate_python(data)
    assert [event.sequence_number for event in events] == [*range(len(events))]
    assert content(data[-1]["response"]) == content(whole)
    assert [item["type"] for item in whole["output"]] == [
        "reasoning",
        "message",
        *["function_call"] * 2,
    ]
    assert (len(deltas) > 5, "".join(deltas)) == (True, "One moment.")


def test_a_response_is_continued_by_its_id_without_its_instructions():
    with served(sampler := Script("<think>Hm.</think>One", "Two", "Three")) as api:
        first = api.respond(instructions="Old.")
        api.respond(previous_response_id=first.id, instructions="New.", input="More")
        unkept = api.respond(store=False)
        for unknown in (unkept.id, "resp_1"):
            with pytest.raises(openai.BadRequestError, match="is not known"):
                api.respond(previous_response_id=unknown)
    contents = [content for _, content in shown(sampler.requests[1])]
    assert contents == ["New.", "Choose a", "<think>Hm.</think>One", "More"]


@pytest.mark.parametrize("thinks", [False, True])
@pytest.mark.parametrize("streams", [False, True])
def test_anthropics_client_calls_tools_and_its_replies_are_restored(streams, thinks):
    settings = {"model": "m", "max_tokens": 20_000, "tools": CLAUDE_TOOLS, "system": "Be brief."}
    settings |= {"thinking": THINKING} if thinks else {}

    def create(messages):
        if not streams:
            return api.claude.messages.create(messages=messages, **settings)
        with api.claude.messages.stream(messages=messages, **settings) as stream:
            return stream.get_final_message()

    with served(sampler := Spelled(CALLING, "")) as api:
        reply = create(ASK)
        *_, text, first, second = reply.content
        results = [
            {"type": "tool_result", "tool_use_id": first.id, "content": "Up."},
            {"type": "tool_result", "tool_use_id": second.id, "content": "Lost.", "is_error": True},
            {"type": "text", "text": "Well?", "cache_control": {"type": "ephemeral"}},
        ]
        passed_back = {"role": "assistant", "content": reply.content}
        last = create([*ASK, passed_back, {"role": "user", "content": results}])
    assert (reply.stop_reason, text.text, second.input) == (
        "tool_use",
        "One moment.",
        {"coin": "b"},
    )
    assert [block.thinking for block in reply.content[:-3]] == ["Hm, so."] * thinks
    assert (last.stop_reason, last.content[0].text) == ("end_turn", "")
    assert shown(sampler.requests[1])[2:] == [
        *(("assistant", CALLING), ("tool", "Up."), ("tool", "Lost."), ("user", "Well?"))
    ]
    assert sampler.requests[1].max_tokens == Limits().max_reply_tokens
    assert not api.episodes()[0].turns[0].valid


def test_a_real_model_keeps_its_tokens_through_each_api_and_counts_them():
    with served(TransformersSampler(tiny_policy())) as api:
        seed = {"extra_body": {"seed": 1}}
        reply = api.message(
            tools=CLAUDE_TOOLS, tool_choice={"type": "tool", "name": "flip"}, **seed
        )
        result = {"type": "tool_result", "tool_use_id": reply.content[0].id, "content": "Up."}
        talk = [*ASK, {"role": "assistant", "content": reply.content}]
        talk += [{"role": "user", "content": [result]}]
        count = api.claude.messages.count_tokens(model="m", messages=talk, tools=CLAUDE_TOOLS)
        cut = api.message(messages=talk, tools=CLAUDE_TOOLS, **seed)
        assert (cut.stop_reason, cut.usage.input_tokens) == ("max_tokens", count.input_tokens)

        api.gpt.base_url = api.url.replace("/a/", "/b/")
        asked = api.respond(tools=TOOLS, tool_choice="required", **seed)
        result = {
            "type": "function_call_output",
            "call_id": asked.output[0].call_id,
            "output": "Up",
        }
        usual = {"model": "m", "input": [*ASK, *asked.output, result], "tools": TOOLS}
        count = api.gpt.responses.input_tokens.count(**usual)
        cut = api.respond(**usual, max_output_tokens=5, **seed)
        assert (cut.status, cut.usage.input_tokens) == ("incomplete", count.input_tokens)
        assert [(len(e.turns), len(as_tokens(e))) for e in api.episodes()] == [(2, 1), (2, 1)]

        def text(**settings):
            return api.chat(max_tokens=12, **settings).choices[0].message.content

        assert text(temperature=0) == text(top_p=0) == text(extra_body={"top_k": 1}) != text(seed=1)
        assert text(response_format={"type": "json_object"}).startswith("{")
        assert api.gpt.responses.parse(model="m", input="?", text_format=Guess).output_parsed.side
        schema = {"type": "array", "uniqueItems": True}
        with pytest.raises(openai.BadRequestError, match="uniqueItems"):
            api.respond(text={"format": {"type": "json_schema", "name": "n", "schema": schema}})


@pytest.mark.parametrize("base", ["/v1", "/chats/a/agents/b/v1", "/chats/a", ""])
def test_each_base_url_takes_images_and_the_servers_token(base):
    image = Image(b"pixels", "image/png")
    source = {"type": "base64", "media_type": "image/png", "data": image.data_url.split(",")[1]}
    with served(sampler := Rule(lambda _: "Seen. END"), base, TOKEN) as api:
        asked = [{"role": "user", "content": [{"type": "image", "source": source}]}]
        reply = api.message(messages=asked, stop_sequences=["END"])
        assert (reply.content[0].text, reply.stop_sequence) == ("Seen.", "END")
        assert [model.display_name for model in api.claude.models.list()] == ["name"]
        if base.endswith("/v1"):
            picture = {"type": "input_image", "image_url": image.data_url}
            api.respond(input=[{"role": "user", "content": [picture]}])
        api.claude.api_key = "wrong"
        with pytest.raises(anthropic.AuthenticationError) as refused:
            api.message()
    assert refused.value.body["error"]["type"] == "authentication_error"
    assert {request.messages[0].images for request in sampler.requests} == {(image,)}
    assert api.episodes()[0].trajectories[0].agent == ("b" if "agents" in base else "agent")


def test_what_is_not_supported_is_refused_by_name_and_neutral_values_are_taken():
    by_url = {"type": "image", "source": {"type": "url", "url": "https://example.invalid/a.png"}}
    with served(sampler := Rule(lambda _: "ok")) as api:
        for ask, settings, cause in [
            (api.chat, {"frequency_penalty": 0.5}, "can't apply frequency_penalty"),
            (api.chat, {"logit_bias": {"1": 5}}, "can't apply logit_bias"),
            (api.chat, {"extra_body": {"typical_p": 0.5}}, "can't apply typical_p"),
            (api.chat, {"logprobs": True}, "logprobs is not supported"),
            (api.chat, {"response_format": {"type": "json_schema"}}, "needs the field"),
            (api.respond, {"tools": [{"type": "web_search"}]}, "'web_search' is not supported"),
            (api.respond, {"conversation": "conv_1"}, "conversation is not supported"),
            (api.respond, {"background": True}, "background is not supported"),
            (api.respond, {"input": [{"type": "item_reference", "id": "a"}]}, "item_reference"),
            (api.respond, {"input": []}, "the input is empty"),
            (api.respond, {"top_p": 2}, "top_p"),
            (api.respond, {"max_output_tokens": 5_000}, "may be 4,096"),
            (api.message, {"messages": [*ASK, {"role": "assistant", "content": "{"}]}, "prefill"),
            (api.message, {"messages": [{"role": "user", "content": [by_url]}]}, "base64"),
            (api.message, {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "bash_2025"),
            (api.message, {"tool_choice": {"type": "tool", "name": "a"}}, "not among the tools"),
            (api.message, {"container": "a"}, "can't apply container"),
            (api.claude.messages.count_tokens, {"model": "m", "messages": ASK}, "a local model"),
        ]:
            with pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match=cause):
                ask(**settings)
        assert not sampler.requests
        neutral = {"top_p": 1, "presence_penalty": 0, "logit_bias": {}, "logprobs": False, "n": 1}
        api.chat(**neutral, user="u", store=False, extra_body={"top_k": -1, "unknown": None})
        api.respond(include=[], truncation="auto", background=False, reasoning={"effort": "low"})
        api.message(metadata={"user_id": "u"}, thinking={"type": "disabled"})
    asked = [(request.truncation, request.reasoning_effort) for request in sampler.requests]
    assert asked == [(None, None), (None, "low"), (None, "none")]


def damaged(value):
    """Copies of JSON data, in each of which one part is replaced by something odd."""
    yield from (None, "\ud800", -1, [], [7], {}, {"type": []})
    if isinstance(value, dict):
        yield from (value | {key: odd} for key in value for odd in damaged(value[key]))
    elif isinstance(value, list):
        for n, item in enumerate(value):
            yield from ([*value[:n], odd, *value[n + 1 :]] for odd in damaged(item))


@pytest.mark.thorough
@pytest.mark.parametrize("route", BODIES)
def test_a_damaged_request_is_answered_or_refused_and_never_breaks_the_server(route):
    headers = {"content-type": "application/json"}
    with (
        served(TransformersSampler(tiny_policy()), "/v1") as api,
        httpx.Client(trust_env=False) as http,
    ):
        post = partial(http.post, f"{api.url}/{route}", headers=headers)
        assert post(content=json.dumps(BODIES[route])).status_code == 200
        for body in damaged(BODIES[route]):
            response = post(content=json.dumps(body))
            assert response.status_code in (200, 400), (body, response.text)


def test_a_required_call_is_sampled_by_its_schema_where_patterns_would_lose_arguments():
    optional = {"properties": FLIP["properties"]}
    listed = FLIP | {"properties": {"coin": {"type": "array"}}}
    with served(sampler := Rule(lambda _: CALLING)) as api:
        for schema in (FLIP, optional, listed):
            api.respond(tools=[TOOLS[0] | {"parameters": schema}], tool_choice="required")
    ways = [(bool(request.constraint), request.must_call) for request in sampler.requests]
    assert ways == [(True, False), (False, True), (False, True)]


def test_a_reply_has_one_call_if_the_client_takes_no_more():
    with served(Rule(lambda _: CALLING)) as api:
        reply = api.chat(tools=CHAT_TOOLS, parallel_tool_calls=False).choices[0].message
        one = {"type": "auto", "disable_parallel_tool_use": True}
        blocks = api.message(tools=CLAUDE_TOOLS, tool_choice=one).content
    assert (len(reply.tool_calls), [block.type for block in blocks]) == (1, ["text", "tool_use"])


@pytest.mark.parametrize(
    "answer", ['{"a": "x</think>y"}', '{"name": "Ann", "parameters": {}}', '["<tool_call>"]']
)
@pytest.mark.parametrize("reasoning", ["", "<think>Hm.</think>"])
def test_markup_within_a_json_answer_is_data(reasoning, answer):
    with served(Spelled(reasoning + answer)) as api:
        response = api.respond(tools=TOOLS, text={"format": {"type": "json_object"}})
    assert (response.output_text, api.episodes()[0].turns[0].well_formed) == (answer, True)


def test_errors_have_each_apis_shape_also_in_a_stream_and_a_retry_is_no_turn():
    with served(Spelled("Half a reply!", "Half a reply!", "Whole")) as api:
        with pytest.raises(openai.APIError, match="the engine is gone"):
            list(api.respond(stream=True))
        with pytest.raises(anthropic.APIStatusError, match="the engine is gone"):
            list(api.message(stream=True))
        retry = {"extra_headers": {"x-stainless-retry-count": "1"}}
        assert api.message().content[0].text == api.message(**retry).content[0].text == "Whole"
        assert api.respond(**retry).output_text == "Whole"
        with pytest.raises(anthropic.BadRequestError, match="prompt is too long") as refused:
            api.message()
    assert refused.value.body["type"] == "error"
    assert [turn.reply for turn in api.episodes()[0].turns] == ["Whole"]


@contextmanager
def upstream():
    """A sampler for another endpoint, and the settings of each request that this gets."""
    sent = []

    def respond(handler):
        sent.append({k: v for k, v in handler.body.items() if k not in ("model", "messages")})
        if "bad" in handler.body:
            handler.send(400, {"error": {"message": "no such field: bad"}})
        else:
            handler.send_chat("2")

    with servers.serving(respond) as url:
        yield OpenAISampler(url, "m"), sent


def test_another_endpoint_gets_the_settings_as_they_are_and_no_others():
    function = {"name": "flip", "parameters": FLIP, "strict": True}
    schema = {"name": "n", "strict": True, "schema": {"const": None}}
    settings = {
        "tools": [{"type": "function", "function": function}],
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "response_format": {"type": "json_schema", "json_schema": schema},
        "top_p": 0.5,
    }
    own = {"max_completion_tokens": 9, "seed": 2**40, "stop": "x", "frequency_penalty": 1}
    with upstream() as (sampler, sent), served(sampler) as api:
        with pytest.raises(openai.BadRequestError, match="no such field"):
            api.chat(extra_body={"bad": 1})
        sent.clear()
        api.chat()
        api.chat(**settings, **own, extra_body={"guided_regex": "a+"})
        same = {name: settings[name] for name in ("tool_choice", "parallel_tool_calls", "top_p")}
        api.respond(**same, tools=TOOLS, text={"format": {"type": "json_schema", **schema}})
        api.message(tools=[CLAUDE_TOOLS[0] | {"strict": True}], tool_choice={"type": "any"})
    assert sent == [
        {},
        settings | own | {"guided_regex": "a+"},
        settings,
        {"max_tokens": 40, "tools": settings["tools"], "tool_choice": "required"},
    ]


def test_a_workflow_passes_settings_to_an_endpoint_but_samples_a_local_model_whole(caplog):
    def solve(base_url, question):
        with openai.OpenAI(base_url=base_url, api_key="unused") as client:
            settings = {"temperature": 0.1, "top_p": 0.5, "max_output_tokens": 9}
            return client.responses.create(model="m", input=question, **settings).output_text

    workflow = partial(EndpointWorkflow, function=solve)
    with upstream() as (sampler, sent):
        assert play(SUMS, sampler, Agent(temperature=0.8), workflow).success
    assert sent == [{"temperature": 0.8, "top_p": 0.5, "max_tokens": 9}]
    assert play(SUMS, local := Script(Reply("2")), Agent(), workflow).success
    assert local.requests[0].truncation is None

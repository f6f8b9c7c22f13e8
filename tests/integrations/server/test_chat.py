import asyncio
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import httpx
import openai
import pytest
import torch
from strands.models.openai import OpenAIModel

from envhub.agents import Agent, EpisodeStore, ModelPlayer, as_tokens
from envhub.errors import Failure
from envhub.integrations.server import EndpointWorkflow
from envhub.integrations.server.app import make_app
from envhub.integrations.server.chats import Chats
from envhub.integrations.server.episodes import store_routes
from envhub.integrations.server.limits import Limits
from tests.support import servers
from tests.support.scripts import Rule, Script, play
from tests.support.serving import as_command, in_thread
from tests.support.strands_parts import add, agent, call
from tests.support.sums import SUMS
from tests.support.tiny import plain_scores, tiny_policy

ASK = [{"role": "user", "content": "Choose a"}]
COLOUR = {"properties": {"colour": {"type": "string"}}, "required": ["colour"]}
TOOLS = [{"type": "function", "function": {"name": "paint", "parameters": COLOUR}}]
post = partial(httpx.post, trust_env=False)


def client(url):
    return openai.OpenAI(base_url=url, api_key="unused", max_retries=0)


def say(url, name, *texts):
    roles = ("user", "assistant") * len(texts)
    talk = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return post(f"{url}/chats/{name}/v1/chat/completions", json={"messages": talk}, timeout=60)


@contextmanager
def serving(sampler, path=":memory:", **limits):
    store, limits = EpisodeStore(path, create=True), Limits(**limits)
    chats = Chats(ModelPlayer(sampler), "name", store, limits)
    with in_thread(make_app([store_routes(store, chats)], limits, chats=chats)) as url:
        yield url, store


def test_the_openai_package_streams_and_calls_tools_and_exact_tokens_are_stored(tmp_path):
    (policy := tiny_policy()).save(tmp_path / "model")
    flags = "envhub/Math-v0", "--model", tmp_path / "model", "--store", tmp_path / "episodes.sqlite"
    with as_command(*flags) as url:
        api = client(f"{url}/chats/first/v1")
        create = partial(api.chat.completions.create, model="any", tools=TOOLS, max_tokens=80)
        assert len(api.models.list().data) == 1
        choice = create(messages=ASK, tool_choice="required", seed=1).choices[0]
        [made] = choice.message.tool_calls
        assert (choice.finish_reason, made.function.name) == ("tool_calls", "paint")
        talk = [*ASK, choice.message, {"role": "tool", "tool_call_id": made.id, "content": "Done."}]
        streaming = {"stream": True, "stream_options": {"include_usage": True}}
        *chunks, counted = create(messages=talk, seed=2, **streaming)
        text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        assert len(chunks) > 10
        assert post(f"{url}/chats/first/reward", json={"reward": 1, "task": "t"}).json() == {
            "id": 1
        }
        with pytest.raises(openai.ConflictError, match="use a new name"):
            create(messages=ASK)

        alone = partial(
            client(f"{url}/v1").chat.completions.create, model="any", messages=ASK, seed=3
        )
        whole = alone(max_tokens=30).choices[0].message.content
        stop = next(word for word in whole.split()[2:] if word.isascii())
        assert alone(stop=stop).choices[0].message.content == whole.partition(stop)[0].strip()
        for length in (9_000, 4_000_000):
            with pytest.raises(openai.BadRequestError, match="the limit is 204") as refused:
                alone(messages=[{"role": "user", "content": "\0" * 1000 + "~" * length}])
            assert refused.value.code == "context_length_exceeded"
        client(f"{url}/chats/left-open/v1").chat.completions.create(
            model="", messages=ASK, max_tokens=1
        )
    with EpisodeStore(tmp_path / "episodes.sqlite") as store:
        episode, _, stopped, left_open = store.episodes()
    first, last = episode.turns
    assert (episode.task.id, episode.score, first.results, left_open.score) == (
        "t",
        1,
        ("Done.",),
        None,
    )
    assert (len(as_tokens(episode)), last.reply.strip()) == (1, text)
    assert counted.usage.total_tokens == len(last.tokens.ids)
    assert len(stopped.turns[0].tokens.response_ids) < 30
    for turn in episode.turns:
        plain, recorded = plain_scores(policy, turn.tokens)[0], torch.tensor(turn.tokens.logprobs)
        assert (plain - recorded).abs().mean() < 0.1  # the command may sample in bfloat16


@pytest.mark.parametrize("stream", [True, False])
def test_strands_openai_model_works_by_its_base_url(stream):
    written = '<think>so</think> <tool_call>{"name":"add","arguments":{"b":2,"a":1}}</tool_call>'
    with serving(sampler := Script(written, "Three.")) as (url, store):
        settings = {"base_url": f"{url}/chats/7/agents/solver/v1", "api_key": "unused"}
        model = OpenAIModel(client_args=settings, model_id="any", stream=stream)
        assert str(agent(model, add)("1 + 2?")) == "Three.\n"
        for reward in (0, 0.5):
            post(f"{url}/chats/7/reward", json={"reward": reward}).raise_for_status()
    [[trajectory]] = (episode.trajectories for episode in store.episodes())
    assert (trajectory.agent, trajectory.reward) == ("solver", 0.5)
    assert [m.content for m in sampler.requests[1].messages] == ["1 + 2?", written, "3"]


def test_requests_past_a_limit_or_with_a_url_are_refused():
    def picture(url):
        return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]

    with serving(sampler := Rule(lambda _: "ok"), max_chats=1, max_chat_turns=1) as (url, _):

        def ask(name="a", **body):
            return post(f"{url}/chats/{name}/v1/chat/completions", json={"messages": ASK} | body)

        schema = {"name": "f", "parameters": {"properties": 3}}
        for body, cause in [
            ({"messages": picture(f"{url}/health")}, "nothing is fetched"),
            ({"messages": picture("data:image/png;base64,?")}, "can't read the image"),
            (
                {"messages": [{"role": "user", "content": [{"type": "text", "text": 1}]}]},
                "messages",
            ),
            ({"messages": []}, "messages: List should have"),
            ({"max_tokens": 5_000}, "may be 4,096"),
            ({"n": 2}, "n: Input should be 1"),
            ({"tool_choice": "required"}, "not among the tools"),
            ({"tool_choice": "required", "tools": [{"function": schema}]}, "schemas"),
        ]:
            refused = ask(**body)
            assert (refused.status_code, cause in refused.json()["error"]["message"]) == (400, True)
        assert not sampler.requests
        assert [ask(name).status_code for name in "bbc"] == [200, 409, 429]
        for name, body, status in [("b", '{"reward": NaN}', 400), ("c", '{"reward": 1}', 404)]:
            headers = {"Content-Type": "application/json"}
            assert (
                post(f"{url}/chats/{name}/reward", content=body, headers=headers).status_code
                == status
            )


def test_a_filtered_reply_is_refused_as_openai_does():
    def withhold(request):
        raise Failure("a content filter withheld the reply")

    with serving(Rule(withhold)) as (url, store):
        refused = say(url, "a", "Hello")
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, "content_filter")
    assert not len(store)


def test_an_idle_episode_frees_its_place_and_goes_on_later():
    with serving(Rule(lambda _: "ok"), idle_seconds=0.05, max_chats=1) as (url, store):
        for name in "aba":
            while say(url, name, "Hello").status_code == 429:
                time.sleep(0.02)
        post(f"{url}/chats/b/reward", json={"reward": 1})
    assert [(len(e.turns), e.score) for e in store.episodes()] == [(2, None), (1, 1)]


def test_after_a_restart_an_episode_goes_on_or_gives_up_its_name(tmp_path):
    path, thought = tmp_path / "store.sqlite", "<think>Hm.</think>ok"
    with serving(Rule(lambda _: thought), path) as (url, store), store:
        for name in ("goes-on", "waits", "reused", "over"):
            say(url, name, "Hello").raise_for_status()
        post(f"{url}/episodes/4/reward", json={"reward": 0.5})
        assert say(url, "over", "Hello", "ok", "More").status_code == 409
    with serving(sampler := Script("1", "2", "3"), path) as (url, store), store:
        for name, *texts in [("goes-on", "Hello", "ok", "More"), ("reused", "Hi"), ("over", "Hi")]:
            say(url, name, *texts).raise_for_status()
        names = "goes-on", "waits", "reused", "over"
        ids = [post(f"{url}/chats/{name}/reward", json={"reward": 1}).json() for name in names]
        kept = [(len(episode.turns), episode.score) for episode in store.episodes()]
    assert (sampler.requests[0].messages[1].content, [i["id"] for i in ids]) == (
        thought,
        [1, 2, 5, 6],
    )
    assert kept == [(2, 1), (1, 1), (1, None), (1, 0.5), (1, 1), (1, 1)]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGUSR1])
def test_an_answered_turn_is_stored_however_the_server_ends(tmp_path, stop):
    path, sent = tmp_path / "store.sqlite", []

    def respond(handler):
        sent.append(handler.body)
        handler.send_chat("ok")

    with servers.serving(respond) as upstream:
        flags = "envhub/FrozenLake-v0", "--model=m", f"--endpoint={upstream}", f"--store={path}"
        with as_command(*flags, stop=stop) as url:
            say(url, "a", "Hello").raise_for_status()
            own = {"temperature": 0, "tools": TOOLS, "tool_choice": "required"}
            post(f"{url}/v1/chat/completions", json={"messages": ASK} | own)
    settings = [body.keys() - {"model", "messages"} for body in sent]
    assert settings == [set(), {*own}]
    with serving(Script(), path) as (url, store), store:
        assert post(f"{url}/chats/a/reward", json={"reward": 1}).json() == {"id": 1}
        assert [(e.turns[0].reply, e.score) for e in store.episodes()] == [("ok", 1), ("ok", None)]


def test_another_program_in_the_store_does_not_stall_the_server(tmp_path):
    path, sampler = tmp_path / "store.sqlite", Rule(lambda _: "ok")
    with serving(sampler, path) as (url, store), store, closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN")
        other.execute("SELECT * FROM episodes")
        say(url, "a", "Hello").raise_for_status()
        other.execute("COMMIT")
        other.execute("BEGIN IMMEDIATE")
        with ThreadPoolExecutor(1) as thread:
            waiting = thread.submit(say, url, "b", "Hello")
            while len(sampler.requests) < 2:
                time.sleep(0.01)
            try:
                assert httpx.get(f"{url}/v1/models", trust_env=False).is_success
                assert not waiting.done()
            finally:
                other.execute("COMMIT")
        assert (waiting.result().status_code, len(store)) == (200, 2)


def test_a_reply_that_is_lost_or_sent_twice_is_no_extra_turn():
    given_up = threading.Event()

    class Slow(Script):
        async def sample(self, request):
            try:
                await asyncio.sleep(0 if given_up.is_set() else 60)
            finally:
                given_up.set()
            return await super().sample(request)

    with serving(Slow("one", "two")) as (url, store):
        ask = partial(post, f"{url}/chats/a/v1/chat/completions", json={"messages": ASK})
        with pytest.raises(httpx.ReadTimeout):
            ask(timeout=httpx.Timeout(30, read=0.5))
        assert given_up.wait(30)
        replies = [ask(headers={"x-stainless-retry-count": count}).json() for count in "12"]
    assert [reply["choices"][0]["message"]["content"] for reply in replies] == ["one", "one"]
    assert [turn.reply for episode in store.episodes() for turn in episode.turns] == ["one"]


def test_a_workflow_plays_any_agent_through_its_base_url():
    def solve(base_url, question):
        model = OpenAIModel(
            client_args={"base_url": base_url, "api_key": "unused"},
            model_id="any",
            params={"temperature": 0},
        )
        return agent(model, add, context_manager=False)(question)

    def run(sampler):
        workflow = partial(EndpointWorkflow, function=solve, max_turns=3)
        return play(SUMS, sampler, Agent(temperature=0.8), workflow)

    adding = call("add", a=0, b=2)
    episode = run(sampler := Script(adding, "2"))
    assert (episode.success, [turn.reward for turn in episode.turns]) == (True, [0, 1])
    assert {request.temperature for request in sampler.requests} == {0.8}
    endless = run(Rule(lambda _: adding))
    assert (endless.termination, len(endless.turns)) == ("turn_limit", 3)
    assert run(Script(adding)).termination == "prompt_limit"

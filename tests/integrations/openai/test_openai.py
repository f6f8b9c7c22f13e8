import asyncio
import email.utils
import json
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace

import gymnasium as gym
import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envhub import ConfigError, Fault, ModelError
from envhub.agents import (
    Agent,
    Case,
    Constraint,
    EnvPool,
    Message,
    ModelJudge,
    ModelPlayer,
    MultiTurn,
    PromptTooLong,
    Reply,
    Request,
    RolloutEngine,
    RunningSummary,
    Usage,
)
from envhub.agents.players.seats import EndpointSeat
from envhub.cli import main
from envhub.errors import Failure
from envhub.integrations.openai import OpenAISampler
from envhub.integrations.openai.answers import Problem, read_answer
from envhub.integrations.openai.connection import is_openai_address
from tests.support.servers import refusing, serving

LAKE, KEY = "envhub/FrozenLake-v0", "sk-not-a-real-key"
REQUEST = Request(messages=(Message("user", "é \ud800"),), seed=5)
FILTERED = 400, {"error": {"code": "content_filter", "message": "The prompt was filtered"}}


@pytest.fixture(autouse=True)
def _short_pauses_and_no_other_service(monkeypatch):
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.001)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)


def sample(sampler, request=REQUEST):
    return asyncio.run(sampler.sample(request))


def ending(reason, **more):
    return 200, {"choices": [{"message": {"content": "half"}, "finish_reason": reason, **more}]}


@contextmanager
def scripted(*answers):
    """Yield a server's URL and its requests. It repeats its last answer.

    An answer is a text to complete with, or a status, a body and headers.
    """
    seen = []

    def respond(handler):
        seen.append(handler)
        answer = answers[min(len(seen), len(answers)) - 1]
        handler.send(*answer) if isinstance(answer, tuple) else handler.send_chat(answer)

    with serving(respond) as url:
        yield url, seen


def settings_in(seen):
    return [{k: v for k, v in h.body.items() if k not in ("model", "messages")} for h in seen]


def play(player, count=1, concurrency=1, steps=1):
    with EnvPool(LAKE, {"max_episode_steps": steps}) as envs:
        engine = RolloutEngine(concurrency=concurrency)
        groups = engine.run(MultiTurn(envs, player), envs.sample_tasks(count))
    return [group.episodes[0] for group in groups]


@pytest.mark.parametrize("path", ["/v1", "/v1/", "/v1/chat/completions"])
def test_the_request_and_its_reply(path):
    with scripted(ending("length")) as (url, seen):
        sampler = OpenAISampler(f"{url}{path}?version=1", "m", api_key=f"{KEY}\n")
        assert sample(sampler) == Reply("half", "length")
    assert seen[0].path == "/v1/chat/completions?version=1"
    assert seen[0].headers["Authorization"] == f"Bearer {KEY}"
    assert seen[0].body == {"model": "m", "messages": [{"role": "user", "content": "é \ud800"}]}


def test_a_request_reads_as_numbers_and_knows_which_were_chosen():
    assert (REQUEST.max_tokens, REQUEST.temperature, REQUEST.chosen) == (256, 1.0, {})
    assert replace(REQUEST, seed=1).chosen == {}
    assert replace(REQUEST, temperature=0).chosen == {"temperature": 0}
    assert Request(messages=(), max_tokens=256, temperature=None).chosen == {"max_tokens": 256}
    limited = replace(REQUEST, constraint=Constraint(("a",), 3)).with_sampling(max_tokens=256)
    assert (limited.chosen, limited.constraint.max_tokens) == ({"max_tokens": 256}, 256)


@pytest.mark.parametrize(
    ("flags", "sent"),
    [("", {}), ("--temperature 1 --max-tokens 256", {"temperature": 1, "max_tokens": 256})],
)
def test_only_what_the_user_set_is_sent(flags, sent):
    with scripted("left") as (url, seen):
        command = f"eval {LAKE} --model m --endpoint {url} --tasks 1 --max-steps 1 {flags}".split()
        assert main(command) == main([*command, "--seed", "1"]) == 0
    plain, seeded = settings_in(seen)
    assert (plain, seeded.keys()) == (sent, {*sent, "seed"})


def test_summaries_judges_and_seats_send_no_defaults_either():
    with scripted("Score: 5") as (url, seen):
        sampler = OpenAISampler(url, "m")
        [episode] = play(ModelPlayer(sampler, Agent(memory=RunningSummary(every=1))), steps=2)
        assert [turn.aside for turn in episode.turns] == [False, True, False]
        asyncio.run(ModelJudge(sampler).score(Case("task", "work")))
        policy = ModelPlayer(sampler, Agent(temperature=0.5, max_tokens=9))
        play(EndpointSeat(url, "rival").player_beside(policy))
        asyncio.run(ModelJudge(sampler, temperature=0).score(Case("task", "work")))
    assert settings_in(seen) == [{}] * 5 + [{"temperature": 0}]


def test_a_model_that_refuses_max_tokens_stop_and_seed():
    refusals = {
        "max_tokens": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
        "stop": "Unsupported parameter: 'stop' is not supported with this model.",
        "seed": 'Invalid JSON payload received. Unknown name "seed".',
        "temperature": "Unsupported value: 'temperature' does not support 0.4 with this model.",
    }

    def respond(handler):
        for name in handler.body.keys() & refusals:
            return handler.send(400, {"error": {"message": refusals[name]}})
        return handler.send_chat(f"{handler.body['max_completion_tokens']}. And so on", "length")

    with serving(respond) as url:
        request = replace(REQUEST, max_tokens=9, stop=("so", "."))
        assert sample(OpenAISampler(url, "m", send_seed=True), request) == Reply("9", "stop")
        with pytest.raises(ModelError, match="'temperature' does not support"):
            sample(OpenAISampler(url, "m"), replace(request, temperature=0.4))


@pytest.mark.parametrize(
    "answer",
    [
        *((status, b"not now") for status in (403, 429, 500)),
        (200, b"<html>"),
        (200, {"choices": []}),
        (200, {"choices": [{"message": {"content": None}}]}),
        (200, {"error": {"code": 502, "message": "The provider failed"}}),
        (500, {"error": {"code": "content_filter_error"}}),
        *map(ending, ("error", "abort", "insufficient_system_resource")),
        ending("stop", error={"code": 502}),
    ],
    ids=str,
)
def test_a_passing_problem_is_retried_and_a_lasting_one_is_a_fault(answer):
    with scripted(answer, answer, "ok", answer) as (url, seen):
        sampler = OpenAISampler(url, "m", retries=2)
        assert sample(sampler).text == "ok"
        with pytest.raises(Fault, match=f"HTTP {answer[0]}"):
            sample(sampler)
    assert [handler.body for handler in seen] == [seen[0].body] * 6


@pytest.mark.parametrize(
    ("status", "header", "value", "seconds"),
    [
        (429, "Retry-After", "0", 0),
        (429, "Retry-After", "2.5", 2.5),
        (429, "retry-after-ms", "1500", 1.5),
        (429, "Retry-After", "600", 600),
        (503, "Retry-After", "DATE", 300),
    ],
)
def test_each_form_of_retry_after_is_honoured(status, header, value, seconds, monkeypatch):
    waits = []

    async def sleep(delay):
        waits.append(delay)

    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 5)
    monkeypatch.setattr("anyio.sleep", sleep)
    date = email.utils.formatdate(time.time() + seconds, usegmt=True)
    with scripted((status, b"", {header: value.replace("DATE", date)}), "ok") as (url, _):
        assert sample(OpenAISampler(url, "m")).text == "ok"
    assert waits == [pytest.approx(seconds, rel=0.2, abs=0.01)]


def test_the_timeout_ends_a_reply_that_trickles_in():
    def trickle(handler):
        handler.send(200, headers={"Content-Length": 10**9})
        with suppress(OSError):
            while True:
                handler.wfile.write(b" ")
                time.sleep(0.01)

    with serving(trickle) as url, pytest.raises(Fault, match=r"took over 0\.1 s"):
        sample(OpenAISampler(url, "m", timeout=0.1, retries=1))


@pytest.mark.parametrize(
    ("answer", "tries"),
    [
        (FILTERED, 1),
        ((400, {"error": {"innererror": {"code": "ResponsibleAIPolicyViolation"}}}), 1),
        ((400, {"error": {"message": "Content Exists Risk"}}), 1),
        ((403, {"error": {"message": "It requires moderation. Your input was flagged"}}), 1),
        (ending("content_filter"), 4),
        (ending("SAFETY"), 4),
    ],
    ids=str,
)
def test_a_content_filter_is_a_failure_but_a_fault_for_a_judge(answer, tries):
    with scripted(answer) as (url, seen):
        with pytest.raises(Failure, match="content filter"):
            sample(OpenAISampler(url, "m"))
        assert len(seen) == tries
        with pytest.raises(Fault, match="content filter"):
            asyncio.run(ModelJudge(OpenAISampler(url, "m", retries=0)).score(Case("task", "work")))


def test_a_filtered_prompt_ends_only_its_episode():
    with scripted(FILTERED, "left") as (url, _):
        first, second = play(ModelPlayer(OpenAISampler(url, "m")), count=2)
    assert (first.score, first.faulted, len(second.turns)) == (0, False, 1)
    assert "content filter" in first.error


@pytest.mark.parametrize("concurrency", [1, 4])
@pytest.mark.parametrize("status", [400, 401, 403, 404, 429, 500])
def test_a_prompt_that_is_refused_before_any_answer_faults_only_its_episode(status, concurrency):
    first, refused = {}, threading.Event()

    def respond(handler):
        if handler.body == first.setdefault("body", handler.body):
            handler.send(status)
            refused.set()
        else:
            refused.wait()
            handler.send_chat("left")

    with serving(respond) as url:
        episodes = play(ModelPlayer(OpenAISampler(url, "m", retries=0)), 4, concurrency)
    assert sorted(episode.faulted for episode in episodes) == [False, False, False, True]


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((401, b"bad key"), "HTTP 401 bad key .* --api-key-env"),
        ((403, b"bad key"), "HTTP 403 bad key"),
        ((400, b"no such model"), "for m: HTTP 400 no such model"),
        ((404, b"no such model"), "no such model"),
        ((429, {"error": {"code": "insufficient_quota"}}), "quota"),
        ((429, b"", {"Retry-After": 86_400}), "wait over 15 minutes"),
        ((200, b"<html>"), "no chat completion"),
        ((502, b"no upstream"), "no upstream"),
    ],
    ids=str,
)
def test_a_wrong_address_key_or_model_stops_the_run_in_its_first_episode(answer, words):
    with scripted(answer) as (url, seen), pytest.raises(ModelError, match=words):
        play(ModelPlayer(OpenAISampler(url, "m", retries=1)), count=20)
    assert len(seen) <= 4


def test_a_key_that_expires_stops_the_run():
    with scripted("left", (401,)) as (url, _), pytest.raises(ModelError, match="401"):
        play(ModelPlayer(OpenAISampler(url, "m")), count=3)


def test_a_prompt_that_is_too_long_is_no_fault():
    answer = 400, {"error": {"code": "context_length_exceeded"}}
    with scripted(answer) as (url, _), pytest.raises(PromptTooLong, match="400"):
        sample(OpenAISampler(url, "m"))


def test_openais_variables_go_only_where_they_are_named(monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway: {KEY}\nAuthorization: {KEY}")
    monkeypatch.setenv("OTHER_KEY", "another")
    with scripted("ok") as (own, to_own), scripted("ok") as (other, to_other):
        monkeypatch.setenv("OPENAI_BASE_URL", f"{own}/v1")
        sample(OpenAISampler(own, "m"))
        sample(OpenAISampler(other, "m"))
        flags = f"--endpoint {other} --api-key-env OTHER_KEY --tasks 1 --max-steps 1"
        assert main(f"eval {LAKE} --model m {flags}".split()) == 0
    sent = [handler.headers["Authorization"] for handler in (*to_own, *to_other)]
    assert sent == [f"Bearer {KEY}", None, "Bearer another"]
    assert not any(KEY in str(handler.headers) for handler in to_other)


def test_which_addresses_are_openais():
    own = ["https://api.openai.com/v1", "https://EU.api.openai.com:443/v1"]
    others = ["http://api.openai.com", "https://api.openai.com:8443", "https://xapi.openai.com"]
    others += ["https://api.openai.com.invalid", "https://api.openai.com@elsewhere.invalid"]
    assert [url for url in own + others if is_openai_address(httpx.URL(url))] == own


def test_a_redirect_is_not_followed():
    with (
        scripted("ok") as (other, seen),
        scripted((307, b"", {"Location": other})) as (url, _),
        pytest.raises(ModelError, match="redirect"),
    ):
        sample(OpenAISampler(url, "m", api_key=KEY))
    assert seen == []


def test_errors_hold_no_secret():
    echo = 401, f"Wrong key {KEY}.".encode()
    with scripted(echo) as (url, _), pytest.raises(ModelError, match=r"Wrong key \*\*\*\.$"):
        sample(OpenAISampler(url, "m", api_key=KEY))
    with refusing() as url, pytest.raises(ModelError, match=f"no answer from {url}/chat"):
        sample(OpenAISampler(url.replace("//", "//me:password@"), "m"))
    with pytest.raises(ConfigError, match=r"looks like .*, not 'localhost:8000'"):
        OpenAISampler("me:password@localhost:8000?key=secret", "m")
    for name, shown in [("UNSET_KEY", r"\$UNSET_KEY"), (KEY, "a variable")]:
        with pytest.raises(ConfigError, match=f"^api_key_env names {shown}, which is not set$"):
            OpenAISampler(url, "m", api_key_env=name)


def test_a_remote_environment_gets_the_token_only_if_it_is_named(monkeypatch):
    monkeypatch.setenv("ENVHUB_TOKEN", KEY)

    def respond(handler):
        handler.send(401, f"got {handler.headers['Authorization']}".encode())

    with serving(respond) as url:
        with pytest.raises(ConfigError, match=r"got None .* token_env=ENVHUB_TOKEN"):
            gym.make("envhub/Remote-v0", url=url)
        with pytest.raises(ConfigError, match=r"got Bearer \*\*\*$"):
            gym.make("envhub/Remote-v0", url=url, token_env="ENVHUB_TOKEN")


def test_what_an_endpoint_cannot_do_is_refused():
    with refusing() as url, pytest.raises(ConfigError, match="constrain needs a local model"):
        sample(OpenAISampler(url, "m"), Request(messages=(), constraint=Constraint(("a",), 3)))


@pytest.mark.parametrize(
    ("counted", "usage"),
    [({"prompt_tokens": 7, "completion_tokens": 2}, Usage(7, 2)), ({"prompt_tokens": "7"}, None)],
)
def test_the_endpoints_count_of_tokens_is_kept(counted, usage):
    answer = {"choices": [{"message": {"content": "ok"}}], "usage": counted}
    assert read_answer(200, json.dumps(answer)) == Reply("ok", usage=usage)


FIELDS = st.sampled_from(["error", "message", "content", "tool_calls", "function", "code", "text"])
VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner, max_size=3),
    max_leaves=6,
)


@given(st.sampled_from([200, 400]), VALUES)
def test_any_answer_is_a_reply_or_a_problem(status, value):
    for body in (value, {"choices": [value]}, {"choices": [{"message": value}]}):
        outcome = read_answer(status, json.dumps(body))
        assert isinstance(outcome, Problem) or (status, type(outcome.text)) == (200, str)

import asyncio

import pytest

from envhub import ConfigError, Fault, ModelError
from envhub.agents import Constraint, Message, PromptTooLong, Reply, Request, Usage
from envhub.integrations.openai import OpenAISampler
from tests.servers import refusing, serving

REQUEST = Request(messages=(Message("user", "é \ud800"),), max_tokens=9, temperature=0.4, seed=5)


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr("envhub.integrations.openai._FIRST_PAUSE_SECONDS", 0.001)


def sample(sampler, request=REQUEST):
    return asyncio.run(sampler.sample(request))


def scripted(*answers):
    """A server that gives each answer once: a text to complete with, or a status and a body."""
    remaining = list(answers)

    def respond(handler):
        answer = remaining.pop(0)
        handler.send(*answer) if isinstance(answer, tuple) else handler.send_chat(answer)

    return serving(respond)


@pytest.mark.parametrize("path", ["/v1", "/v1/", "/v1/chat/completions"])
def test_the_request_and_its_reply(path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret\n")
    seen = []

    def respond(handler):
        seen.append((handler.path, handler.headers["Authorization"], handler.body))
        handler.send_chat("click[", "length")

    with serving(respond) as url:
        assert sample(OpenAISampler(url + path, "m")) == Reply("click[", "length")
    messages = [{"role": "user", "content": "é \ud800"}]
    body = {"model": "m", "messages": messages, "temperature": 0.4, "seed": 5, "max_tokens": 9}
    assert seen == [("/v1/chat/completions", "Bearer secret", body)]


def test_passing_errors_are_retried_and_lasting_ones_are_faults():
    answers = [(429, b"", {"Retry-After": 0}), (503,), "ok", (500,), (500,), (500, b"down"), None]
    with scripted(*answers) as url:
        sampler = OpenAISampler(url, "m", retries=2)
        assert sample(sampler).text == "ok"
        with pytest.raises(Fault, match="HTTP 500 down"):
            sample(sampler)
        assert sample(sampler).text == ""


def test_a_model_that_refuses_max_tokens():
    def respond(handler):
        if "max_tokens" in handler.body:
            handler.send(400, {"error": "Unsupported parameter. Use 'max_completion_tokens'."})
        else:
            handler.send_chat(str(handler.body["max_completion_tokens"]))

    with serving(respond) as url:
        assert sample(OpenAISampler(url, "m")).text == "9"


@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        ((401, b"bad key"), ModelError, "HTTP 401 bad key"),
        ((404, b"no such model"), ModelError, "no such model"),
        ((200, b"<html>"), ModelError, "no chat completion"),
        ((400, {"error": {"code": "context_length_exceeded"}}), PromptTooLong, "400"),
    ],
)
def test_refusals_name_their_cause(answer, error, words):
    with scripted(answer) as url, pytest.raises(error, match=words):
        sample(OpenAISampler(url, "m"))


def test_an_unreachable_endpoint_is_named_without_its_password():
    with refusing() as url, pytest.raises(ModelError, match=f"no answer from {url}/chat"):
        sample(OpenAISampler(url.replace("//", "//me:password@"), "m"))


def test_what_an_endpoint_cannot_do_is_refused():
    with pytest.raises(ConfigError, match="looks like"):
        OpenAISampler("localhost:8000", "m")
    with refusing() as url, pytest.raises(ConfigError, match="constrain needs a local model"):
        sample(OpenAISampler(url, "m"), Request(messages=(), constraint=Constraint(("a",), 3)))


@pytest.mark.parametrize(
    ("given", "usage"),
    [({"prompt_tokens": 7, "completion_tokens": 2}, Usage(7, 2)), ({"prompt_tokens": "7"}, None)],
)
def test_the_endpoints_count_of_tokens_is_kept(given, usage):
    answer = {"choices": [{"message": {"content": "ok"}}], "usage": given}
    with scripted((200, answer)) as url:
        assert sample(OpenAISampler(url, "m")) == Reply("ok", usage=usage)

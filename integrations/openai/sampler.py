"""Sampling through a chat endpoint, and deciding what its refusals mean for a run."""

import asyncio
import json
import re
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from envhub.agents import PromptTooLong, Reply, Request
from envhub.agents.sampling.markup import PLAIN, THINK
from envhub.agents.sampling.reply_parts import parts_of
from envhub.agents.sampling.sampler import TEST_PROMPT, Truncation
from envhub.errors import ConfigError, EnvHubError, Failure, Fault, ModelError
from envhub.integrations.chat_format import write_messages, write_tools
from envhub.integrations.openai.answers import Problem, ProblemKind
from envhub.integrations.openai.connection import EndpointClient
from envhub.validation import NonNegativeInt, PositiveFloat, validated

_UNSUPPORTED = re.compile("unsupported|not support|unknown|unrecognized|not permitted|not allowed")
# A sign in the refusal of each field that a request can do without.
_SIGNS = {"max_tokens": "max_completion_tokens", "stop": r"\bstop\b", "seed": r"\bseed\b"}
# By sampler and event loop, since a lock belongs to one loop and a sampler to none.
_test_locks = WeakValueDictionary[tuple[object, asyncio.AbstractEventLoop], asyncio.Lock]()


class RequestRefused(Fault):
    """An endpoint that answers other requests refuses one with a client's settings."""


class OpenAISampler:
    """A sampler for an OpenAI-compatible chat endpoint. Its replies have text, but no tokens.

    It posts to `<base_url>/chat/completions`, and sends only the settings that the user chose.

    Args:
        base_url: The endpoint's address, such as `http://127.0.0.1:8000/v1`.
        model: The model's name at that endpoint.
        api_key: By default `$OPENAI_API_KEY` for OpenAI itself and for `$OPENAI_BASE_URL`, and none
            for any other address.
        api_key_env: In place of `api_key`, the name of the variable that holds it.
        timeout: Seconds for one whole response.
        retries: How many times a request is sent again after a transient problem.
        send_seed: Send each request's seed, with which some endpoints repeat their replies.
    """

    takes_api_settings = True

    @validated
    def __init__(
        self,
        base_url: str,
        model: str,
        *,
        api_key: str | None = None,
        api_key_env: str | None = None,
        timeout: PositiveFloat = 300.0,
        retries: NonNegativeInt = 3,
        send_seed: bool = False,
    ) -> None:
        self._connection = EndpointClient(base_url, api_key, api_key_env, timeout, retries)
        self._model = model
        self._send_seed = send_seed
        self._unsupported: set[str] = set()
        self._has_answered = False
        self._opens_reasoning: dict[str, bool] = {}  # by the template's options
        self._takes_reasoning = True

    async def sample(self, request: Request) -> Reply:
        """The endpoint's reply. A wrong address, key or model name raises `ModelError`."""
        if request.constraint or request.max_prompt_tokens:
            setting = "constrain" if request.constraint else "max_prompt_tokens"
            raise ConfigError(
                f"{setting} needs a local model: an endpoint does not show its tokens"
            )
        outcome = await self._ask(request)
        if isinstance(outcome, Reply):
            return await self._with_opening(_until_stop(outcome, request.stop), request)
        if self._may_be_setup(outcome):
            # A harmless prompt tells a wrong address, key or model from one refused request.
            test: Reply | Problem = outcome
            if outcome.kind is not ProblemKind.UNREACHABLE:
                harmless = replace(request, messages=TEST_PROMPT)
                if request.api_settings:  # which may be the cause, as may all that a client sent
                    harmless = Request(messages=TEST_PROMPT)
                test = await self._ask(harmless, insist=True)
            if isinstance(test, Problem) and self._may_be_setup(test):
                raise ModelError(self._describe(test))
        if request.api_settings and _is_bad_request(outcome):
            raise RequestRefused(self._describe(outcome))
        raise self._error(outcome)

    async def _ask(self, request: Request, insist: bool = False) -> Reply | Problem:
        body = self._body(request, self._takes_reasoning)
        outcome = await self._connection.post(body, insist)
        if _is_bad_request(outcome) and (plain := self._body(request, False)) != body:
            outcome = await self._connection.post(plain, insist)
            self._takes_reasoning &= not isinstance(outcome, Reply)
        if isinstance(outcome, Reply):
            self._has_answered = True
        elif refused := _unsupported_in(outcome) & body.keys():
            self._unsupported |= refused
            return await self._ask(request, insist)
        return outcome

    async def _with_opening(self, reply: Reply, request: Request) -> Reply:
        """The reply with the `<think>` that the server's template put into the prompt.

        A server that has no reasoning parser shows this only by a reply that closes the tag.
        """
        parts = parts_of(reply.message)
        if reply.parts or parts.reasoned or parts.cut_off:
            return reply
        options = json.dumps(dict(request.chat_template_kwargs or {}), sort_keys=True)
        if _closes_reasoning(reply):
            self._opens_reasoning[options] = True
        elif reply.finish_reason != "length":
            return reply
        async with _test_locks.setdefault((self, asyncio.get_running_loop()), asyncio.Lock()):
            if options not in self._opens_reasoning:
                self._opens_reasoning.setdefault(options, await self._test_opening(request))
        is_open = self._opens_reasoning[options]
        return replace(reply, text=THINK.open + reply.text) if is_open else reply

    async def _test_opening(self, request: Request) -> bool:
        """Whether the reply to an easy prompt, which has room to end, closes an unopened tag."""
        test = Request(messages=TEST_PROMPT, chat_template_kwargs=request.chat_template_kwargs)
        outcome = await self._ask(test)
        if isinstance(outcome, Problem):
            raise Fault(self._describe(outcome))
        return _closes_reasoning(outcome)

    def _body(self, request: Request, with_reasoning: bool) -> dict[str, Any]:
        messages = [_as_sent(entry, with_reasoning) for entry in write_messages(request.messages)]
        body: dict[str, Any] = {"model": self._model, "messages": messages}
        if request.tools:
            body["tools"] = write_tools(request.tools)
        if request.must_call:
            body["tool_choice"] = "required"
        if request.json_schema is not None:
            schema = {"name": "reply", "schema": request.json_schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if request.truncation:
            asked = request.truncation._asdict().items()
            body |= dict(asked - Truncation()._asdict().items())
        if request.reasoning_effort:
            body["reasoning_effort"] = request.reasoning_effort
        if request.stop:
            body["stop"] = request.stop
        if self._send_seed:
            body["seed"] = request.seed % 2**31
        body |= {**request.api_settings, **request.chosen}
        if request.chat_template_kwargs:
            body["chat_template_kwargs"] = dict(request.chat_template_kwargs)
        if "max_completion_tokens" in body and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        # OpenAI's reasoning models refuse `max_tokens`, and many other servers know nothing else.
        if "max_tokens" in body and "max_tokens" in self._unsupported:
            body["max_completion_tokens"] = body["max_tokens"]
        return {name: value for name, value in body.items() if name not in self._unsupported}

    def _may_be_setup(self, problem: Problem) -> bool:
        """Whether the problem could be one that every request will meet."""
        if problem.kind in (ProblemKind.REFUSED, ProblemKind.UNREACHABLE):
            return not self._has_answered
        return problem.kind is ProblemKind.LOCKED_OUT

    def _error(self, problem: Problem) -> EnvHubError:
        """The error that ends only this request's episode."""
        if problem.kind is ProblemKind.TOO_LONG:
            return PromptTooLong(problem.cause)
        if problem.kind is ProblemKind.FILTERED:
            name = self._connection.name
            return Failure(f"the content filter of {name} withheld the reply: {problem.cause}")
        return Fault(self._describe(problem))

    def _describe(self, problem: Problem) -> str:
        return f"no answer from {self._connection.name} for {self._model}: {problem.cause}"


def _closes_reasoning(reply: Reply) -> bool:
    """Whether the reply closes reasoning that it did not open."""
    split = PLAIN.split(reply.text)
    return split.answer != reply.text and not (split.reasoned or split.cut_off)


def _is_bad_request(outcome: Reply | Problem) -> bool:
    if isinstance(outcome, Reply):
        return False
    return outcome.kind is ProblemKind.REFUSED and outcome.status in (400, 422)


def _unsupported_in(problem: Problem) -> set[str]:
    cause = problem.cause.lower()
    if not (_is_bad_request(problem) and _UNSUPPORTED.search(cause)):
        return set()
    return {name for name, sign in _SIGNS.items() if re.search(sign, cause)}


def _until_stop(reply: Reply, stops: tuple[str, ...]) -> Reply:
    """The reply up to its first stop sequence, for an endpoint that takes none."""
    start = len(reply.text) - len(PLAIN.split(reply.text).answer) if reply.parts else 0
    ends = [end for stop in stops if (end := reply.text.find(stop, start)) >= 0]
    return Reply(reply.text[: min(ends)], usage=reply.usage) if ends else reply


def _as_sent(entry: dict[str, Any], with_reasoning: bool) -> dict[str, Any]:
    """The message, with reasoning only before calls, where templates show it again."""
    sent = dict(entry)
    reasoning = sent.pop("reasoning_content", None)
    if reasoning and with_reasoning and "tool_calls" in sent:  # servers differ in the field's name
        sent |= {"reasoning_content": reasoning, "reasoning": reasoning}
    return sent

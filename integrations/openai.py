"""A sampler for any OpenAI-compatible chat endpoint."""

import asyncio
import json
import os
from dataclasses import replace
from typing import Any

import httpx

from envhub.agents.agent import Agent
from envhub.agents.model_calls import Usage
from envhub.agents.players import ModelPlayer, Player
from envhub.agents.sampler import PromptTooLong, Reply, Request
from envhub.errors import ConfigError, Fault, ModelError, check_count, check_range, describe
from envhub.integrations.chat_format import read_message, write_messages, write_tools
from envhub.urls import parse_url, without_secrets

__all__ = ["OpenAISampler"]

_TRANSIENT = (408, 409, 429)
_TOO_LONG = ("context_length_exceeded", "maximum context length", "exceed_context_size")
_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS, _CONNECT_SECONDS = 0.5, 60.0, 10.0


class OpenAISampler:
    """Samples through `POST <base_url>/chat/completions`. Replies have text and no tokens.

    Args:
        base_url: Such as `http://127.0.0.1:8000/v1`.
        model: The model's name at that endpoint.
        api_key: By default `$OPENAI_API_KEY`, if that is set.
        timeout: Seconds to wait for one answer.
        retries: How often a request is sent again after a lost connection, a 429 or a 5xx.
    """

    def __init__(
        self,
        base_url: str,
        model: str,
        *,
        api_key: str | None = None,
        api_key_env: str | None = None,
        timeout: float = 300.0,
        retries: int = 3,
    ) -> None:
        check_range("timeout", timeout, 1e-3)
        check_count("retries", retries, 0)
        self._url = _chat_url(base_url)
        self._name = without_secrets(self._url)
        key = (api_key or os.environ.get(api_key_env or "OPENAI_API_KEY", "")).strip()
        if not (key.isascii() and key.isprintable()):
            raise ConfigError("the API key holds characters that no key has: copy it again")
        self._headers = {"Content-Type": "application/json"}
        if key:
            self._headers["Authorization"] = f"Bearer {key}"
        self._model, self._retries = model, retries
        self._timeout = httpx.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS))
        self._tls = httpx.create_ssl_context()
        self._limit_field = "max_tokens"
        self._has_answered = False

    async def sample(self, request: Request) -> Reply:
        if request.constraint or request.max_prompt_tokens:
            setting = "constrain" if request.constraint else "max_prompt_tokens"
            raise ConfigError(
                f"{setting} needs a local model: an endpoint does not show its tokens"
            )
        for attempt in range(self._retries + 1):
            pause = _FIRST_PAUSE_SECONDS * 2**attempt
            try:
                response = await self._post(request)
            except httpx.RequestError as error:
                cause = describe(error)
            else:
                if not response.is_server_error and response.status_code not in _TRANSIENT:
                    return self._read(response)
                cause = _explain(response)
                if (asked := response.headers.get("Retry-After", "")).isdecimal():
                    pause = float(asked)
            if attempt < self._retries:
                await asyncio.sleep(min(pause, _MAX_PAUSE_SECONDS))
        # An endpoint that has never answered is misconfigured or down, not having a bad moment.
        raise (Fault if self._has_answered else ModelError)(f"no answer from {self._name}: {cause}")

    async def _post(self, request: Request) -> httpx.Response:
        limit_field = self._limit_field
        body: dict[str, Any] = {
            "model": self._model,
            "messages": [_without_reasoning(m) for m in write_messages(request.messages)],
            "temperature": request.temperature,
            "seed": request.seed % 2**31,
            limit_field: request.max_tokens,
        }
        if request.stop:
            body["stop"] = request.stop
        if request.tools:
            body["tools"] = write_tools(request.tools)
        # A client per request ties the sampler to no event loop, and leaves nothing to close.
        async with httpx.AsyncClient(verify=self._tls, timeout=self._timeout) as client:
            response = await client.post(self._url, content=json.dumps(body), headers=self._headers)
        if limit_field == "max_tokens" and _wants_newer_limit_field(response):
            self._limit_field = "max_completion_tokens"
            return await self._post(request)
        return response

    def _read(self, response: httpx.Response) -> Reply:
        if not response.is_success:
            if any(sign in response.text for sign in _TOO_LONG):
                raise PromptTooLong(_explain(response))
            kind = Fault if self._has_answered and response.status_code == 400 else ModelError
            raise kind(f"{self._name} refused the request for {self._model}: {_explain(response)}")
        try:
            choice = (answer := response.json())["choices"][0]
            said = {name: choice["message"].get(name) for name in ("content", "tool_calls")}
            text = read_message(said).content
        except (ValueError, LookupError, TypeError, AttributeError):
            kind = Fault if self._has_answered else ModelError
            raise kind(f"{self._name} sent no chat completion: {_explain(response)}") from None
        self._has_answered = True
        is_cut = choice.get("finish_reason") == "length"
        return Reply(text, "length" if is_cut else "stop", usage=_usage(answer.get("usage")))


class EndpointSeat:
    """A seat's player: a model behind a chat endpoint, prompted as the policy is, unconstrained.

    Args:
        base_url: Such as `http://127.0.0.1:8000/v1`. Its key is read from `$OPENAI_API_KEY`.
        model: The model's name at that endpoint.
        max_tokens: The limit on its replies.
    """

    def __init__(self, base_url: str, model: str, max_tokens: int = 256) -> None:
        check_count("max_tokens", max_tokens)
        self.model, self._max_tokens = model, max_tokens
        self._sampler = OpenAISampler(base_url, model)

    def player_beside(self, policy: Player) -> Player:
        agent = policy.agent if isinstance(policy, ModelPlayer) else Agent()
        if agent.constrain:  # its prompts then need not have said what a reply can be
            agent = replace(agent, system_prompt=None, turn_prompt=None, constrain=False)
        agent = replace(agent, max_tokens=self._max_tokens, max_prompt_tokens=None)
        return ModelPlayer(self._sampler, agent)


def _chat_url(base_url: str) -> httpx.URL:
    url = parse_url(base_url, "an endpoint looks like http://127.0.0.1:8000/v1")
    base = url.path.rstrip("/").removesuffix("/chat/completions")
    return url.copy_with(path=f"{base}/chat/completions")


def _without_reasoning(message: dict[str, Any]) -> dict[str, Any]:
    """Some endpoints refuse to be sent any."""
    return {key: value for key, value in message.items() if key != "reasoning_content"}


def _wants_newer_limit_field(response: httpx.Response) -> bool:
    """OpenAI's reasoning models refuse `max_tokens`, and many other servers know nothing else."""
    text = response.text if response.status_code == 400 else ""
    return "max_completion_tokens" in text and "unsupported" in text.lower()


def _explain(response: httpx.Response) -> str:
    return f"HTTP {response.status_code} {' '.join(response.text[:300].split())}".strip()


def _usage(given: object) -> Usage | None:
    names = ("prompt_tokens", "completion_tokens")
    counts: list[Any] = [given.get(name) if isinstance(given, dict) else None for name in names]
    return Usage(*counts) if all(type(n) is int and 0 <= n < 2**31 for n in counts) else None

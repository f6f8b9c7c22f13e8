"""Requests to one endpoint through the `openai` package, which retries and paces them."""

import asyncio
import json
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import httpx
import httpx2
import openai
from openai.lib import rate_limit_retry_budget

from envhub.agents import Reply
from envhub.errors import describe
from envhub.integrations.openai.answers import Problem, ProblemKind, read_answer
from envhub.io.urls import needs_no_proxy, parse_url, read_secret, redacted, tls, without_secrets

_CONNECT_SECONDS = 10.0
_LONG_WAIT_SECONDS = 30.0
_MAX_WAIT_SECONDS = 900.0
_MAX_CAUSE_CHARS = 400
_log = logging.getLogger(__name__)


def is_openai_address(url: httpx.URL) -> bool:
    """Whether the `OPENAI_` variables are meant for this address."""
    if url.scheme == "https" and url.port is None and f".{url.host}".endswith(".api.openai.com"):
        return True
    with suppress(httpx.InvalidURL, UnicodeError):
        named = httpx.URL(os.environ.get("OPENAI_BASE_URL", "").strip())
        return (url.scheme, url.host, url.port) == (named.scheme, named.host, named.port)
    return False


class EndpointClient:
    """Posts requests to one endpoint. It belongs to no event loop, and leaves nothing to close."""

    def __init__(
        self, base_url: str, key: str | None, key_env: str | None, timeout: float, retries: int
    ) -> None:
        url = parse_url(base_url, "an endpoint looks like http://127.0.0.1:8000/v1")
        base = url.path.rstrip("/").removesuffix("/chat/completions")
        self._url = url.copy_with(path=f"{base}/chat/completions")
        self.name = without_secrets(self._url)
        self._client_class = openai.AsyncOpenAI if is_openai_address(url) else _ThirdPartyClient
        if not key and key_env is None and is_openai_address(url):
            key = os.environ.get("OPENAI_API_KEY")
        self._key = read_secret("api_key", key, key_env)
        self._timeout = timeout
        self._retries = retries

    async def post(self, body: Mapping[str, Any], insist: bool = False) -> Reply | Problem:
        """The reply, or the last try's problem. With `insist`, a 400 is tried again too."""
        http = _HttpClient(self._timeout, insist, trust_env=not needs_no_proxy(self._url))
        endings: list[openai.CallFinishedEvent] = []
        client = self._client_class(
            base_url=self.name,
            api_key="unused",  # or it would read $OPENAI_API_KEY
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            max_retries=self._retries,
            on_retry=self._announce_long_wait,
            on_call_finished=endings.append,
            http_client=http,
        )
        authorization = f"Bearer {self._key}" if self._key else openai.omit
        try:
            async with client:
                with rate_limit_retry_budget(_MAX_WAIT_SECONDS):
                    await client.post(
                        str(self._url),
                        cast_to=httpx2.Response,
                        content=json.dumps(body).encode(),  # its encoder fails on a lone surrogate
                        options={"headers": {"Authorization": authorization}},
                    )
        except openai.APIConnectionError as error:
            return self._printable(self._connection_problem(error.__cause__ or error))
        except openai.APIStatusError:
            pass  # `http.outcome` says more
        if isinstance(outcome := http.outcome, Reply):
            return outcome
        if any(ending.stop_reason == "retry_delay_exceeded" for ending in endings):
            cause = f"it asks to wait over {_MAX_WAIT_SECONDS / 60:g} minutes: {outcome.cause}"
            outcome = outcome._replace(kind=ProblemKind.LOCKED_OUT, cause=cause)
        return self._printable(outcome)

    def _connection_problem(self, error: BaseException) -> Problem:
        if isinstance(error, httpx2.ReadTimeout):
            return Problem(ProblemKind.TRANSIENT, f"the reply took over {self._timeout:g} s")
        never_connected = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
        return Problem(
            ProblemKind.UNREACHABLE if never_connected else ProblemKind.REFUSED, describe(error)
        )

    def _printable(self, problem: Problem) -> Problem:
        """The problem on one short line, without any secret that the server has echoed."""
        cause = " ".join(redacted(problem.cause, self._url, self._key).split())[:_MAX_CAUSE_CHARS]
        if problem.status in (401, 403) and not self._key:
            cause += (
                " (no key was sent: name the variable that holds it with --api-key-env, or for a "
                "user or a judge with api_key_env=NAME; from Python, pass api_key_env or api_key)"
            )
        return problem._replace(cause=cause)

    def _announce_long_wait(self, retry: openai.RetryEvent) -> None:
        if retry.planned_delay >= _LONG_WAIT_SECONDS:
            _log.warning("%s asks to wait %.0f s", self.name, retry.planned_delay)


class _ThirdPartyClient(openai.AsyncOpenAI):
    """Sends none of the headers that the `OPENAI_` variables give, such as the organization."""

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        media_type = "application/json"
        return {"Accept": media_type, "Content-Type": media_type, "User-Agent": self.user_agent}


class _HttpClient(httpx2.AsyncClient):
    """Limits the time for a whole answer, reads it, and tells OpenAI's client whether to retry.

    That client would limit only each read, and would take any 200 for a reply.
    """

    outcome: Reply | Problem

    def __init__(self, seconds: float, insist: bool, trust_env: bool) -> None:
        super().__init__(verify=tls(), follow_redirects=False, trust_env=trust_env)
        self._seconds = seconds
        self._insist = insist

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        options["stream"] = False
        try:
            async with asyncio.timeout(self._seconds):
                response = await super().send(request, **options)
        except TimeoutError as error:
            raise httpx2.ReadTimeout("the answer took too long", request=request) from error
        self.outcome = read_answer(response.status_code, response.text)
        if isinstance(self.outcome, Problem):
            self._advise_retry(response, self.outcome)
        return response

    def _advise_retry(self, response: httpx2.Response, problem: Problem) -> None:
        headers = response.headers
        insists = self._insist and problem.kind is ProblemKind.REFUSED and problem.status == 400
        if not (problem.retryable or insists):
            headers["x-should-retry"] = "false"
            return
        headers.setdefault("x-should-retry", "true")
        # The client retries only after an error, and makes a long wait only after a 429.
        response.status_code = 429 if {"retry-after", "retry-after-ms"} & headers.keys() else 502
        if headers.get("retry-after") == "0":  # which the client takes for no advice
            headers.setdefault("retry-after-ms", "1")

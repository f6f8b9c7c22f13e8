"""Asking any vLLM server how likely its model finds given tokens."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from envhub.errors import ModelError
from envhub.integrations.vllm.access import Token
from envhub.integrations.vllm.remote.client import VLLMClient

_MAX_CANDIDATES = 128  # vLLM's limit on `logprob_token_ids`
_ROUNDING = 1e-3
# A server may report log-probs after the sampling settings, which default to its model's own.
_UNPROCESSED = {"temperature": 1, "top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1}


class VLLMScorer(VLLMClient):
    """A client for the routes of a stock server, which takes its key as a bearer token.

    Args:
        model: The name that the server gives the model. None stands for its only one.
    """

    def __init__(
        self, url: str, model: str | None, timeout: float, retries: int, key: Token | None
    ) -> None:
        super().__init__(url, timeout, retries, key)
        self._model = {"model": model} if model else {}

    async def decode(self, ids: Sequence[int]) -> str:
        """The text of `ids` by the server's tokenizer."""
        response = await self.call("POST", "/detokenize", json=self._model | {"tokens": [*ids]})
        with self._reading("text"):
            return str(response.json()["prompt"])

    async def logprobs(self, ids: Sequence[int]) -> list[float]:
        """The log-prob of each of `ids` but the first, over the whole vocabulary."""
        choice = await self._complete(ids, prompt_logprobs=0)
        with self._reading("prompt_logprobs"):
            pairs = zip(ids[1:], choice["prompt_logprobs"][1:], strict=True)
            logprobs = [_finite(found[str(token)]["logprob"]) for token, found in pairs]
        if max(logprobs) > _ROUNDING:
            raise ModelError(f"{self.name} reports logits: start it without --logprobs-mode")
        return logprobs

    async def next_logprobs(self, ids: Sequence[int], candidates: Sequence[int]) -> list[float]:
        """The log-prob of each of `candidates` as the token after `ids`."""
        logprobs = []
        for start in range(0, len(candidates), _MAX_CANDIDATES):
            part = [*candidates[start : start + _MAX_CANDIDATES]]
            choice = await self._complete(
                ids, logprobs=0, logprob_token_ids=part, return_tokens_as_token_ids=True
            )
            with self._reading("log-probs for logprob_token_ids"):
                [found] = choice["logprobs"]["top_logprobs"]
                logprobs += [_finite(found[f"token_id:{token}"]) for token in part]
        return logprobs

    async def _complete(self, ids: Sequence[int], **settings: Any) -> Any:
        body = self._model | _UNPROCESSED | {"prompt": [*ids], "max_tokens": 1} | settings
        response = await self.call("POST", "/v1/completions", json=body)
        with self._reading("completion"):
            return response.json()["choices"][0]

    @contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError) as error:
            raise ModelError(f"{self.name} sent no {what}: is it a recent vLLM server?") from error

    def _headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._token.secret}"} if self._token else {}

    def _explain_token(self) -> str:
        if self._token:
            return f"{self.name} refused the key in {self._token.source}"
        return f"{self.name} needs a key: name the variable that holds it in api_key_env"


def _finite(value: Any) -> float:
    if not math.isfinite(value):
        raise ValueError(value)
    return float(value)

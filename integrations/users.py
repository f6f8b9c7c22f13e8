"""Models that are part of a task, and not of its player: the user and the judge."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from envhub.agents import Message, Reply, Request, Sampler
from envhub.agents.records.messages import digest
from envhub.agents.sampling.event_loops import SharedSampler
from envhub.agents.sampling.sampler import TEMPERATURE, or_default
from envhub.agents.sampling.seeds import derive_seed
from envhub.errors import ConfigError, Fault
from envhub.validation import NonNegativeFloat, PositiveInt, validated

__all__ = ["ModelUser", "NamedModel"]

_MAX_TOKENS = 512
_loading = threading.Lock()  # `cache` alone would let each episode's thread load the model


@dataclass(frozen=True)
class NamedModel:
    """A sampler that is only a model's name until it is used, so that it can be copied and saved.

    All that name one model in a process share one copy of it.

    Attributes:
        model: A Hugging Face name or a folder, or the model's name at the `endpoint`.
        endpoint: The address of an OpenAI-compatible endpoint, such as `http://127.0.0.1:8000/v1`.
        api_key_env: The name of the variable that holds the endpoint's key.
    """

    model: str
    endpoint: str | None = None
    api_key_env: str | None = None

    def __post_init__(self) -> None:
        if self.endpoint is not None:
            self.load()  # which only checks the address and the key
        elif self.api_key_env:
            raise ConfigError(f"the api_key_env of {self.model} needs an endpoint")

    def load(self) -> Sampler:
        """The sampler behind the name, which is made on the first call."""
        with _loading:
            return _sampler(self.model, self.endpoint, self.api_key_env)

    async def sample(self, request: Request) -> Reply:
        """Answer one request."""
        return await self.load().sample(request)


@dataclass(frozen=True)
@validated
class ModelUser(NamedModel):
    """The user of a conversation, played by a local model or an endpoint. It is never trained.

    Attributes:
        temperature: 0 takes the most likely token, as in tau2-bench. None is the model's default.
        max_tokens: The limit on a message. By default 512 for a local model, and an endpoint's own.
    """

    temperature: NonNegativeFloat | None = 0.0
    max_tokens: PositiveInt | None = None

    async def __call__(self, messages: Sequence[Mapping[str, Any]]) -> str:
        """The user's next message. Raises a `Fault` if it was cut off."""
        prompt = tuple(Message(message["role"], message["content"]) for message in messages)
        request = Request(
            messages=prompt,
            max_tokens=or_default(self.max_tokens, _MAX_TOKENS),
            temperature=or_default(self.temperature, TEMPERATURE),
            seed=derive_seed(digest(prompt)),
        )
        reply = await self.sample(request)
        if reply.finish_reason == "length":
            raise Fault("its message ran into the limit on tokens: raise the user's max_tokens")
        return reply.answer.strip()


@cache
def _sampler(model: str, endpoint: str | None, api_key_env: str | None) -> Sampler:
    if endpoint is not None:
        from envhub.integrations.openai import OpenAISampler

        return SharedSampler(OpenAISampler(endpoint, model, api_key_env=api_key_env))
    from envhub.integrations.transformers import load_sampler

    return SharedSampler(load_sampler(model))

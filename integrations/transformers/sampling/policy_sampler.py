"""What training needs of a sampler."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import torch

from envhub.agents import Reply, Request
from envhub.integrations.transformers.model.policy import Policy
from envhub.integrations.transformers.sampling.decoders import TreeDecoder


class PolicySampler(ABC):
    """A sampler that records tokens and follows a policy's weights. It takes `(policy, dtype)`.

    Attributes:
        dtype: The precision that it computes in.
        context_length: The most tokens in a prompt and its reply.
        is_remote: Whether it can sample in one thread while another trains and updates it.
    """

    dtype: torch.dtype
    context_length: int
    is_remote: ClassVar[bool] = False
    _policy: Policy

    @staticmethod  # noqa: B027
    def check(*args: Any, **settings: Any) -> None:
        """Check the constructor's keyword arguments, so that bad ones fail before a model loads."""

    @abstractmethod
    async def sample(self, request: Request) -> Reply:
        """Sample one reply, with its token ids and log-probs."""

    def count_tokens(self, request: Request) -> int:
        """The number of tokens in the request's prompt."""
        render = self._policy.renderer.render
        options = self._policy.renderer.options(request)
        return len(render(request.messages, request.earlier, request.tools, options))

    @abstractmethod
    def update_weights(self, version: int) -> None:
        """Load the policy's current weights as `version`, and clear the KV cache."""

    def prefix_cache(self) -> TreeDecoder | None:
        """The KV cache of the current weights, if the trainer can read it."""
        return None

    def sleep(self) -> None:  # noqa: B027
        """Free what memory can be freed until the next `update_weights`."""

    def close(self) -> None:  # noqa: B027
        """Shut the engine down. The sampler can't be used afterward."""


def check_sampler(make: Callable[..., PolicySampler]) -> type[PolicySampler]:
    """Check the settings in a config's `partial` of a sampler class, and return the class."""
    factory = make if isinstance(make, partial) else partial(make)
    for part in (factory.func, *factory.args):
        if isinstance(part, type) and issubclass(part, PolicySampler):
            part.check(**factory.keywords)
            return part
    return PolicySampler

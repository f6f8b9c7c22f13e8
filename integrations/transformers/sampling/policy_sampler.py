"""What training needs of a sampler."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import torch

from envhub.agents.sampling.sampler import Reply, Request

if TYPE_CHECKING:
    from envhub.integrations.transformers.model.policy import Policy
    from envhub.integrations.transformers.sampling.decoders import TreeDecoder


class PolicySampler(ABC):
    """Samples from a `Policy`, and records the tokens. It is made from the policy and a precision.

    Attributes:
        dtype: The precision that it computes in.
        context_length: The most tokens in a prompt and its reply.
        is_remote: Whether it can sample in one thread while another trains and updates it.
    """

    dtype: torch.dtype
    context_length: int
    is_remote: ClassVar[bool] = False
    _policy: "Policy"

    @staticmethod  # noqa: B027
    def check(*args: Any, **settings: Any) -> None:
        """Given the constructor's keyword arguments, refuse bad ones before a model loads."""

    @abstractmethod
    async def sample(self, request: Request) -> Reply:
        """As in the `Sampler` protocol."""

    def count_tokens(self, request: Request) -> int:
        """The length of the request's prompt."""
        return len(self._policy.renderer.render(request.messages, request.earlier, request.tools))

    @abstractmethod
    def update_weights(self, version: int) -> None:
        """Take the policy's current weights, and drop all that the old ones computed."""

    def prefix_cache(self) -> "TreeDecoder | None":
        """What it has computed with its present weights, if the trainer can read that."""
        return None

    def sleep(self) -> None:  # noqa: B027
        """Free what memory can be freed until the next `update_weights`."""

    def close(self) -> None:  # noqa: B027
        """Let go of the engine for good."""


def check_sampler(make: Callable[..., PolicySampler]) -> type[PolicySampler]:
    """Check the settings in a `partial` of a class, as a config gives it. Returns the class."""
    parts, settings = (
        ([make.func, *make.args], make.keywords) if isinstance(make, partial) else ([make], {})
    )
    for part in parts:
        if isinstance(part, type) and issubclass(part, PolicySampler):
            part.check(**settings)
            return part
    return PolicySampler

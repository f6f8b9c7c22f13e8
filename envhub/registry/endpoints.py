"""The sampler for chat endpoints, for the packages that lie below its client.

`envhub/__init__.py` registers a factory that imports the client when it is first called.
"""

from collections.abc import Callable
from typing import Any

_factories: list[Callable[..., Any]] = []


def register_sampler(factory: Callable[..., Any]) -> None:
    """Set the factory that `make_sampler` calls."""
    _factories.append(factory)


def make_sampler(base_url: str, model: str, **settings: Any) -> Any:
    """A sampler for the model at this endpoint. It takes the settings of `OpenAISampler`."""
    return _factories[-1](base_url, model, **settings)

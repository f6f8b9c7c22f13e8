"""Environments for language-model agents. Importing this registers them with Gymnasium."""

from typing import Any as _Any

from envhub import _pettingzoo  # noqa: F401
from envhub.actions import ActionSchema
from envhub.checker.env_checks import check_env
from envhub.contract import Info, Split, TextEnv
from envhub.errors import (
    ConfigError,
    ContractError,
    DataError,
    EnvHubError,
    Failure,
    Fault,
    MissingExtraError,
    ModelError,
    PartBug,
    RewardBug,
)
from envhub.registry import endpoints as _endpoints
from envhub.registry.hub import register_hub as _register_hub
from envhub.spaces import TextSpace
from envhub.vector.factory import make_vec

__version__ = "0.1.0"

__all__ = [
    "ActionSchema",
    "ConfigError",
    "ContractError",
    "DataError",
    "EnvHubError",
    "Failure",
    "Fault",
    "Info",
    "MissingExtraError",
    "ModelError",
    "PartBug",
    "RewardBug",
    "Split",
    "TextEnv",
    "TextSpace",
    "check_env",
    "make_vec",
]


def _endpoint_sampler(base_url: str, model: str, **settings: _Any) -> object:
    from envhub.integrations.openai import OpenAISampler  # here, as it is slow to import

    return OpenAISampler(base_url, model, **settings)


_register_hub()
_endpoints.register_sampler(_endpoint_sampler)

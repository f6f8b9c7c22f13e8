"""Environments for language-model agents. Importing this registers them with Gymnasium."""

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
    RewardBug,
)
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
    "RewardBug",
    "Split",
    "TextEnv",
    "TextSpace",
    "check_env",
    "make_vec",
]

_register_hub()

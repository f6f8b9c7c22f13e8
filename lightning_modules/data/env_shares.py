"""The environments of a run: each one's splits, its protocols, and its share of the groups."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from envhub.agents import EvalProtocol
from envhub.contract import Split
from envhub.errors import ConfigError
from envhub.validation import PositiveFloat, check


@dataclass(frozen=True)
class EnvShare:
    """One of a run's several environments.

    Attributes:
        env: A Gymnasium id, or `module:id`.
        env_kwargs: Arguments for `gym.make`.
        share: Its part of each iteration's groups, in proportion to the others'.
        train_split: The split to train on. By default, the data module's.
        val_split: The splits to validate on; an empty list for none. By default, the data module's.
    """

    env: str
    env_kwargs: dict[str, Any] | None = None
    share: float = 1.0
    train_split: str | None = None
    val_split: str | list[str] | None = None


def choose_splits(entry: EnvShare, train: str, val: str | list[str]) -> dict[Split, list[str]]:
    """The environment's own names for what is trained, validated and tested on."""
    val = val if entry.val_split is None else entry.val_split
    names = [val] if isinstance(val, str) else list(dict.fromkeys(val or ()))
    return {"train": [entry.train_split or train], "val": names, "test": ["test"]}


def choose_envs(
    env: str | None, env_kwargs: dict[str, Any] | None, envs: dict[str, EnvShare] | None
) -> dict[str, EnvShare]:
    """The environments by name, whether the config has one or several."""
    if not envs:
        if env is None:
            raise ConfigError("data needs env, or envs for several environments, or tasks")
        return {env: EnvShare(env, env_kwargs)}
    if env or env_kwargs:
        raise ConfigError("envs takes the place of env and env_kwargs: set those two to null")
    for name, entry in envs.items():
        _check_name(name, "envs")
        check(f"envs.{name}.share", entry.share, PositiveFloat)
    return envs


def share_out(groups: int, shares: Mapping[str, float]) -> dict[str, int]:
    """Whole numbers that add up to `groups`, by the largest remainders."""
    exact = {name: groups * share / sum(shares.values()) for name, share in shares.items()}
    counts = {name: int(part) for name, part in exact.items()}
    for name in sorted(exact, key=lambda n: counts[n] - exact[n])[: groups - sum(counts.values())]:
        counts[name] += 1
    if starved := [name for name, count in counts.items() if not count]:
        raise ConfigError(f"envs.{starved[0]}.share comes to none of {groups} groups: raise either")
    return counts


def env_of_protocol(name: str, protocol: EvalProtocol, envs: Mapping[str, EnvShare]) -> str:
    """The name of the environment that a protocol plays."""
    _check_name(name, "protocols")
    if protocol.env is None and len(envs) == 1:
        return next(iter(envs))
    if protocol.env is None or protocol.env not in envs:
        raise ConfigError(f"protocols.{name}.env must be one of {', '.join(envs)}")
    return protocol.env


def _check_name(name: str, section: str) -> None:
    if not re.fullmatch(r"\w[\w-]*", name):
        raise ConfigError(f"the name {name!r} in {section} may have only letters, digits, _ and -")

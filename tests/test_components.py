from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import pytest

from envhub import ConfigError
from envhub.agents import Memory, Window
from envhub.components import from_config, to_config


class Clock(Protocol):
    def now(self) -> float: ...


@dataclass
class Part:
    count: int
    sizes: tuple[int, ...] = ()
    names: list[str] | None = None
    path: Path | None = None
    rule: Callable[..., object] | None = None
    memory: Memory | None = None
    clock: Clock | None = None


def config(**arguments):
    return {"class_path": f"{__name__}.Part", "init_args": arguments}


def test_a_part_comes_back_from_its_config_with_the_types_of_its_arguments():
    part = Part(2, (3, 4), ["a"], Path("notes"), config, Window(1), clock="unchecked")
    assert from_config(to_config(part)) == part


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Part needs count="),
        ({"cuont": 1}, "Part has no setting 'cuont'. Did you mean 'count'"),
        ({"count": True}, "Part count must be a valid integer, not True"),
        ({"count": 1, "memory": "window"}, "Part memory must be an instance of Memory"),
        ({"count": 1, "rule": "nowhere:rule"}, "can't import nowhere:rule"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(ConfigError, match=message):
        from_config(config(**arguments))

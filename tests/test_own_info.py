import json
import random
import time
from collections import deque
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import IntEnum
from pathlib import Path

import numpy as np
import pydantic
import pytest
import torch

from envhub.own_info import MAX_INFO_CHARS, as_plain, first_note, leaves, merged, portable_info

TOO_LARGE = "<left out: too large>"
Level = IntEnum("Level", "LOW HIGH")
cycle = []
cycle.append(cycle)


@dataclass
class Point:
    x: float
    key: str = field(default="secret", repr=False)


class Model(pydantic.BaseModel):
    y: int = 2


class Hostile(dict):
    def items(self):
        raise RuntimeError


def size(info):
    return len(json.dumps(info, allow_nan=False, ensure_ascii=False, separators=(",", ":")))


CASES = {
    "float32": (np.float32(0.5), 0.5),
    "float64": (np.float64(0.5), 0.5),
    "long double": (np.longdouble(0.5), 0.5),
    "int": (np.uint8(3), 3),
    "flag": (np.bool_(True), True),
    "text": (np.str_("a"), "a"),
    "array": (np.array([[1.0, np.nan]]), [[1.0, "NaN"]]),
    "tensor": (torch.ones(2, requires_grad=True), [1.0, 1.0]),
    "infinite": (-np.inf, "-Infinity"),
    "containers": ({1: ({"b", "a"}, deque([None]))}, {"1": [["a", "b"], [None]]}),
    "enum": (Level.HIGH, 2),
    "decimal": (Decimal("1.5"), 1.5),
    "names": ([Path("a/b"), date(2020, 1, 2)], ["a/b", "2020-01-02"]),
    "records": ([Point(1.0), Model()], [{"x": 1.0}, {"y": 2}]),
    "bytes": ([b"\xff", 1], ["<left out: bytes is not JSON>", 1]),
    "complex": (1j, "<left out: complex is not JSON>"),
    "hostile": (Hostile(), "<left out: Hostile is not JSON>"),
    "cycle": (cycle, TOO_LARGE),
    "huge number": (10**5000, TOO_LARGE),
}


@pytest.mark.parametrize("name", CASES)
def test_a_value_becomes_json_or_a_note(name):
    value, kept = CASES[name]
    assert repr(as_plain({"key": value})) == repr({"key": kept})


def test_huge_values_are_given_up_at_once():
    huge = {"frame": np.broadcast_to(0, (10**5, 10**5)), "range": range(10**12), "cost": 1}
    started = time.process_time()
    assert as_plain(huge) == {"frame": TOO_LARGE, "range": TOO_LARGE, "cost": 1}
    assert time.process_time() - started < 1


def test_the_largest_values_give_way_first_also_across_steps():
    both = merged({"a": "a" * 5_000, "cost": 1}, {"b": "b" * 4_000, "cost": 2})
    assert both == {"a": TOO_LARGE, "cost": 2, "b": "b" * 4_000}


def test_too_many_keys_leave_a_note():
    kept = as_plain({f"key {number}": number for number in range(10_000)})
    assert size(kept) <= MAX_INFO_CHARS
    assert (kept["key 0"], first_note(kept)) == (0, "<left out: too many keys>")


def test_private_keys_stay_behind_and_the_contracts_are_untouched():
    info = {"instruction": "x" * 10**5, "_secret": 1, "actions": ("a",), 7: np.int8(1)}
    assert portable_info(info) == {"instruction": "x" * 10**5, "actions": ("a",), "7": 1}
    assert dict(leaves({"a": {"b": {"c": 1}}, "d": [2]})) == {"a.b.c": 1, "d": [2]}


def random_value(rng, depth):
    def text():
        return "".join(rng.choices('a"\n\ud800é', k=2)) * rng.choice([1, 1, 400, 2_000])

    scalars = [None, rng.random(), float("inf"), b"", text()]
    if not depth:
        return rng.choice(scalars)
    items = [random_value(rng, rng.randrange(depth)) for _ in range(rng.randrange(6))]
    return items if depth < 3 and rng.random() < 0.5 else {text(): item for item in items}


def test_any_info_fits_as_strict_json_and_then_stays_as_it_is():
    rng = random.Random(0)
    for info in (random_value(rng, 3) for _ in range(200)):
        kept = as_plain(info)
        assert size(kept) <= MAX_INFO_CHARS
        assert as_plain(kept) == kept == json.loads(json.dumps(kept))
        assert kept.keys() == info.keys() or "..." in kept

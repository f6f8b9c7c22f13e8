"""The bytes on the sockets of real ranks, as `benchmarks/ranks.py` counts them."""

import json
from statistics import fmean

import pytest

from tests.scale.launch import Process

pytestmark = [pytest.mark.scale, pytest.mark.thorough]


def test_ranks_receive_fewer_bytes_before_the_update_as_ranks_are_added(tmp_path):
    output = Process(tmp_path / "log", "benchmarks/ranks.py", "--json", "--ranks", 2, 4).finish()
    results = json.loads(output[output.index("{") :])
    two, four = (results[f"{n}_ranks"]["kilobytes_before_update"].values() for n in (2, 4))
    assert 0 < max(four) < max(two)
    assert fmean(four) < fmean(two)

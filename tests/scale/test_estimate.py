"""Estimates against the measured memory and checkpoints of real runs on two ranks."""

import pytest

from tests.support import peaks

pytestmark = pytest.mark.scale

QUICK = ["zero3", "fsdp"]
OTHERS = [name for name, case in peaks.CASES.items() if case.ranks > 1 and name not in QUICK]


@pytest.mark.parametrize("names", [QUICK, pytest.param(OTHERS, marks=pytest.mark.thorough)])
def test_the_estimate_covers_each_ranks_measured_peak(names, tmp_path):
    for name, comparison in peaks.compare_in_processes(names, tmp_path).items():
        peaks.check(name, comparison)

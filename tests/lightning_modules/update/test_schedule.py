import math

import pytest

from envhub import ConfigError
from envhub.lightning_modules import Schedule


def test_schedules_by_hand():
    linear = Schedule(warmup=2, decay="linear", floor=0.2)
    assert [linear(done, 6) for done in range(8)] == pytest.approx(
        [0.5, 1, 1, 0.8, 0.6, 0.4, 0.2, 0.2]
    )
    assert Schedule(decay="cosine", iterations=4)(1, 99) == pytest.approx((1 + math.sqrt(0.5)) / 2)
    assert Schedule()(50, -1) == 1


def test_a_decay_ends_after_the_warmup():
    with pytest.raises(ConfigError, match=r"schedule\.iterations must be greater than 2"):
        Schedule(warmup=2, iterations=2)

import itertools
import math
import random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envhub.integrations.evaluation.reports.statistics import (
    mean_of,
    paired_difference,
    pass_at,
    pass_hat,
)

SHARES = st.lists(st.floats(0, 1), min_size=1, max_size=40)


@given(SHARES)
def test_an_interval_holds_its_mean_has_a_width_and_mirrors(values):
    mean, low, high = mean_of(values)
    assert 0 <= low <= mean <= high <= 1
    assert low < high
    assert mean_of([1 - value for value in values]) == pytest.approx((1 - mean, 1 - high, 1 - low))


@given(st.integers(0, 50), st.integers(1, 50))
def test_for_single_episodes_it_is_the_interval_of_agresti_and_coull(wins, losses):
    z = 1.959964
    count = wins + losses + z**2
    share = (wins + z**2 / 2) / count
    reach = z * math.sqrt(share * (1 - share) / count)
    expected = max(share - reach, 0), min(share + reach, 1)
    assert mean_of([1] * wins + [0] * losses)[1:] == pytest.approx(expected, abs=1e-6)


@given(st.integers(0, 30), st.integers(0, 30), st.integers(1, 30))
def test_for_single_episodes_a_difference_has_the_interval_of_bonett_and_price(up, down, same):
    after, before = [1] * up + [0] * down + [1] * same, [0] * up + [1] * down + [1] * same
    count = up + down + same + 2
    gain, loss = (up + 1) / count, (down + 1) / count
    reach = 1.959964 * math.sqrt((gain + loss - (gain - loss) ** 2) / count)
    expected = (up - down) / (count - 2), max(gain - loss - reach, -1), min(gain - loss + reach, 1)
    found = paired_difference(dict(enumerate(after)), dict(enumerate(before)))
    assert found == pytest.approx(expected, abs=1e-6)


@given(SHARES, SHARES)
def test_a_difference_is_over_shared_tasks_and_changes_sign_with_the_order(first, second):
    after, before = dict(enumerate(first)), dict(enumerate(second))
    mean, low, high = paired_difference(after, before)
    assert mean == pytest.approx(fmean(a - b for a, b in zip(first, second, strict=False)))
    assert -1 <= low <= mean <= high <= 1
    assert paired_difference(before, after) == pytest.approx((-mean, -high, -low))
    assert paired_difference(after, {"other": 1}) is None


@pytest.mark.parametrize(("tasks", "easy", "hard"), [(30, 0.2, 0.2), (15, 0.3, 3), (60, 4, 2)])
def test_intervals_cover_the_truth_when_a_tasks_episodes_are_alike(tasks, easy, hard):
    """Each task has its own chance, and the later checkpoint wins a fifth of what was lost."""
    rng, truth, trials = random.Random(0), easy / (easy + hard), 400
    covered = differences_covered = 0
    for _ in range(trials):
        chances = [rng.betavariate(easy, hard) for _ in range(tasks)]
        before, after = (
            {
                n: fmean(rng.random() < p + gain * (1 - p) for _ in range(8))
                for n, p in enumerate(chances)
            }
            for gain in (0, 0.2)
        )
        _, low, high = mean_of([*before.values()])
        covered += low <= truth <= high
        _, low, high = paired_difference(after, before)
        differences_covered += low <= 0.2 * (1 - truth) <= high
    assert min(covered, differences_covered) >= 0.93 * trials


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.data())
def test_pass_at_k_and_pass_hat_k_are_shares_of_all_draws(wins, data):
    k = data.draw(st.integers(1, len(wins)))
    expected = fmean(map(any, itertools.combinations(wins, k)))
    assert pass_at(k, sum(wins), len(wins)) == pytest.approx(expected)
    expected = fmean(map(all, itertools.combinations(wins, k)))
    assert pass_hat(k, sum(wins), len(wins)) == pytest.approx(expected)


@given(st.floats(0, 1), st.integers(1, 12), st.integers(0, 12))
def test_pass_at_k_is_unbiased(p, k, more):
    n = k + more
    mean = sum(math.comb(n, c) * p**c * (1 - p) ** (n - c) * pass_at(k, c, n) for c in range(n + 1))
    assert mean == pytest.approx(1 - (1 - p) ** k, abs=1e-9)


@given(st.floats(0, 1), st.integers(1, 12), st.integers(0, 12))
def test_pass_hat_k_is_unbiased(p, k, more):
    n = k + more
    chances = (math.comb(n, c) * p**c * (1 - p) ** (n - c) for c in range(n + 1))
    mean = sum(chance * pass_hat(k, c, n) for c, chance in enumerate(chances))
    assert mean == pytest.approx(p**k, abs=1e-9)

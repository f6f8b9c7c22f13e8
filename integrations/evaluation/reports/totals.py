"""What a training run had used up by the end of each iteration."""

from collections.abc import Sequence

from envhub.integrations.evaluation.reports.curves import Curves

COSTS = {"episodes": ("episodes/played",), "sampled tokens": ("tokens/played",)}
"""What training uses up besides iterations and time, and the metrics that count each."""

SECONDS = ("time/rollout", "time/update")
_LARGEST_AMOUNT = 1e30


def running_totals(curves: Curves, metrics: Sequence[str]) -> dict[float, float]:
    """The sum of some metrics up to each iteration, from 0.

    The totals end before the first iteration that lacks a count, as with `log_every_n_steps` above
    1, since every later total would be too low.
    """
    counts = [dict(curves.get(name, ())) for name in metrics]
    totals = [0.0]
    while all(0 <= own.get(len(totals), -1) < _LARGEST_AMOUNT for own in counts):
        totals.append(totals[-1] + sum(own[len(totals)] for own in counts))
    return {iteration: round(total, 3) for iteration, total in enumerate(totals)}

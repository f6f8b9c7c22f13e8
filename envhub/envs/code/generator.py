"""Functions that pick some items of a list, change each, and sum the result up."""

from collections.abc import Callable, Sequence
from random import Random
from typing import Any, NamedTuple

from envhub.envs.generated_tasks import Fields

_TESTS = 8
_WORDS = "a an ox elm fig oak kiwi pear lemon mango level banana cherry rotator apricot"


class _Operation(NamedTuple):
    """In words, as source, and as a function. Each has a number `k`."""

    words: str
    source: str
    apply: Callable[[Any, int], Any]


_NUMBER_FILTERS = (
    _Operation("are greater than {k}", "x > {k}", lambda x, k: x > k),
    _Operation("are at most {k}", "x <= {k}", lambda x, k: x <= k),
    _Operation("are multiples of {k}", "x % {k} == 0", lambda x, k: x % k == 0),
    _Operation("are not multiples of {k}", "x % {k} != 0", lambda x, k: x % k != 0),
)
_NUMBER_CHANGES = (
    _Operation("add {k} to each", "x + {k}", lambda x, k: x + k),
    _Operation("multiply each by {k}", "x * {k}", lambda x, k: x * k),
    _Operation("square each and subtract {k}", "x * x - {k}", lambda x, k: x * x - k),
    _Operation("take each one's distance from {k}", "abs(x - {k})", lambda x, k: abs(x - k)),
)
_WORD_FILTERS = (
    _Operation("have at least {k} letters", "len(x) >= {k}", lambda x, k: len(x) >= k),
    _Operation("have at most {k} letters", "len(x) <= {k}", lambda x, k: len(x) <= k),
    _Operation("do not have exactly {k} letters", "len(x) != {k}", lambda x, k: len(x) != k),
)
_WORD_CHANGES = (
    _Operation("cut each to its first {k} letters", "x[:{k}]", lambda x, k: x[:k]),
    _Operation("cut each to its last {k} letters", "x[-{k}:]", lambda x, k: x[-k:]),
    _Operation("reverse each and repeat it {k} times", "x[::-1] * {k}", lambda x, k: x[::-1] * k),
    _Operation(
        "pad each with dots on the right to {k} characters",
        'x.ljust({k}, ".")',
        lambda x, k: x.ljust(k, "."),
    ),
)
_ENDINGS = (
    _Operation("the results as a list, in their order", "results", lambda r, _: r),
    _Operation(
        "the distinct results as a sorted list", "sorted(set(results))", lambda r, _: sorted(set(r))
    ),
    _Operation(
        "the greatest result, or None if there is none",
        "max(results, default=None)",
        lambda r, _: max(r, default=None),
    ),
    _Operation(
        "the last {k} results as a list, or all if there are fewer",
        "results[-{k}:]",
        lambda r, k: r[-k:],
    ),
)
_SUM = _Operation("the sum of the results", "sum(results)", lambda r, _: sum(r))
_JOIN = _Operation("the results joined by hyphens", '"-".join(results)', lambda r, _: "-".join(r))


def _task(rng: Random, name: str, items: Sequence[Any], *options: Sequence[_Operation]) -> Fields:
    steps = [(rng.choice(choices), rng.randint(2, 6)) for choices in options]
    (keep, a), (change, b), (end, c) = steps
    words = [step.words.format(k=k) for step, k in steps]
    source = [step.source.format(k=k) for step, k in steps]

    def test(given: list[Any]) -> str:
        expected = end.apply([change.apply(x, b) for x in given if keep.apply(x, a)], c)
        return f"assert solve({given!r}) == {expected!r}"

    inputs = [[], [*items], *(rng.choices(items, k=12) for _ in range(_TESTS - 2))]
    solution = (
        f"def solve({name}):\n"
        f"    results = [{source[1]} for x in {name} if {source[0]}]\n"
        f"    return {source[2]}"
    )
    return {
        "instruction": (
            f"Write a function solve({name}) for a list of {name}. It is to keep those that "
            f"{words[0]}, {words[1]}, and return {words[2]}."
        ),
        "names": ["solve"],
        "tests": [*map(test, inputs)],
        "expert_actions": [f"submit[{solution}]"],
    }


def _numbers(rng: Random) -> Fields:
    return _task(
        rng, "integers", range(-9, 21), _NUMBER_FILTERS, _NUMBER_CHANGES, (*_ENDINGS, _SUM)
    )


def _words(rng: Random) -> Fields:
    return _task(rng, "words", _WORDS.split(), _WORD_FILTERS, _WORD_CHANGES, (*_ENDINGS, _JOIN))


GENERATORS = {"numbers": _numbers, "words": _words}

"""Generated tasks: functions that filter a list, change each item, and combine the results."""

from collections.abc import Sequence
from random import Random
from typing import Any, NamedTuple

from envhub.envs.generated_tasks import Fields

_TESTS = 8
_WORDS = "a an ox elm fig oak kiwi pear lemon mango level banana cherry rotator apricot"


class _Operation(NamedTuple):
    """One step of a function, in words and as source code. Both may have a parameter `{k}`."""

    words: str
    source: str


_NUMBER_FILTERS = (
    _Operation("are greater than {k}", "x > {k}"),
    _Operation("are at most {k}", "x <= {k}"),
    _Operation("are multiples of {k}", "x % {k} == 0"),
    _Operation("are not multiples of {k}", "x % {k} != 0"),
)
_NUMBER_CHANGES = (
    _Operation("add {k} to each", "x + {k}"),
    _Operation("multiply each by {k}", "x * {k}"),
    _Operation("square each and subtract {k}", "x * x - {k}"),
    _Operation("take each one's distance from {k}", "abs(x - {k})"),
)
_WORD_FILTERS = (
    _Operation("have at least {k} letters", "len(x) >= {k}"),
    _Operation("have at most {k} letters", "len(x) <= {k}"),
    _Operation("do not have exactly {k} letters", "len(x) != {k}"),
)
_WORD_CHANGES = (
    _Operation("cut each to its first {k} letters", "x[:{k}]"),
    _Operation("cut each to its last {k} letters", "x[-{k}:]"),
    _Operation("reverse each and repeat it {k} times", "x[::-1] * {k}"),
    _Operation("pad each with dots on the right to {k} characters", 'x.ljust({k}, ".")'),
)
_ENDINGS = (
    _Operation("the results as a list, in their order", "results"),
    _Operation("the distinct results as a sorted list", "sorted(set(results))"),
    _Operation("the greatest result, or None if there is none", "max(results, default=None)"),
    _Operation("the last {k} results as a list, or all if there are fewer", "results[-{k}:]"),
)
_SUM = _Operation("the sum of the results", "sum(results)")
_JOIN = _Operation("the results joined by hyphens", '"-".join(results)')


def _task(rng: Random, name: str, items: Sequence[Any], *options: Sequence[_Operation]) -> Fields:
    steps = [(rng.choice(choices), rng.randint(2, 6)) for choices in options]
    words = [step.words.format(k=k) for step, k in steps]
    source = [step.source.format(k=k) for step, k in steps]
    inputs = [[], [*items], *(rng.choices(items, k=12) for _ in range(_TESTS - 2))]
    solution = (
        f"def solve({name}):\n"
        f"    results = [{source[1]} for x in {name} if {source[0]}]\n"
        f"    return {source[2]}"
    )
    scope: dict[str, Any] = {}
    exec(solution, scope)  # built from the constants above, so it needs no sandbox
    return {
        "instruction": (
            f"Write a function solve({name}) for a list of {name}. It is to keep those that "
            f"{words[0]}, {words[1]}, and return {words[2]}."
        ),
        "names": ["solve"],
        "tests": [f"assert solve({x!r}) == {scope['solve'](x)!r}" for x in inputs],
        "expert_actions": [f"submit[{solution}]"],
    }


def _numbers(rng: Random) -> Fields:
    endings = (*_ENDINGS, _SUM)
    return _task(rng, "integers", range(-9, 21), _NUMBER_FILTERS, _NUMBER_CHANGES, endings)


def _words(rng: Random) -> Fields:
    return _task(rng, "words", _WORDS.split(), _WORD_FILTERS, _WORD_CHANGES, (*_ENDINGS, _JOIN))


GENERATORS = {"numbers": _numbers, "words": _words}

"""Whether two results are equal, by math-verify.

It runs in a process of its own. Its time limit works only in a main thread, and an answer such as
9^{9^{9}} can hold a process for good.
"""

import logging
import os
import re
import threading
from functools import lru_cache, partial
from typing import Any

from envhub.errors import EnvTimeout
from envhub.workers import ProcessWorker

_SECONDS, _MAX_CHARS = 20.0, 20_000
_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
_PROSE = re.compile(r"\$|\\boxed|\\[(\[]|(?:^|\s)[A-Za-z]{3,}")

_lock = threading.Lock()
_workers: dict[int, ProcessWorker[Any]] = {}  # by the process that started each


@lru_cache(maxsize=4096)
def is_right(answer: str, expected: str) -> bool:
    """An answer that can't be compared in time is wrong."""
    answer = answer.strip()[-_MAX_CHARS:].strip("*")
    if not answer.endswith("\\right."):
        answer = answer.removesuffix(".").strip("*")
    if answer == expected or not answer or all(map(_INTEGER.fullmatch, (answer, expected))):
        return answer == expected
    with _lock:
        worker = _workers.pop(os.getpid(), None) or ProcessWorker(_load)
        comparison = partial(_compare, answer, expected)
        try:
            verdict = worker.submit("math-verify", comparison, _SECONDS).result()
        except BaseException as error:
            worker.close(wait=False)
            if isinstance(error, EnvTimeout):
                return False
            raise
        _workers[os.getpid()] = worker
        return verdict


def _load() -> Any:
    import math_verify

    logging.getLogger("math_verify").setLevel(logging.CRITICAL)
    return math_verify


def _compare(answer: str, expected: str, checker: Any) -> bool:
    """It looks for maths in prose, and takes LaTeX only between delimiters."""
    found = checker.parse(answer) if _PROSE.search(answer) else []
    gold = checker.parse(f"\\boxed{{{expected}}}")
    found = found or checker.parse(f"\\boxed{{{answer}}}")
    if gold and found and getattr(gold[0], "is_Number", False) and _is_undone(found[0]):
        return False
    return bool(checker.verify(gold, found))


def _is_undone(result: Any) -> bool:
    """Whether it is a sum still to be done. math-verify would reward the copied question."""
    if getattr(result, "is_Equality", False):  # one side at least must be worked out
        return all(side.is_Symbol or _is_undone(side) for side in result.args)
    if getattr(result, "is_FiniteSet", False):
        return any(map(_is_undone, result.args))
    if not getattr(result, "is_number", False) or result.is_Number:
        return False
    if result.is_Pow and result.base == 10 and result.exp.is_Integer:
        return False
    scales = [a for a in result.args if not a.is_Number and a != -1]
    is_scaled = result.is_Mul and len(scales) == 1 and len(set(result.args) - {-1}) <= 2
    return not (is_scaled and (scales[0].args[:1] == (10,) or str(scales[0]) == "1/100"))

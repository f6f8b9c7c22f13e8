"""The default reward of a task of your own: whether the answer is the expected one."""

import re

from envhub.io.tables import Row
from envhub.tools.answers import plain_text, same_answer
from envhub.tools.attempt import Attempt
from envhub.tools.tasks import ANSWERS

_ABOUT_A_VERSION = re.compile(r"\bversion\b", re.IGNORECASE)
_TENTH_VERSION = re.compile(r"\d+\.0*[1-9]\d*0")


def exact_match(attempt: Attempt) -> bool:
    """Whether the answer is the task's, up to case, spacing, quotes and a number's spelling."""
    expected = Row(attempt.task, "the task").need(*ANSWERS)
    accepted = expected if isinstance(expected, list) else [expected]
    return any(_matches(attempt, str(answer)) for answer in accepted)


def _matches(attempt: Attempt, expected: str) -> bool:
    # The price 3.10 is 3.1, and the version 3.10 is not. Only the question tells them apart.
    if _ABOUT_A_VERSION.search(attempt.instruction):
        texts = {plain_text(str(attempt.answer)), plain_text(expected)}
        if any(map(_TENTH_VERSION.fullmatch, texts)):
            return len(texts) == 1
    return same_answer(str(attempt.answer), expected)

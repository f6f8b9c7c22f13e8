"""The default reward of a task of your own: whether the answer is the expected one."""

import re
from decimal import Decimal, InvalidOperation

from envhub.rows import Row
from envhub.tools.attempt import Attempt
from envhub.tools.tasks import ANSWERS

_THOUSANDS = re.compile(r"-?\d{1,3}(,\d{3})+(\.\d+)?")


def exact_match(attempt: Attempt) -> bool:
    """Whether the answer is the task's, up to letter case, spacing and the spelling of a number."""
    expected = Row(attempt.task, "the task").need(*ANSWERS)
    accepted = expected if isinstance(expected, list) else [expected]
    return _plain(attempt.answer) in map(_plain, accepted)


def _plain(value: object) -> str | Decimal:
    text = " ".join(str(value).casefold().split())
    digits = text.replace(",", "") if _THOUSANDS.fullmatch(text) else text
    try:
        return number if (number := Decimal(digits)).is_finite() else text
    except InvalidOperation:
        return text

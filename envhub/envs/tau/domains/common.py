"""The tools that both domains have."""

import ast
import operator
from collections.abc import Callable
from typing import Any

from envhub.envs.tau.domains.database import Database
from envhub.envs.tau.domains.toolset import Refused, require
from envhub.tools.builtin.arithmetic import OPERATORS

_MAX_CHARS = 1_000
_MAX_BITS = 4_096
_OPERATORS: dict[type, Callable[..., Any]] = OPERATORS | {ast.Pow: operator.pow}


def calculate(db: Database, expression: str) -> str:
    """Work out an arithmetic expression, to two decimal places.

    Args:
        expression: Numbers, + - * /, parentheses and spaces.
    """
    require(set(expression) <= set("0123456789+-*/(). "), "Invalid characters in expression")
    require(len(expression) <= _MAX_CHARS, f"the expression has over {_MAX_CHARS:,} characters")
    try:
        tree = ast.parse(expression.strip(), "<string>", mode="eval")
        return str(round(float(_evaluate(tree.body)), 2))
    except (SyntaxError, ArithmeticError, TypeError, RecursionError, MemoryError) as error:
        raise Refused(str(error)) from None


def transfer_to_human_agents(db: Database, summary: str) -> str:
    """Hand the customer over to a person, if the policy and tools can't solve the problem."""
    return "Transfer successful"


def _evaluate(node: ast.expr) -> Any:
    """The value in Python's own arithmetic. Our `calculator` is exact, so it rounds otherwise."""
    match node:
        case ast.Constant(int() | float() as number):
            return number
        case ast.UnaryOp(sign, operand):
            return _OPERATORS[type(sign)](_evaluate(operand))
        case ast.BinOp(left, sign, right):
            first = _evaluate(left)
            second = _evaluate(right)
            if isinstance(sign, ast.Pow) and isinstance(first, int) and isinstance(second, int):
                require((first.bit_length() - 1) * second <= _MAX_BITS, "a number is too large")
            return _OPERATORS[type(sign)](first, second)
    raise Refused("this is no arithmetic expression")

"""Programming tasks as HumanEval, MBPP and plain tables hold them."""

import ast
import warnings

from envhub.io.tables import Row, texts_of
from envhub.registry.task_ids import as_number
from envhub.tools.tasks import QUESTIONS, TaskFileLayout

_MBPP_SPLITS = {"test": range(11, 511), "val": range(511, 601)}


def _prepare(row: Row) -> Row:
    """A row with `tests`, their `setup` code, and the `names` they take from a solution."""
    if "test_list" in row:
        row = _from_mbpp(row)
    elif {"entry_point", "prompt", "test"} <= set(row):
        row = _from_humaneval(row)
    else:
        reference = _parse(row, row.first("solution") or "")
        row = row.with_fields(
            instruction=row.need(*QUESTIONS),
            tests=texts_of(row.need("tests", "test")),
            setup=row.first("setup"),
            names=texts_of(row.first("entry_point") or _defined(reference)),
        )
    if not row["tests"]:
        raise row.error("there are no tests")
    for code in (*row["tests"], row["setup"] or ""):
        _parse(row, code)
    solution = row.first("solution")
    return row.with_fields(
        instruction=str(row["instruction"]).strip(),
        expert_actions=[f"submit[{str(solution).strip()}]"] if solution else None,
    )


def _from_humaneval(row: Row) -> Row:
    """A HumanEval row. Its prompt starts a file, so a solution may use its imports and helpers."""
    start = str(row.need("prompt"))
    name = row.need("entry_point")
    body = row.first("canonical_solution")
    is_official = str(row.get("task_id")).startswith("HumanEval/")
    return row.with_fields(
        instruction=f"Complete this function. Submit its whole definition.\n\n{start.strip()}",
        setup=start,
        preamble=start,
        names=[name],
        tests=[f"{row.need('test')}\ncheck({name})"],
        solution=body and start + body,
        split=row.first("split") or ("test" if is_official else None),
    )


def _from_mbpp(row: Row) -> Row:
    """An MBPP row. The first test is shown, since nothing else names the function."""
    tests = texts_of(row.need("test_list"))
    code = str(row.first("code") or "")
    reference = _parse(row, code)
    imports = [ast.unparse(s) for s in reference.body if isinstance(s, ast.Import | ast.ImportFrom)]
    start = row.first("test_setup_code") or ""
    number = as_number(str(row.get("task_id")))
    is_official = "source_file" in row or "challenge_test_list" in row
    official = (name for name, numbers in _MBPP_SPLITS.items() if number in numbers)
    return row.with_fields(
        instruction="\n".join([str(row.need("text", "prompt")), "One of its tests:", *tests[:1]]),
        setup="\n".join([*imports, *texts_of(row.first("test_imports") or [])]),
        names=_defined(reference),
        tests=[f"{start}\n{test}" for test in tests],
        solution=code,
        split=row.first("split") or (next(official, "train") if is_official else None),
    )


def _defined(code: ast.Module) -> list[str]:
    return [s.name for s in code.body if isinstance(s, ast.FunctionDef | ast.ClassDef)]


def _parse(row: Row, code: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(str(code))
    except (SyntaxError, ValueError, RecursionError) as error:
        raise row.error(f"its tests or its reference code are not Python ({error})") from None


LAYOUT = TaskFileLayout(_prepare, (*QUESTIONS, "text"))

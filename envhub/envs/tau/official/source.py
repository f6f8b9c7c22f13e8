"""tau2-bench's own files: its tasks, policies and databases."""

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator

from envhub.contract import Split
from envhub.envs.tau.domains import TOOLS, Domain
from envhub.envs.tau.domains.database import Tables
from envhub.envs.tau.domains.toolset import Toolset
from envhub.envs.tau.official.tables import read_tables
from envhub.envs.tau.task import TauTask
from envhub.errors import DataError
from envhub.io.cache import resolve_data_dir
from envhub.io.files import open_text, stamp_of
from envhub.io.jsonstream import read_array, read_object
from envhub.tools.calls import Call
from envhub.validation import parse

GUIDELINES_FILE = "user_simulator/simulation_guidelines.md"

_ROUTINE = (
    "You are a customer service agent. Help the user as the policy below allows. In each turn, "
    "either write to the user or call a tool, but never do both."
)
_OrEmpty = BeforeValidator(lambda value: [] if value is None else value)


class _Instructions(BaseModel):
    domain: str
    reason_for_call: str
    known_info: str | None = None
    unknown_info: str | None = None
    task_instructions: str


class _Scenario(BaseModel):
    persona: str | None = None
    instructions: _Instructions | str


class _Action(BaseModel):
    name: str
    arguments: dict[str, Any]
    requestor: Literal["assistant"] = "assistant"


class _Criteria(BaseModel):
    actions: Annotated[list[_Action], _OrEmpty] = []
    communicate_info: Annotated[list[str], _OrEmpty] = []
    nl_assertions: Annotated[list[str], _OrEmpty] = []
    reward_basis: list[Literal["DB", "COMMUNICATE", "NL_ASSERTION"]] | None = None

    def counts(self, part: str) -> bool:
        return part in (self.reward_basis or ("DB", "COMMUNICATE"))


class _Row(BaseModel):
    id: str
    user_scenario: _Scenario
    initial_state: None = None
    evaluation_criteria: _Criteria


class OfficialSource:
    """The tasks of one domain, from a checkout of tau2-bench or its folder `data` or `data/tau2`.

    Args:
        has_judge: If false, a task's `communicate_info` stands in for its `nl_assertions`.
    """

    def __init__(self, data_dir: str | os.PathLike[str], domain: Domain, has_judge: bool) -> None:
        root = _find_root(resolve_data_dir(data_dir, "tau"), domain)
        folder = root / "domains" / domain
        self._has_judge = has_judge
        self._rows = _read_rows(folder / "tasks.json")
        self._splits = _read_splits(folder / "split_tasks.json", self._rows)
        is_packed = (folder / "db.json.gz").exists() and not (folder / "db.json").exists()
        db_file = folder / ("db.json.gz" if is_packed else "db.json")
        self._tables = _shared_tables(db_file, domain, stamp_of([db_file]))
        self.policy = f"{_ROUTINE}\n\n<policy>\n{_read_text(folder / 'policy.md')}\n</policy>"
        self.guidelines = _read_text(root / GUIDELINES_FILE)
        self.toolset = Toolset(TOOLS[domain])
        criteria = [row.evaluation_criteria for row in self._rows.values()]
        needs_judge = any(own.nl_assertions and own.counts("NL_ASSERTION") for own in criteria)
        self.source = f"tau2-bench {domain}"
        self.source += ", no judge" if needs_judge and not has_judge else ""

    def ids(self, split: Split) -> Sequence[str]:
        return tuple(self._rows) if split == "all" else self._splits.get(split, ())

    def task(self, task_id: str) -> TauTask:
        row = self._rows[task_id]
        criteria = row.evaluation_criteria
        assertions = criteria.nl_assertions if criteria.counts("NL_ASSERTION") else []
        checks_texts = criteria.counts("COMMUNICATE") or (assertions and not self._has_judge)
        return TauTask(
            self._tables,
            row.user_scenario.model_dump(),
            solution=tuple(Call(action.name, action.arguments) for action in criteria.actions),
            must_say=tuple(criteria.communicate_info if checks_texts else ()),
            assertions=tuple(assertions if self._has_judge else ()),
            checks_db=criteria.counts("DB"),
        )


def _find_root(folder: Path, domain: str) -> Path:
    for root in (folder, folder / "tau2", folder / "data" / "tau2"):
        if (root / "domains" / domain).is_dir():
            return root
    raise DataError(
        f"{folder} has no folder domains/{domain}: give a checkout of tau2-bench, or its folder "
        "data or data/tau2, or run `envhub data tau`"
    )


def _read_text(path: Path) -> str:
    with open_text(path) as file:
        text = file.read().replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip():
        raise DataError(f"{path} is empty")
    return text


def _read_rows(path: Path) -> dict[str, _Row]:
    rows: dict[str, _Row] = {}
    for number, data in enumerate(read_array(path), start=1):
        row = parse(_Row, data, f"{path}, entry {number}")
        if rows.setdefault(row.id, row) is not row:
            raise DataError(f"{path} has two tasks with the id {row.id!r}")
    return rows


def _read_splits(path: Path, rows: dict[str, _Row]) -> dict[str, tuple[str, ...]]:
    """The splits `train`, `val` and `test`, as far as the file has them."""
    listed = parse(dict[str, tuple[str, ...]], dict(read_object(path)), str(path))
    splits = {name: listed[name] for name in ("train", "val", "test") if name in listed}
    seen: dict[str, str] = {}
    for name, ids in splits.items():
        for task_id in ids:
            if task_id not in rows:
                raise DataError(f"{path}: {name} has the task {task_id!r}, which tasks.json lacks")
            if task_id in seen:
                raise DataError(f"{path}: task {task_id!r} is in {seen[task_id]} and in {name}")
            seen[task_id] = name
    return splits


@lru_cache(maxsize=4)
def _shared_tables(path: Path, domain: Domain, stamp: str) -> Tables:
    """One copy for all environments in the process, until the file's `stamp` changes."""
    return read_tables(path, domain)

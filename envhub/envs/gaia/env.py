"""The GAIA environment (Mialon et al. 2023), and the layout of its files."""

from functools import partial
from pathlib import Path
from typing import Any, Literal

from envhub.contract import Split
from envhub.envs.gaia.attachments import as_text
from envhub.envs.gaia.generator import GENERATORS
from envhub.envs.gaia.scoring import is_right
from envhub.envs.generated_tasks import GeneratedTasks
from envhub.errors import ConfigError, DataError, EnvHubError
from envhub.extras import require_extra
from envhub.io.tables import Row, read_rows
from envhub.processes.sharing import shared
from envhub.tools import Attempt, Sandbox, calculator, tool
from envhub.tools.builtin.corpus import one_page
from envhub.tools.env import Servers, ToolEnv, as_settings
from envhub.tools.tasks import Location, TableTasks, Tasks
from envhub.validation import validated

_FOLDERS = {"validation": "val", "test": "test"}
_TABLES = ("metadata.jsonl", "metadata.parquet")
_HIDDEN_ANSWER = "?"


class GAIAEnv(ToolEnv):
    """Answer a question, which may come with a file.

    Args:
        split: `train`, `val`, `test` or `all`. GAIA publishes answers only for `val`.
        data_dir: Your copy of GAIA. By default, questions of its form are generated.
        python: Offer sandboxed Python, with the attachment in its folder.
        sandbox: The settings of the sandbox that runs Python.
        mcp_servers: MCP servers whose tools are offered too. Most of GAIA needs the web.
    """

    guide = (
        "Work out the answer with the tools. It is a number, a few words, or a list of these with "
        "commas between. Write numbers in digits, with no units or separators, and words with no "
        "articles or abbreviations."
    )
    forkable = True

    @validated
    def __init__(
        self,
        *,
        split: Split = "train",
        data_dir: Location | None = None,
        python: bool = True,
        sandbox: Sandbox | dict[str, Any] | None = None,
        mcp_servers: Servers = (),
        render_mode: Literal[None] = None,
    ) -> None:
        if sandbox is not None and not python:
            raise ConfigError("sandbox has no effect without python=True")
        tasks: Tasks = GeneratedTasks(GENERATORS)
        if data_dir is not None:
            root = Path(data_dir).expanduser()
            tasks = shared(("GAIA", root), partial(_read_official, root))
        tools = [tool(read_attachment), tool(calculator, timeout=None)]
        if python:
            if isinstance(sandbox, dict | None):
                sandbox = {"packages": True} | (sandbox or {})
            runner = as_settings(Sandbox, sandbox)
            tools.append(tool(partial(_python, runner), name="python", timeout=None))
        super().__init__(split, tasks, tools, _reward, mcp_servers=mcp_servers)

    def _why_no_tasks(self) -> str:
        return (
            f"this copy of GAIA has no {self.split!r} tasks with answers. "
            "It publishes them only for its validation set: use the split 'val'."
        )


def read_attachment(attempt: Attempt, page: int = 1) -> str:
    """Read the attached file as text.

    Args:
        page: Which part of a long one.
    """
    if not attempt.task["attachment"]:
        raise EnvHubError("this task has no attachment")
    return one_page(as_text(attempt.task["file_name"], attempt.task["attachment"]), page)


def _python(sandbox: Sandbox, code: str, attempt: Attempt) -> str:
    """Run a Python program, and get what it prints. The attached file is in its folder.

    Args:
        code: The program.
    """
    task = attempt.task
    files = {task["file_name"]: task["attachment"]} if task["attachment"] else {}
    return sandbox.report(sandbox.run(code, files=files))


def _reward(attempt: Attempt) -> bool:
    return is_right(attempt.answer, attempt.task["answer"])


def _read_official(root: Path) -> TableTasks:
    """The tasks in a copy of GAIA. `root` is the repository, its `2023`, or a split's folder."""
    require_extra("documents", "Reading GAIA's attachments")
    tables = {}
    for name, split in _FOLDERS.items():
        folders = [root / "2023" / name, root / name]
        if root.absolute().name == name:
            folders.append(root)
        found = (folder / table for folder in folders for table in _TABLES)
        if path := next(filter(Path.is_file, found), None):
            rows = (row for row in read_rows(path) if row.get("final answer") != _HIDDEN_ANSWER)
            tables[name] = [_prepare(row, path.parent.absolute(), split) for row in rows]
    if not tables:
        raise DataError(
            f"{root} is no copy of GAIA: it has no 2023/validation/{' or '.join(_TABLES)}"
        )
    return TableTasks(tables, "GAIA 2023")


def _prepare(row: Row, folder: Path, split: str) -> Row:
    question = str(row.need("question")).strip()
    answer = str(row.need("final answer"))
    name = str(row.first("file_name") or "")
    if name and (Path(name).name != name or not (folder / name).is_file()):
        raise row.error(f"its attachment {name!r} is not in {folder}")
    fields = {
        "task_id": row.need("task_id"),
        "instruction": f"{question}\nAttached: {name}" if name else question,
        "answer": answer,
        "file_name": name,
        "attachment": folder / name if name else None,
        "task_type": f"level_{row.need('level')}",
        "expert_actions": [f"answer[{answer}]"],
        "split": split,
    }
    return Row(fields, row.where)

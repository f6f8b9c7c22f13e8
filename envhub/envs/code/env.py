"""The programming environment."""

import json
import re
import secrets
from functools import partial
from pathlib import Path
from typing import Any

from envhub.contract import Split
from envhub.envs.code.generator import GENERATORS
from envhub.envs.code.layouts import LAYOUT
from envhub.envs.generated_tasks import GeneratedTasks
from envhub.errors import Fault, check_choice
from envhub.tools import Attempt, Sandbox, tool
from envhub.tools.env import ToolEnv, as_settings
from envhub.tools.tasks import Files, read_tasks

_EXAMINER = Path(__file__).with_name("examiner.py")
_FENCED = re.compile(r"^[ \t]*```[\w+]*[ \t]*\r?\n(.*?)(?:^[ \t]*```|\Z)", re.DOTALL | re.MULTILINE)


def submit(code: str, attempt: Attempt) -> None:
    """Hand in your solution.

    Args:
        code: The whole Python source.
    """
    blocks = _FENCED.findall(code)
    attempt.answer = next(
        (b for b in reversed(blocks) if "def " in b), blocks[0] if blocks else code
    )


_SUBMIT = tool(submit, timeout=None)


class CodeEnv(ToolEnv):
    """The score is the share of the hidden tests that the submitted code passes.

    Args:
        split: Which tasks to offer.
        data_dir: A file or folder in the layout of HumanEval or MBPP, or with the columns
            `question` and `tests`. By default, tasks are generated.
        sandbox: The settings of the sandbox that runs all code. Its limits cover all tests at once.
    """

    guide = "Write the Python function. You may try code out before you submit it to hidden tests."
    forkable = True

    def __init__(
        self,
        *,
        split: Split = "train",
        data_dir: Files | None = None,
        sandbox: Sandbox | dict[str, Any] | None = None,
        render_mode: None = None,
    ) -> None:
        check_choice("render_mode", render_mode, (None,))
        tasks = GeneratedTasks(GENERATORS) if data_dir is None else read_tasks(data_dir, LAYOUT)
        box = as_settings(Sandbox, sandbox)
        tools = [tool(box.python, timeout=None)]
        super().__init__(split, tasks, tools, partial(hidden_tests, box), final=_SUBMIT)


def hidden_tests(sandbox: Sandbox, attempt: Attempt) -> float:
    task = attempt.task
    orders = {name: task.get(name) for name in ("setup", "names", "tests")}
    orders["solution"] = f"{task.get('preamble') or ''}\n{attempt.answer}"
    # A secret for each verdict, since the solution's own words can reach the output in a traceback.
    marks = orders["marks"] = [secrets.token_hex(4) for _ in task["tests"]]
    # With escapes, a solution that fits in an action could be too long for the sandbox.
    execution = sandbox.run(_EXAMINER.read_text(), json.dumps(orders, ensure_ascii=False))
    lines = execution.output.splitlines()
    if execution.status and not execution.stopped and "examining" not in lines:
        raise Fault(f"the task's tests can't start: {''.join(lines[-1:])}")
    causes = {mark: cause for mark, _, cause in (line.partition(" ") for line in lines)}
    if broken := next(filter(None, map(causes.get, marks)), None):
        raise Fault(f"a test of the task is broken: {broken}. The sandbox's `packages` may help.")
    return sum(mark in causes for mark in marks) / len(marks)

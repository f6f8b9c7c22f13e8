"""The programming environment."""

import json
import re
import secrets
from functools import partial
from pathlib import Path
from typing import Any, Literal

from envhub.contract import Split
from envhub.envs.code.generator import GENERATORS
from envhub.envs.code.task_files import LAYOUT
from envhub.envs.generated_tasks import GeneratedTasks
from envhub.errors import Fault
from envhub.tools import Attempt, Sandbox, tool
from envhub.tools.env import ToolEnv, as_settings
from envhub.tools.tasks import Files, read_tasks
from envhub.validation import validated

_EXAMINER = Path(__file__).with_name("examiner.py")
_FENCED = re.compile(r"^[ \t]*```[\w+]*[ \t]*\r?\n(.*?)(?:^[ \t]*```|\Z)", re.DOTALL | re.MULTILINE)


def submit(code: str, attempt: Attempt) -> None:
    """Hand in your solution.

    Args:
        code: The whole Python source.
    """
    blocks = _FENCED.findall(code) or [code]
    definitions = [block for block in blocks if "def " in block]
    attempt.answer = definitions[-1] if definitions else blocks[0]


_SUBMIT = tool(submit, timeout=None)


class CodeEnv(ToolEnv):
    """Write a Python function. The score is the share of the hidden tests that it passes.

    Args:
        split: `train`, `val`, `test` or `all`.
        data_dir: A file or folder in the layout of HumanEval or MBPP, or with the columns
            `question` and `tests`. By default, tasks are generated.
        sandbox: The settings of the sandbox that runs all code. Its limits cover all tests at once.
    """

    guide = "Write the Python function. You may try code out before you submit it to hidden tests."
    forkable = True

    @validated
    def __init__(
        self,
        *,
        split: Split = "train",
        data_dir: Files | None = None,
        sandbox: Sandbox | dict[str, Any] | None = None,
        render_mode: Literal[None] = None,
    ) -> None:
        tasks = GeneratedTasks(GENERATORS) if data_dir is None else read_tasks(data_dir, LAYOUT)
        runner = as_settings(Sandbox, sandbox)
        tools = [tool(runner.python, timeout=None)]
        super().__init__(split, tasks, tools, partial(hidden_tests, runner), final=_SUBMIT)


def hidden_tests(sandbox: Sandbox, attempt: Attempt) -> float:
    """The share of the task's tests that the submitted code passes."""
    task = attempt.task
    request = {name: task.get(name) for name in ("setup", "names", "tests")}
    request["solution"] = f"{task.get('preamble') or ''}\n{attempt.answer}"
    # A secret for each verdict, since the solution's own words can reach the output in a traceback.
    tokens = [secrets.token_hex(4) for _ in task["tests"]]
    request["tokens"] = tokens
    # With escapes, a solution that fits in an action could be too long for the sandbox.
    execution = sandbox.run(_EXAMINER.read_text("utf-8"), json.dumps(request, ensure_ascii=False))
    lines = execution.output.splitlines()
    if execution.status and not execution.stopped and "examining" not in lines:
        raise Fault(f"the task's tests can't start: {''.join(lines[-1:])}")
    causes = {token: cause for token, _, cause in (line.partition(" ") for line in lines)}
    if broken := next(filter(None, map(causes.get, tokens)), None):
        raise Fault(f"a test of the task is broken: {broken}. The sandbox's `packages` may help.")
    return sum(token in causes for token in tokens) / len(tokens)

"""The program that starts inside a sandbox: it sets the limits, and then runs the code.

Its orders are the first line of the standard input. It can import only the standard library.
"""

import ast
import json
import linecache
import os
import resource
import sys
import types
from typing import Any

_NAME = "program.py"


def _read_orders() -> Any:
    return json.loads(sys.stdin.buffer.readline())


def _restrict(orders: Any) -> None:
    if orders["user"]:
        os.setgroups([])
        os.setgid(orders["user"])
        os.setuid(orders["user"])
    limits = {
        resource.RLIMIT_AS: orders["memory"] if sys.platform == "linux" else None,
        resource.RLIMIT_FSIZE: orders["disk"],
        resource.RLIMIT_NPROC: orders["processes"],
        resource.RLIMIT_NOFILE: 128,
        resource.RLIMIT_CORE: 0,
    }
    for kind, value in limits.items():
        if value is not None:
            ceiling = resource.getrlimit(kind)[1]
            value = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
            resource.setrlimit(kind, (value, value))


def _run(code: str) -> None:
    program = types.ModuleType("__main__")
    sys.modules["_starter"] = sys.modules["__main__"]
    sys.modules["__main__"] = program
    linecache.cache[_NAME] = (len(code), None, code.splitlines(keepends=True), _NAME)
    try:
        statements = ast.parse(code, _NAME).body
        last = [statements.pop()] if statements and isinstance(statements[-1], ast.Expr) else []
        exec(compile(ast.Module(statements, []), _NAME, "exec"), vars(program))
        if last:
            exec(compile(ast.Interactive(last), _NAME, "single"), vars(program))
    except Exception as error:
        import traceback

        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != _NAME:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        sys.exit(1)


if __name__ == "__main__":
    _orders = _read_orders()
    _restrict(_orders)
    print("ready", flush=True)
    _run(_orders["code"])

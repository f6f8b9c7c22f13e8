"""The program that starts inside a sandbox: it sets the limits, and then runs the code.

Its request is the first line of the standard input. It can import only the standard library.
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


def _restrict(request: Any) -> None:
    if request["user"]:
        os.setgroups([])
        os.setgid(request["user"])
        os.setuid(request["user"])
    limits = {
        resource.RLIMIT_AS: request["memory"] if sys.platform == "linux" else None,
        resource.RLIMIT_FSIZE: request["disk"],
        resource.RLIMIT_NPROC: request["processes"],
        resource.RLIMIT_NOFILE: 128,
        resource.RLIMIT_CORE: 0,
    }
    for limit, value in limits.items():
        if value is not None:
            ceiling = resource.getrlimit(limit)[1]
            value = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
            resource.setrlimit(limit, (value, value))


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
    _request = json.loads(sys.stdin.buffer.readline())
    _restrict(_request)
    print("ready", flush=True)
    _run(_request["code"])

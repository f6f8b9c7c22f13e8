"""Runs in the sandbox: the hidden tests here, and the solution in a process of its own.

So a solution can't read the tests, print a verdict, exit early with success, or return an object
that equals everything. Plain data passes between the two by value, and other objects as handles.
"""

import builtins
import collections
import ctypes
import decimal
import fractions
import importlib
import io
import json
import operator
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import IO, Any

_PLAIN = {
    *(type(None), bool, int, float, complex, str, bytes, bytearray),
    *(list, tuple, dict, set, frozenset, range, slice, decimal.Decimal, fractions.Fraction),
    *(collections.Counter, collections.OrderedDict, collections.deque),
}
_BY_NAME = {(kind.__module__, kind.__name__): kind for kind in _PLAIN}
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "call": lambda target, args, kwargs: target(*args, **kwargs),
    "get": getattr,
    "set": setattr,
    **{f.__name__: f for f in (bool, len, iter, next, str, operator.getitem)},
}
_PR_SET_DUMPABLE = 4


class _Channel:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming = incoming
        self._outgoing = outgoing

    def send(self, value: object, as_handle: Callable[[Any], int | None]) -> None:
        buffer = io.BytesIO()
        kind = type("Writer", (pickle.Pickler,), {"persistent_id": staticmethod(as_handle)})
        kind(buffer).dump(value)
        self._outgoing.write(buffer.tell().to_bytes(8) + buffer.getvalue())
        self._outgoing.flush()

    def receive(self, from_handle: Callable[[int], object]) -> Any:
        """The next message. Unpickling it can build plain data, and call nothing else."""
        data = self._incoming.read(int.from_bytes(self._incoming.read(8)))
        hooks = {
            "persistent_load": staticmethod(from_handle),
            "find_class": staticmethod(lambda *name: _BY_NAME[name]),
        }
        return type("Reader", (pickle.Unpickler,), hooks)(io.BytesIO(data)).load()


def serve() -> None:
    """Run the solution, and answer the tests' requests."""
    channel = _Channel(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    for stream in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    objects: dict[int, object] = {}

    def as_handle(value: object) -> int | None:
        if type(value) in _PLAIN or any(value is kind for kind in _PLAIN):
            return None
        objects[id(value)] = value
        return id(value)

    module = sys.modules["solution"] = type(sys)("solution")
    exec(channel.receive(objects.__getitem__), vars(module))
    channel.send({n: v for n, v in vars(module).items() if not n.startswith("__")}, as_handle)
    while True:
        name, arguments = channel.receive(objects.__getitem__)
        try:
            channel.send((None, _simplified(_OPERATIONS[name](*arguments))), as_handle)
        except Exception as error:
            known = next(k for k in type(error).__mro__ if k.__module__ == "builtins")
            channel.send((known.__name__, None), as_handle)


def _simplified(value: Any) -> Any:
    """The plain form of a defaultdict, a named tuple or a NumPy scalar, which equals it."""
    if type(value).__module__ == "numpy" and getattr(value, "ndim", 1) == 0:
        return value.item()
    bases = (kind for kind in (dict, tuple, list, set) if isinstance(value, kind))
    return value if type(value) in _PLAIN else next(bases, lambda same: same)(value)


class _Solution:
    """The solution's process, as the tests reach it."""

    def __init__(self, source: str) -> None:
        this_program = "".join(sys.modules["linecache"].cache["program.py"][2])
        command = [sys.executable, "-B", "-c", this_program, "solution"]
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        assert process.stdin
        assert process.stdout
        self._channel = _Channel(process.stdout, process.stdin)
        self._handles = dict[int, _Handle]()
        self.names = dict(self._exchange(source))
        self.uses = 0

    def ask(self, operation: str, *arguments: object) -> Any:
        self.uses += 1
        error, value = self._exchange((operation, arguments))
        if error is None:
            return value
        kind = getattr(builtins, error)
        raise kind if isinstance(kind, type) and issubclass(kind, Exception) else RuntimeError

    def _exchange(self, message: object) -> Any:
        self._channel.send(message, lambda v: v._number if isinstance(v, _Handle) else None)
        return self._channel.receive(lambda n: self._handles.setdefault(n, _Handle(self, n)))


class _Handle:
    """An object of the solution's. It equals only itself."""

    def __init__(self, solution: _Solution, number: int) -> None:
        vars(self).update(_ask=solution.ask, _number=number)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return self._ask("call", self, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return self._ask("get", self, name)

    def __setattr__(self, name: str, value: object) -> None:
        self._ask("set", self, name, value)


for _name in ("bool", "len", "iter", "next", "str", "getitem"):
    setattr(_Handle, f"__{_name}__", lambda self, *args, _n=_name: self._ask(_n, self, *args))


def examine() -> None:
    """Print the token of each test that passes, and the token and the cause of each broken test."""
    if sys.platform == "linux":  # keeps the solution out of this process's memory and streams
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    request = json.load(sys.stdin.buffer)
    verdicts = sys.stdout
    sys.stdout = io.StringIO()
    sys.path[:] = [folder for folder in sys.path if folder]  # the solution can write in this one
    scope: dict[str, Any] = {"__name__": "tests"}
    exec(request["setup"] or "", scope)
    print("examining", file=verdicts)
    solution = _Solution(request["solution"])
    defined = [n for n in solution.names if n not in scope and not hasattr(builtins, n)]
    scope |= {name: solution.names.get(name) for name in request["names"] or defined}
    sys.modules["solution"] = type(sys)("solution")
    vars(sys.modules["solution"]).update(solution.names)
    for test, token in zip(request["tests"], request["tokens"], strict=True):
        before = solution.uses
        try:
            _run(test, scope)
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and error.name:
                print(token, f"there is no module {error.name}", file=verdicts)
        else:
            if solution.uses > before:
                print(token, file=verdicts)


def _run(test: str, scope: dict[str, Any]) -> None:
    """Run a test's statements, and then the `test` functions and unittest cases that it defines."""
    before = dict(scope)
    if "unittest" in test:
        vars(importlib.import_module("unittest"))["main"] = lambda *args, **kwargs: None
    exec(test, scope)
    for name, value in [*scope.items()]:
        if before.get(name) is value or isinstance(value, _Handle):
            continue
        unittest = sys.modules.get("unittest")
        if unittest and isinstance(value, type) and issubclass(value, unittest.TestCase):
            result = unittest.TestLoader().loadTestsFromTestCase(value).run(unittest.TestResult())
            if not result.wasSuccessful():
                raise AssertionError
        elif name.startswith("Test") and isinstance(value, type):
            for method in (n for n in dir(value) if n.startswith("test")):
                getattr(value(), method)()
        elif name.startswith("test") and callable(value):
            value()


if __name__ == "__main__":
    main = serve if sys.argv[1:] else examine
    main()

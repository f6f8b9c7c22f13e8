"""Running Python code that a model wrote, under bubblewrap."""

import contextlib
import json
import os
import selectors
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Literal, NamedTuple

from envhub.errors import ConfigError, Fault, check_count, check_range
from envhub.workspace import bubblewrap

_INSIDE = Path(__file__).with_name("sandboxed.py")
_READY = b"ready\n"
_START_SECONDS = 30.0
_MAX_CODE_CHARS = 1 << 20

Limit = Literal["time", "output"]
Files = Mapping[str, Path | bytes]


class Execution(NamedTuple):
    """What code printed, on both streams; its exit status; and the limit that stopped it."""

    output: str
    status: int
    stopped: Limit | None = None


@dataclass(frozen=True, kw_only=True)
class Sandbox:
    """No network, a read-only system, no home folder, and a fresh start for each run.

    Args:
        timeout: Seconds after which all its processes are killed.
        memory_mb: The address space of each process.
        processes: How many processes and threads it may have at once.
        disk_mb: The room in its working folder, which is all that it can write.
        output_bytes: It is killed once it has printed more.
        packages: Let it import what is installed beside EnvHub, besides the standard library.
        allow_unsandboxed: Where no sandbox can start, run the code all the same, with your rights,
            files and network.
    """

    timeout: float = 10.0
    memory_mb: int = 1024
    processes: int = 16
    disk_mb: int = 64
    output_bytes: int = 65_536
    packages: bool = False
    allow_unsandboxed: bool = False

    def __post_init__(self) -> None:
        check_range("sandbox.timeout", self.timeout, 1e-3)
        for name, least in {
            "memory_mb": 64,
            "processes": 2,
            "disk_mb": 1,
            "output_bytes": 1024,
        }.items():
            check_count(f"sandbox.{name}", getattr(self, name), least)
        for name in ("packages", "allow_unsandboxed"):
            if not isinstance(getattr(self, name), bool):
                raise ConfigError(f"sandbox.{name} must be true or false")
        if not self.allow_unsandboxed and (problem := _problem(shutil.which("bwrap"))):
            raise ConfigError(
                f"code that a model wrote runs only in a sandbox, and none can start: {problem}. "
                "To run it with your own rights, set the sandbox's allow_unsandboxed to true."
            )

    def python(self, code: str) -> str:
        """Run a Python program, and get what it prints. Nothing is kept between calls.

        Args:
            code: The program.
        """
        return self.report(self.run(code))

    def report(self, execution: Execution) -> str:
        """An execution in words for the agent."""
        output, status, stopped = execution
        note = f"[exit status {status}]" if status else ""
        if stopped:
            limit = f"{self.timeout:g} s" if stopped == "time" else f"{self.output_bytes:,} bytes"
            note = f"[stopped at the {stopped} limit of {limit}]"
        return "\n".join(filter(None, [output.rstrip(), note])) or "[nothing was printed]"

    def run(self, code: str, stdin: str = "", files: Files | None = None) -> Execution:
        """Run a program, with copies of `files` by name in its working folder.

        If its last line is an expression, the value is printed.
        """
        if max(len(code), len(stdin)) > _MAX_CODE_CHARS:
            return Execution(f"The program has over {_MAX_CODE_CHARS:,} characters.", 1)
        bwrap = shutil.which("bwrap")
        is_open = self.allow_unsandboxed and _problem(bwrap)
        return _execute(self, None if is_open else bwrap or "bwrap", code, stdin, files or {})


@cache
def _problem(bwrap: str | None) -> str | None:
    if bwrap is None:
        return "install bubblewrap 0.7 or newer, which needs Linux"
    try:
        _execute(Sandbox(allow_unsandboxed=True), bwrap, "", "", {})
    except Fault as fault:
        return f"{fault}. It needs bubblewrap 0.7 or newer, and the right to make namespaces"
    return None


def _execute(
    limits: Sandbox,
    bwrap: str | None,
    code: str,
    stdin: str,
    files: Files,
) -> Execution:
    if odd := [name for name in files if Path(name).name != name or name in ("", "..")]:
        raise ConfigError(f"a file in a sandbox needs a plain name, not {odd[0]!r}")
    with contextlib.ExitStack() as stack:
        try:
            opened = {name: stack.enter_context(_open(file)) for name, file in files.items()}
            handles = {name: file.fileno() for name, file in opened.items()}
            if bwrap:
                place = bubblewrap.bubblewrap(bwrap, limits.disk_mb, limits.packages, handles)
            else:
                place = bubblewrap.plain(
                    Path(stack.enter_context(tempfile.TemporaryDirectory())), opened
                )
            orders = {"code": code, "memory": limits.memory_mb << 20, "disk": limits.disk_mb << 20}
            orders |= {"processes": bwrap and limits.processes, "user": place.user}
            reading, writing = os.pipe()
            stack.callback(os.close, reading)
            with os.fdopen(writing, "wb", buffering=0):
                process = subprocess.Popen(
                    [*place.python, "-B", "-s", "-u", "-c", _INSIDE.read_text()],
                    stdin=subprocess.PIPE,
                    stdout=writing,
                    stderr=writing,
                    cwd=place.folder,
                    env=place.variables,
                    pass_fds=[*handles.values()],
                    start_new_session=True,
                    bufsize=0,
                )
        except OSError as error:
            raise Fault(f"can't start the sandbox: {error}") from error
        with process:
            assert process.stdin
            message = f"{json.dumps(orders)}\n{stdin}".encode("utf-8", "replace")
            try:
                output, stopped = _converse(process.stdin, reading, message, limits)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(0 if stopped else 1)
            finally:
                if process.returncode is None or not bwrap:
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        os.killpg(process.pid, signal.SIGKILL)
    before, ready, after = output.partition(_READY)
    if not ready:
        cause = " ".join(before.decode(errors="replace").split())[-300:] or "it gave no answer"
        raise Fault(f"the sandbox did not start ({cause})")
    text = after[: limits.output_bytes].decode(errors="replace")
    return Execution(text, process.returncode, stopped)


def _open(file: Path | bytes) -> IO[bytes]:
    if not isinstance(file, bytes):
        return Path(file).open("rb")
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    copy.write(file)
    copy.seek(0)
    return copy


def _converse(
    stdin: IO[bytes], stdout: int, message: bytes, limits: Sandbox
) -> tuple[bytes, Limit | None]:
    """Send the message, and read until the end or a limit. Time counts from the code's start."""
    output = b""
    unsent = memoryview(message)
    started = False
    deadline = time.monotonic() + _START_SECONDS
    os.set_blocking(stdin.fileno(), False)
    with selectors.DefaultSelector() as selector:
        selector.register(stdin, selectors.EVENT_WRITE)
        selector.register(stdout, selectors.EVENT_READ)
        while (left := deadline - time.monotonic()) > 0:
            ready: Sequence[object] = [key.fileobj for key, _ in selector.select(left)]
            if stdin in ready:
                try:
                    unsent = unsent[os.write(stdin.fileno(), unsent) :]
                except BrokenPipeError:
                    unsent = unsent[:0]
                if not unsent:
                    selector.unregister(stdin)
                    stdin.close()
            if stdout in ready:
                if not (chunk := os.read(stdout, 1 << 16)):
                    return output, None
                output += chunk
                if not started and _READY in output:
                    started = True
                    deadline = time.monotonic() + limits.timeout
                if len(output) > limits.output_bytes + len(_READY):
                    return output, "output"
    return output, "time"

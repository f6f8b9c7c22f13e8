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
from typing import IO, Annotated, Literal, NamedTuple

from annotated_types import Ge

from envhub.errors import ConfigError, Fault
from envhub.validation import PositiveFloat, PositiveInt, check, validated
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
@validated
class Sandbox:
    """Runs Python code with no network, a read-only system and no home folder, afresh each time.

    Attributes:
        timeout: Seconds after which all its processes are killed.
        memory_mb: The address space of each process.
        processes: How many processes and threads it may have at once.
        disk_mb: The room in its working folder, which is all that it can write.
        output_bytes: It is killed once it has printed more.
        packages: Let it import what is installed beside EnvHub, besides the standard library.
        allow_unsandboxed: Where no sandbox can start, run the code all the same, with your rights,
            files and network.
    """

    timeout: PositiveFloat = 10.0
    memory_mb: Annotated[int, Ge(64)] = 1024
    processes: Annotated[int, Ge(2)] = 16
    disk_mb: PositiveInt = 64
    output_bytes: Annotated[int, Ge(1024)] = 65_536
    packages: bool = False
    allow_unsandboxed: bool = False

    def __post_init__(self) -> None:
        check("Sandbox: packages", self.packages, bool)
        check("Sandbox: allow_unsandboxed", self.allow_unsandboxed, bool)
        problem = None if self.allow_unsandboxed else _problem(shutil.which("bwrap"))
        if problem:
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
        if self.allow_unsandboxed and _problem(bwrap):
            return _execute(self, None, code, stdin, files or {})
        return _execute(self, bwrap or "bwrap", code, stdin, files or {})


@cache
def _problem(bwrap: str | None) -> str | None:
    """Why no sandbox can start with the program `bwrap`, or None if one can."""
    if bwrap is None:
        return "install bubblewrap 0.7 or newer, which needs Linux"
    try:
        _execute(Sandbox(allow_unsandboxed=True), bwrap, "", "", {})
    except Fault as fault:
        return f"{fault}. It needs bubblewrap 0.7 or newer, and the right to make namespaces"
    return None


def _execute(limits: Sandbox, bwrap: str | None, code: str, stdin: str, files: Files) -> Execution:
    """Run code under the program `bwrap`, or with no isolation if that is None."""
    if bad_names := [name for name in files if Path(name).name != name or name in ("", "..")]:
        raise ConfigError(f"a file in a sandbox needs a plain name, not {bad_names[0]!r}")
    with contextlib.ExitStack() as stack:
        try:
            opened = {name: stack.enter_context(_open(file)) for name, file in files.items()}
            handles = {name: file.fileno() for name, file in opened.items()}
            if bwrap:
                launch = bubblewrap.bubblewrap(bwrap, limits.disk_mb, limits.packages, handles)
            else:
                folder = stack.enter_context(tempfile.TemporaryDirectory())
                launch = bubblewrap.plain(Path(folder), opened)
            request = {"code": code, "memory": limits.memory_mb << 20, "disk": limits.disk_mb << 20}
            request |= {"processes": limits.processes if bwrap else None, "user": launch.user}
            reading, writing = os.pipe()
            stack.callback(os.close, reading)
            with os.fdopen(writing, "wb", buffering=0):
                process = subprocess.Popen(
                    [*launch.python, "-B", "-s", "-u", "-c", _INSIDE.read_text("utf-8")],
                    stdin=subprocess.PIPE,
                    stdout=writing,
                    stderr=writing,
                    cwd=launch.folder,
                    env=launch.variables,
                    pass_fds=[*handles.values()],
                    start_new_session=True,
                    bufsize=0,
                )
        except OSError as error:
            raise Fault(f"can't start the sandbox: {error}") from error
        with process:
            assert process.stdin
            message = f"{json.dumps(request)}\n{stdin}".encode("utf-8", "replace")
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
                chunk = os.read(stdout, 1 << 16)
                if not chunk:
                    return output, None
                output += chunk
                if not started and _READY in output:
                    started = True
                    deadline = time.monotonic() + limits.timeout
                if len(output) > limits.output_bytes + len(_READY):
                    return output, "output"
    return output, "time"

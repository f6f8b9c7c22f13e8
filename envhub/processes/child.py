"""A Python child process that ends with its parent. Jobs and workers both run in one.

Not `multiprocessing`: forking is unsafe beside threads, and spawning runs the user's script again.
"""

import importlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import cloudpickle

from envhub import errors
from envhub.errors import ConfigError, EnvHubError, Failure, Fault, describe

_BOOTSTRAP = Path(__file__).with_name("bootstrap.py")
_PARENT_VARIABLE = "ENVHUB_PARENT_PID"
_POLL_SECONDS = 0.2

before_ending: list[Callable[[], None]] = []
"""What a child runs in `end_self`, before it is killed."""

is_direct_child = False
"""Whether a `ChildProcess` started this process. Not so for a rank that Lightning added."""


class Unsendable(ConfigError):
    """Something can't be pickled in one process, or unpickled in the other."""


class ChildProcess(subprocess.Popen[bytes]):
    """Calls `entry`, a top-level function, in a new interpreter with this one's `sys.path`.

    Any user can list a process's arguments, so its work must reach it through `stdin`.

    Args:
        env: Environment variables, on top of this process's.
        descriptors: Open files that it inherits.
    """

    def __init__(
        self,
        entry: Callable[[], None],
        stdin: int | IO[bytes],
        stdout: int | None = None,
        env: Mapping[str, str] | None = None,
        descriptors: Sequence[int] = (),
    ) -> None:
        self._is_killed = False
        try:
            super().__init__(
                [sys.executable, _BOOTSTRAP, entry.__module__, entry.__name__, *map(str, sys.path)],
                stdin=stdin,
                stdout=stdout,
                env={**os.environ, **(env or {}), _PARENT_VARIABLE: str(os.getpid())},
                pass_fds=descriptors,
                start_new_session=True,  # a terminal's Ctrl-C is for the parent to handle
            )
        except OSError as error:
            raise Fault(f"can't start a worker process: {error.strerror}") from error

    def kill(self) -> None:
        """Kill the process and all that it started."""
        if self._is_killed:  # by now, the id may be another process's
            return
        self._is_killed = True
        if hasattr(os, "killpg"):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        super().kill()


def describe_exit(status: int) -> str:
    """How a process ended, to follow "the process"."""
    if status >= 0:
        return f"exited with status {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"


def pickled(function: Callable[..., object]) -> bytes:
    """A function as bytes for a child. It may be a lambda, or come from a script or notebook."""
    try:
        return bytes(cloudpickle.dumps(function))
    except Exception as error:
        raise Unsendable(f"a worker process can't be sent its work: {describe(error)}") from error


def portable(error: EnvHubError) -> EnvHubError:
    """A copy of an error in its nearest class of ours, since a user's may not survive pickling."""
    ours = (errors.__name__, __name__)
    copy: EnvHubError = next(c for c in type(error).__mro__ if c.__module__ in ours)(str(error))
    if isinstance(error, Failure) and isinstance(copy, Failure):
        copy.traceback = error.traceback
    return copy


def enter(module: str, function: str) -> None:
    """In the child: start watching the parent, and call the entry function."""
    global is_direct_child
    if parent := os.environ.pop(_PARENT_VARIABLE, None):
        is_direct_child = True
        if os.name == "posix":  # elsewhere, an orphan keeps its parent's id
            threading.Thread(target=_end_with_parent, args=[int(parent)], daemon=True).start()
    getattr(importlib.import_module(module), function)()


def end_self() -> None:
    """In the child: run what is in `before_ending`, and then `kill_self`."""
    for hook in before_ending:
        hook()
    kill_self()


def kill_self() -> None:
    """In the child: kill this process, and whatever it started and left running."""
    if hasattr(os, "killpg"):
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)


def _end_with_parent(parent: int) -> None:
    """Polls, because a fork of the parent can hold a pipe open, and `prctl` watches one thread."""
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    end_self()

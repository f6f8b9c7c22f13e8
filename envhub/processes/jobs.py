"""Calling a function in a child process that prints to this one's terminal.

The child's standard input is a file with no name. It holds the pickled function, and the child
appends its answer. The ranks that Lightning starts inherit that input, and run the function too.
"""

import mmap
import os
import pickle
import signal
import sys
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import cloudpickle

from envhub.errors import EnvHubError
from envhub.io.redaction import unresolved
from envhub.io.shared_file import unnamed_file
from envhub.io.terminal import printable
from envhub.processes import child
from envhub.processes.signals import STOP_SIGNALS, passing_signals_to, stopping_like_ctrl_c

_R = TypeVar("_R")


class ChildDied(EnvHubError):
    """A child process ended with no answer. A negative `status` is the signal that killed it."""

    def __init__(self, status: int) -> None:
        super().__init__(f"its process {child.describe_exit(status)}")
        self.status = status


class ChildStopped(KeyboardInterrupt):
    """A stop signal ended a child process. `status` is 128 plus the signal's number."""

    def __init__(self, status: int) -> None:
        super().__init__()
        self.status = status


def run_in_child(function: Callable[[], _R], env: Mapping[str, str] | None = None) -> _R:
    """The result of `function()` in a child process, with the added environment variables `env`.

    A stop signal is passed on, and the child has time to save its work. Then `ChildStopped` is
    raised. The function's `EnvHubError` is raised here; any other error gives `ChildDied`.
    """
    job = ChildJob(function, env)
    with passing_signals_to(job.process.send_signal) as received:
        try:
            result = job.result()
        except (EnvHubError, ChildStopped):
            if not received:
                raise
    if received:
        raise ChildStopped(128 + received[0])
    return result


class ChildJob(Generic[_R]):
    """A function that has been started in a child process, where stop signals act like Ctrl-C."""

    def __init__(self, function: Callable[[], _R], env: Mapping[str, str] | None = None) -> None:
        request = child.pickled(function)
        self._file = unnamed_file()
        self._request_size = self._file.write(request)
        self._file.flush()
        self.process = child.ChildProcess(_run_job, stdin=self._file, env=env)

    def result(self) -> _R:
        """Wait for the process, and return or raise what the function did.

        Unless it succeeds, all that it started is killed. Its other ranks would wait for it, and
        hold their devices.
        """
        try:
            return self._outcome()
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise

    def _outcome(self) -> _R:
        with self._file:
            status = self.process.wait()
            self._file.seek(self._request_size)
            answer = self._file.read()
        if status - 128 in STOP_SIGNALS:
            raise ChildStopped(status)
        if status or not answer:
            raise ChildDied(status)
        outcome: tuple[_R, EnvHubError | None] = pickle.loads(answer)
        result, error = outcome
        if error:
            raise error
        return result


def _run_job() -> None:
    # Mapped, not read: all ranks share one position in the file, which must stay at its end.
    with mmap.mmap(0, 0, access=mmap.ACCESS_READ) as request:
        pickled_function = bytes(request)
    outcome: tuple[object, EnvHubError | None]
    with os.fdopen(os.dup(0), "wb") as answer, stopping_like_ctrl_c() as received:
        try:
            outcome = pickle.loads(pickled_function)(), None
        except KeyboardInterrupt:
            sys.exit(128 + (received[0] if received else signal.SIGINT))
        except EnvHubError as error:
            if not child.is_direct_child:
                sys.exit(f"error: {printable(unresolved(str(error)))}")
            outcome = None, child.portable(error)
        if child.is_direct_child:
            answer.write(cloudpickle.dumps(outcome))

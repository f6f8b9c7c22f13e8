"""What runs inside a worker process. It reads calls on its input, and answers on its output."""

import atexit
import contextlib
import os
import pickle
import queue
import sys
import threading
import time
import traceback
from typing import IO, Any

import cloudpickle

from envhub.errors import EnvHubError, Fault, describe
from envhub.processes import child
from envhub.processes.child import Unsendable

CLOSE_SECONDS = 5.0

_LENGTH_BYTES = 8


def send(pipe: IO[bytes], message: bytes) -> None:
    """Write a message after its length."""
    pipe.write(len(message).to_bytes(_LENGTH_BYTES) + message)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes:
    """The next message from `send`. Raises `EOFError` if the pipe closes first."""
    header = pipe.read(_LENGTH_BYTES)
    size = int.from_bytes(header)
    message = pipe.read(size)
    if len(header) < _LENGTH_BYTES or len(message) < size:
        raise EOFError
    return message


def serve() -> None:
    """Answer calls until the parent ends them. The first makes the object that the others use."""
    requests, answers = _take_standard_streams()
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def let_close() -> None:
        inbox.put(b"")
        time.sleep(CLOSE_SECONDS)

    child.before_ending.append(let_close)
    threading.Thread(target=_listen, args=[requests, inbox], daemon=True).start()
    atexit.register(_kill_at_exit, os.getpid())  # the first to be registered runs last
    made: list[Any] = []
    with contextlib.suppress(BrokenPipeError):
        while request := inbox.get():
            name, function = pickle.loads(request)
            send(answers, _answer(name, function, made))
    for thing in made:
        with contextlib.suppress(Exception):  # it may be the broken one; nobody is listening
            thing.close()


def _answer(name: str, pickled: bytes, made: list[Any]) -> bytes:
    """A pickle of the result, the error, and the seconds that the call took."""
    try:
        try:
            function = pickle.loads(pickled)
        except Exception as error:
            raise Unsendable(f"a worker process can't load its work: {describe(error)}") from error
        if not made:
            made.append(function())
            return pickle.dumps((None, None, 0.0))
        start = time.perf_counter()
        result = function(*made)
        try:
            return bytes(cloudpickle.dumps((result, None, time.perf_counter() - start)))
        except Exception as error:
            raise Fault(f"the result of {name} can't be pickled: {describe(error)}") from error
    except (Exception, SystemExit) as error:
        return pickle.dumps((None, _portable(name, error), 0.0))
    finally:
        sys.stdout.flush()


def _portable(name: str, error: BaseException) -> EnvHubError:
    """The error to raise in the parent, with this process's traceback as a note."""
    if isinstance(error, EnvHubError):
        portable = child.portable(error)
    else:
        portable = Fault(f"the environment's {name} raised {describe(error)}")
    if name == "constructor" and type(portable) is Fault:
        portable.args = (f"{portable}. If it works only in your own process, set isolation",)
    portable.add_note(f"In the worker process:\n{''.join(traceback.format_exception(error))}")
    return portable


def _take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Keep the pipes from the environment, whose own output goes to the error stream."""
    pipes = os.dup(0), os.dup(1)
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(2 if sys.stderr else nowhere, 1)
    if hasattr(os, "register_at_fork"):  # or a child that lives on would hide this process's death
        os.register_at_fork(after_in_child=lambda: [os.dup2(nowhere, pipe) for pipe in pipes])
    return open(pipes[0], "rb", closefd=False), open(pipes[1], "wb", closefd=False)


def _listen(requests: IO[bytes], inbox: queue.SimpleQueue[bytes]) -> None:
    """Queue the requests. After the last, end this process, even in the middle of a call."""
    with contextlib.suppress(EOFError, OSError):
        while request := receive(requests):
            inbox.put(request)
    child.end_self()


def _kill_at_exit(worker: int) -> None:
    if os.getpid() == worker:  # a fork inherits what is registered for exit
        child.kill_self()

"""The signals that end a command. All of them stop it as Ctrl-C does, so that it saves its work."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGALRM", "SIGUSR1", "SIGUSR2")
STOP_SIGNALS = tuple(signal.Signals[name] for name in _NAMES if hasattr(signal, name))


@contextmanager
def stopping_like_ctrl_c() -> Iterator[list[int]]:
    """Turn the first stop signal into Ctrl-C, and yield a list of the signals received.

    Later ones are only listed, so that they can't cut the clean-up short. A signal that is ignored,
    as SIGHUP is under `nohup`, or that already has a handler, is left alone.
    """
    received = list[int]()

    def stop(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if len(received) == 1:
            on_ctrl_c = signal.getsignal(signal.SIGINT)  # asyncio and servers put their own here
            (on_ctrl_c if callable(on_ctrl_c) else signal.default_int_handler)(signal.SIGINT, frame)

    is_main = threading.current_thread() is threading.main_thread()
    taken = [
        number
        for number in STOP_SIGNALS
        if is_main and number != signal.SIGINT and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in taken:
        signal.signal(number, stop)
    try:
        yield received
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)

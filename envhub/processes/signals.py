"""The signals that end a command. All of them stop it as Ctrl-C does, so that it saves its work."""

import signal
import threading
from collections.abc import Callable, Iterator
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

    unhandled = [number for number in STOP_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    with _handling([number for number in unhandled if number != signal.SIGINT], stop):
        yield received


@contextmanager
def passing_signals_to(send: Callable[[int], None]) -> Iterator[list[int]]:
    """Hand each stop signal that is not ignored to `send`, and yield a list of them."""
    received = list[int]()

    def pass_on(number: int, frame: FrameType | None) -> None:
        received.append(number)
        send(number)

    heeded = [n for n in STOP_SIGNALS if signal.getsignal(n) not in (signal.SIG_IGN, None)]
    with _handling(heeded, pass_on):
        yield received


@contextmanager
def _handling(
    numbers: list[signal.Signals], handler: Callable[[int, FrameType | None], None]
) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # which alone can set handlers
        numbers = []
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier_handler in earlier.items():
            signal.signal(number, earlier_handler)

"""Running a call of NCCL's, which may never return, so that its caller can give up on it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

import torch


def start_on(device: torch.device, work: Callable[[], None]) -> Future[None]:
    """Start `work` in a thread whose current device is `device`.

    It is no executor's thread, since the process would wait for that when it exits.
    """
    outcome = Future[None]()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            torch.get_device_module(device).set_device(device)
            work()
        except Exception as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    threading.Thread(target=run, daemon=True).start()
    return outcome

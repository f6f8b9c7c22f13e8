"""Running jobs side by side, each in a process that has one device to itself."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

from envhub.errors import ConfigError, EnvHubError
from envhub.processes.signals import stopping_like_ctrl_c

Job = Callable[[int], None]
"""It is given its device's number, and must be picklable."""


def device_settings(count: int, needs_torch: bool) -> list[dict[str, str]]:
    """For each device, the environment variables that give it a GPU, or its share of the cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = {"OMP_NUM_THREADS": str(max((cores or 1) // count, 1))}
    if not (gpus := _gpus() if needs_torch and count > 1 else []):
        return [threads] * count
    if count > len(gpus):
        raise ConfigError(f"--devices is {count}, but the GPUs in view are {len(gpus)}")
    return [threads | {"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus[:count]]


def run_jobs(
    jobs: Mapping[str, Job], devices: list[dict[str, str]]
) -> Iterator[tuple[str, EnvHubError]]:
    """Yields the name and the error of each job that fails, while the others go on."""
    if len(devices) > 1 and len(jobs) > 1:
        yield from _in_processes(jobs, devices)
        return
    for name, job in jobs.items():
        if error := _attempt(job, 0):
            yield name, error


def _gpus() -> list[str]:
    import torch

    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [*map(str, range(count))]


def _in_processes(
    jobs: Mapping[str, Job], devices: list[dict[str, str]]
) -> Iterator[tuple[str, EnvHubError]]:
    context = multiprocessing.get_context("spawn")
    waiting = [*jobs]
    free = [*range(len(devices))]
    running: dict[Any, tuple[str, int, Any]] = {}
    try:
        while waiting or running:
            while waiting and free:
                name = waiting.pop(0)
                device = free.pop(0)
                (answer, end) = context.Pipe(False)
                arguments = jobs[name], device, devices[device], end
                (process := context.Process(target=_work, args=arguments)).start()
                end.close()
                running[answer] = name, device, process
            answer: Any = wait([*running])[0]  # type: ignore[no-redef]
            name, device, process = running[answer]
            try:
                error = answer.recv()
            except EOFError:
                process.join()
                error = EnvHubError(f"its process ended with the status {process.exitcode}")
            process.join()
            del running[answer]
            free.append(device)
            if error:
                yield name, error
    finally:
        for _, _, process in running.values():
            process.terminate()
            process.join()


def _work(job: Job, device: int, settings: Mapping[str, str], answer: Connection) -> None:
    os.environ.update(settings)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent, which ends this
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(KeyboardInterrupt), stopping_like_ctrl_c():
        answer.send(_attempt(job, device))


def _end_with_parent() -> None:
    """A worker whose parent was killed must not play on beside the command that resumes."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _attempt(job: Job, device: int) -> EnvHubError | None:
    try:
        job(device)
    except EnvHubError as error:
        return error
    return None

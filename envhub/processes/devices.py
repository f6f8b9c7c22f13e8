"""Running jobs side by side, each in a process that has one device to itself."""

import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from functools import partial

from envhub.errors import ConfigError, EnvHubError
from envhub.processes.jobs import ChildDied, ChildJob, ChildStopped

Job = Callable[[int], None]
"""A picklable function that takes the number of its device."""


def device_settings(count: int, needs_torch: bool) -> list[dict[str, str]]:
    """For each device, the environment variables that give it a GPU, or its share of the cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = {"OMP_NUM_THREADS": str(max((cores or 1) // count, 1))}
    gpus = _gpus() if needs_torch and count > 1 else []
    if not gpus:
        return [threads] * count
    if count > len(gpus):
        raise ConfigError(f"--devices is {count}, but the number of visible GPUs is {len(gpus)}")
    return [threads | {"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus[:count]]


def run_jobs(
    jobs: Mapping[str, Job], devices: list[dict[str, str]]
) -> Iterator[tuple[str, EnvHubError]]:
    """Yield the name and the error of each job that fails, while the others go on."""
    if len(devices) > 1 and len(jobs) > 1:
        yield from _in_processes(jobs, devices)
        return
    for name, job in jobs.items():
        try:
            job(0)
        except EnvHubError as error:
            yield name, error


def _gpus() -> list[str]:
    import torch

    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(gpu) for gpu in range(count)]


def _in_processes(
    jobs: Mapping[str, Job], devices: list[dict[str, str]]
) -> Iterator[tuple[str, EnvHubError]]:
    waiting = list(jobs)
    free = list(range(len(devices)))
    running: dict[Future[None], tuple[str, int, ChildJob[None]]] = {}
    with ThreadPoolExecutor(len(devices)) as waiters:
        try:
            while waiting or running:
                while waiting and free:
                    name = waiting.pop(0)
                    device = free.pop(0)
                    job = ChildJob(partial(jobs[name], device), devices[device])
                    running[waiters.submit(job.result)] = name, device, job
                finished = next(as_completed(running))
                name, device, _ = running.pop(finished)
                free.append(device)
                try:
                    finished.result()
                except ChildStopped as stop:  # the signal was for that process alone
                    yield name, ChildDied(stop.status)
                except EnvHubError as error:
                    yield name, error
        finally:
            for _, _, job in running.values():
                job.process.terminate()

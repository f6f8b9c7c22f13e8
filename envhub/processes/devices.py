"""Running jobs side by side, each in a process that has one device to itself."""

import itertools
import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import closing
from functools import partial

from envhub.errors import ConfigError, EnvHubError
from envhub.processes.jobs import ChildDied, ChildJob, ChildStopped

Job = Callable[[int], None]
"""A picklable function that takes the number of its device."""

_CORES_PER_RANK = 4  # with fewer, the many copies of a model would fill the memory


def device_settings(count: int, needs_torch: bool) -> list[dict[str, str]]:
    """For each device, the environment variables that give it a GPU, or its share of the cores."""
    threads = _threads(count)
    gpus = visible_gpus() if needs_torch and count > 1 else []
    if not gpus:
        return [threads] * count
    if count > len(gpus):
        raise ConfigError(f"--devices is {count}, but the number of visible GPUs is {len(gpus)}")
    return [threads | {"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus[:count]]


def shared_devices(
    gpus: Sequence[str], ranks: int, jobs: int | None, most: int
) -> list[dict[str, str]]:
    """The environment variables of each job that runs at once. With no `gpus`, they run on the CPU.

    Args:
        ranks: How many processes a job has. Each needs a GPU, if there are any.
        jobs: How many run at once. By default, as many as can have devices to themselves.
        most: How many jobs there are in all.
    """
    shares = [gpus[start : start + ranks] for start in range(0, len(gpus) - ranks + 1, ranks)]
    count = min(jobs or len(shares) or max(_cores() // (ranks * _CORES_PER_RANK), 1), most)
    threads = {} if "OMP_NUM_THREADS" in os.environ else _threads(count * ranks)
    if not shares:
        return [threads] * count
    turns = itertools.islice(itertools.cycle(shares), count)
    return [threads | {"CUDA_VISIBLE_DEVICES": ",".join(share)} for share in turns]


def run_jobs(
    jobs: Mapping[str, Job], devices: list[dict[str, str]]
) -> Iterator[tuple[str, EnvHubError]]:
    """Yield the name and the error of each job that fails, while the others go on."""
    if len(devices) > 1 and len(jobs) > 1:
        with closing(run_in_processes(jobs, devices)) as endings:
            yield from ((name, error) for name, error in endings if error)
        return
    for name, job in jobs.items():
        try:
            job(0)
        except EnvHubError as error:
            yield name, error


def visible_gpus() -> list[str]:
    """The GPUs that this process may use, as `CUDA_VISIBLE_DEVICES` names them."""
    import torch

    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(gpu) for gpu in range(count)]


def run_in_processes(
    jobs: Mapping[str, Job],
    devices: list[dict[str, str]],
    on_start: Callable[[str], None] = lambda name: None,
) -> Generator[tuple[str, EnvHubError | None], None, None]:
    """Run each job in a process of its own. As each ends, yield its name and its error, if any.

    Closing the generator stops the jobs that are running, and waits while they save their work.
    """
    waiting = list(jobs)
    free = list(range(len(devices)))
    running: dict[Future[None], tuple[str, int, ChildJob[None]]] = {}
    with ThreadPoolExecutor(len(devices)) as waiters:
        try:
            while waiting or running:
                while waiting and free:
                    name = waiting.pop(0)
                    device = free.pop(0)
                    on_start(name)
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
                else:
                    yield name, None
        finally:
            for _, _, job in running.values():
                job.process.terminate()


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def _threads(processes: int) -> dict[str, str]:
    return {"OMP_NUM_THREADS": str(max(_cores() // processes, 1))}

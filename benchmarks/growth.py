"""CPU time and peak memory of commands, at a usual size and at ten times that. It needs Linux.

Memory is the resident memory of the command and its workers together, read ten times a second.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, suppress
from pathlib import Path

from harness import make_parser, report

OWN_ENVIRONMENTS = """
import gymnasium as gym
from envhub.tools import register_task

register_task("Rows-v0", tasks="rows.jsonl")
gym.register("Wrapped-v0", lambda split: gym.Wrapper(gym.make("envhub/FrozenLake-v0", split=split)))
"""
PHONES = "import gymnasium as gym; kept = [gym.make('envhub:envhub/Mobile-v0') for _ in range({})]"
METRICS = """
from pathlib import Path
from envhub.lightning_modules.checkpointing.metrics_csv import MetricsCSV

logger = MetricsCSV(Path("."))
for step in range({}):
    logger.log_metrics(dict.fromkeys((f"train/{{n}}" for n in range(45)), 0.123456), step)
"""


def envhub(words: str) -> Callable[[int], list[str]]:
    return lambda size: ["-m", "envhub", *words.format(size).split()]


def task_file(size: int) -> list[str]:
    rows = ({"question": f"{n} " + "word " * 60, "answer": n} for n in range(size))
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return envhub("eval own:Rows-v0 --player expert")(size)


JOBS: dict[str, tuple[int, Callable[[int], list[str]]]] = {
    "rows_in_a_task_file": (10_000, task_file),
    "lake_episodes": (100, envhub("eval envhub/FrozenLake-v0 --player random --tasks {}")),
    "wrapped_lake_episodes": (100, envhub("eval own:Wrapped-v0 --player random --tasks {}")),
    "stored_episodes": (
        500,
        envhub("rollout envhub/WebShop-v0 --player expert --tasks {} --output e.sqlite"),
    ),
    "phone_episodes": (20, envhub("eval envhub/Mobile-v0 --player expert --tasks {}")),
    "phones": (20, lambda size: ["-c", PHONES.format(size)]),
    "logged_iterations": (1_000, lambda size: ["-c", METRICS.format(size)]),
}


def family(process: int) -> Iterator[int]:
    yield process
    for path in Path(f"/proc/{process}/task").glob("*/children"):
        for child in path.read_text().split():
            yield from family(int(child))


def resident_megabytes(process: int) -> float:
    pages = 0
    with suppress(OSError):  # a process has just ended
        for member in family(process):
            pages += int(Path(f"/proc/{member}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(arguments: list[str]) -> dict[str, float]:
    before = children_cpu_seconds()
    peak = 0.0
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, resident_megabytes(process.pid))
            time.sleep(0.1)
    if process.returncode:
        sys.exit(f"{' '.join(arguments)} ended with {process.returncode}")
    return {"cpu_seconds": children_cpu_seconds() - before, "peak_megabytes": peak}


def main() -> None:
    options = make_parser(__doc__).parse_args()
    results: dict[str, dict[str, object]] = {name: {} for name in JOBS}
    for name, (usual, command) in JOBS.items():
        for size in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                Path("own.py").write_text(OWN_ENVIRONMENTS)
                results[name][str(size)] = measure(command(size))
    report(results, options.json)


if __name__ == "__main__":
    main()

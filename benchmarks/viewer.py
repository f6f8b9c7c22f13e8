"""How long the viewer takes to answer, and a report to be written, with a large store.

The store holds WebShop episodes of a random player and of the expert, in groups of eight. One
iteration's are played, and then stored again for each further iteration under new task ids.
"""

import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import httpx
from harness import make_parser, report

from envhub import agents
from envhub.agents import EnvPool, Episode, EpisodeStore, MultiTurn, RolloutEngine
from envhub.integrations.evaluation.reports.curves import read_curves
from envhub.integrations.evaluation.reports.figures import CheckpointOutcomes, make_report
from envhub.integrations.evaluation.reports.folder import ReportFolder
from envhub.integrations.evaluation.reports.results import Results
from envhub.integrations.viewer.server import Viewer
from envhub.integrations.viewer.viewed_runs import ViewedRuns

ENV = "envhub/WebShop-v0"
GROUPS = 16
METRICS = 40
REPEATS = 5


def play_iteration() -> list[Episode]:
    with EnvPool(ENV, {"max_episode_steps": 6}) as envs:
        play = partial(RolloutEngine().run, tasks=envs.sample_tasks(GROUPS))
        groups = play(MultiTurn(envs, agents.RandomPlayer()), group_size=6)
        groups += play(MultiTurn(envs, agents.ExpertPlayer()), group_size=2)
    return [episode for group in groups for episode in group.episodes]


def write_run(folder: Path, count: int) -> int:
    """Write a run's folder with `count` episodes, and return its number of iterations."""
    played = play_iteration()
    lines = [["step", *(f"train/{n}" for n in range(METRICS))]]
    with EpisodeStore(folder / "episodes.sqlite", create=True) as store:
        for iteration, first in enumerate(range(0, count, len(played)), 1):
            episodes = (
                replace(e, task=replace(e.task, id=f"{e.task.id}-{iteration}"), seed=first + n)
                for n, e in enumerate(played[: count - first])
            )
            store.add(episodes, phase="train", iteration=iteration)
            lines.append([str(iteration), *(str(iteration % (n + 2)) for n in range(METRICS))])
    (folder / "metrics.csv").write_text("".join(",".join(line) + "\n" for line in lines))
    return iteration


def milliseconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def measure_viewer(folder: Path, count: int, iterations: int) -> dict[str, float]:
    middle = (count + 1) // 2
    routes = {
        "poll": "overview",
        "curves": "curves",
        "first_page": "episodes",
        "last_page": f"episodes?page={count}",
        "by_task": "episodes?task=-7",
        "by_outcome": "episodes?outcome=failure",
        "by_iteration": f"episodes?phase=train&iteration={iterations // 2}",
        "episode": f"episode?episode={middle}",
        "tree": f"group?episode={middle}",
    }
    with Viewer(ViewedRuns([folder])) as viewer, httpx.Client(trust_env=False) as client:

        def get(route: str) -> None:
            (folder / "metrics.csv").touch()  # as in a live run, or the curves would be cached
            url = httpx.URL(viewer.url).join(f"api/{route}")
            client.get(url.copy_add_param("token", viewer.token)).raise_for_status()

        threading.Thread(target=viewer.serve_forever).start()
        try:
            return {name: milliseconds(partial(get, route)) for name, route in routes.items()}
        finally:
            viewer.shutdown()


def write_report(folder: Path, iterations: int) -> None:
    setup = {"env": ENV, "split": "train", "tasks": GROUPS * iterations, "group_size": 8}
    played = CheckpointOutcomes("mixed", Results(folder).outcomes(), 0.0, {})
    training = {"run": read_curves(folder / "metrics.csv")}
    content = make_report(setup | {"seed": 0, "settings": {}}, [played], training)
    ReportFolder(folder).write(content, training)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--episodes", type=int, default=100_000, help="default: %(default)s")
    args = parser.parse_args()
    if args.episodes < 1:
        parser.error("--episodes must be at least 1")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        iterations = write_run(folder, args.episodes)
        results = {
            "episodes": args.episodes,
            "store_mb": (folder / "episodes.sqlite").stat().st_size / 1e6,
            "viewer_ms": measure_viewer(folder, args.episodes, iterations),
            "report_ms": milliseconds(partial(write_report, folder, iterations)),
            "report_html_kb": (folder / "report.html").stat().st_size / 1e3,
        }
    report(results, args.json)


if __name__ == "__main__":
    main()

"""PPO, GRPO and GiGPO on a long task with a sparse reward, at equal episodes.

Each is its tiny config on a larger lake. All take one optimizer step on each iteration's episodes.
"""

import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fits import Fit, fit
from harness import make_parser, report

ALGORITHMS = {"PPO": "tiny_ppo", "GRPO": "tiny_grpo", "GiGPO": "tiny_gigpo"}
GROUPS = 8
GROUP_SIZE = 8
VALIDATIONS = 10
SETTINGS = {
    "data.env_kwargs.size": 12,
    "data.env_kwargs.holes": 0.1,
    "data.env_kwargs.max_episode_steps": 30,
    "data.groups": GROUPS,
    "data.group_size": GROUP_SIZE,
    "model.epochs": 1,
    "trainer.precision": "32-true",
    "trainer.enable_checkpointing": False,
}


def train(config: str, seed: int, iterations: int) -> Fit:
    settings = {
        "seed_everything": seed,
        "trainer.max_steps": iterations,
        "trainer.val_check_interval": max(iterations // VALIDATIONS, 1),
    }
    return fit(config, SETTINGS | settings, threads=1)


def summarise(runs: list[Fit]) -> dict[str, float]:
    curves = [list(run.successes.values()) for run in runs]
    return {
        "before": statistics.fmean(curve[0] for curve in curves),
        "after": statistics.fmean(curve[-1] for curve in curves),
        "lowest_after": min(curve[-1] for curve in curves),
        "highest_after": max(curve[-1] for curve in curves),
        "mean_over_the_run": statistics.fmean(map(statistics.fmean, curves)),
        "seconds": statistics.fmean(run.seconds for run in runs),
    }


def draw(results: dict[str, list[Fit]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, runs in results.items():
        points = [[run.successes[iteration] for run in runs] for iteration in runs[0].successes]
        episodes = [iteration * GROUPS * GROUP_SIZE for iteration in runs[0].successes]
        axes.plot(episodes, [statistics.fmean(point) for point in points], label=name)
        axes.fill_between(episodes, list(map(min, points)), list(map(max, points)), alpha=0.15)
    axes.set(xlabel="training episodes", ylabel="success on held-out maps", ylim=(0, 1))
    axes.legend(title=f"mean and range of {len(runs)} seeds", loc="upper left")
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=110, metadata={"Software": None} if path.suffix == ".png" else None)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--iterations", type=int, default=100, help="default: %(default)s")
    parser.add_argument(
        "--plot", type=Path, default="runs/algorithms.png", help="default: %(default)s"
    )
    args = parser.parse_args()
    if min(args.seeds, args.iterations) < 1:
        parser.error("--seeds and --iterations must be at least 1")
    args.plot.parent.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        started = {
            name: [pool.submit(train, config, seed, args.iterations) for seed in range(args.seeds)]
            for name, config in ALGORITHMS.items()
        }
    results = {name: [run.result() for run in runs] for name, runs in started.items()}
    draw(results, args.plot)
    table = {name: summarise(runs) for name, runs in results.items()}
    episodes = args.iterations * GROUPS * GROUP_SIZE
    report({"episodes": episodes, **table, "plot": str(args.plot)}, args.json)


if __name__ == "__main__":
    main()

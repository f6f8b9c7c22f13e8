"""Draw the success of an RL run in training, from the `metrics.csv` in its folder."""

import argparse
import csv
import statistics
from pathlib import Path

from matplotlib.figure import Figure

WINDOW = 10  # iterations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the run's folder, such as runs/alfworld_cpu/rl")
    parser.add_argument("plot", type=Path, help="the picture to write")
    parser.add_argument("--title", default="")
    args = parser.parse_args()
    with (args.run / "metrics.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["train/success"]]
    steps = [int(row["step"]) for row in rows]
    successes = [float(row["train/success"]) for row in rows]
    means = [
        statistics.fmean(successes[end - WINDOW : end]) for end in range(WINDOW, len(rows) + 1)
    ]

    figure = Figure(figsize=(5.2, 2.8), layout="constrained")
    axes = figure.subplots()
    axes.plot(steps, successes, ".", color="C0", alpha=0.3, label="one iteration")
    axes.plot(steps[WINDOW - 1 :], means, color="C0", label=f"mean of the last {WINDOW}")
    axes.set(title=args.title, xlabel="iteration", ylabel="success in training", ylim=(0, 1.02))
    axes.legend(loc="lower right", ncols=2)
    axes.grid(alpha=0.3)
    figure.savefig(args.plot, dpi=100, metadata={"Software": None})


if __name__ == "__main__":
    main()

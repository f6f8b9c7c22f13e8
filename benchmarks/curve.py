"""Draw the success of RL in training, with a panel for each folder of `envhub pipeline`."""

import argparse
import statistics
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from envhub.integrations.evaluation.reports.curves import read_curves

WINDOW = 10  # iterations


def draw(axes: Axes, pipeline: Path) -> None:
    """Its stages whose names start with `rl`, one after the other."""
    done = 0
    for path in sorted(pipeline.glob("rl*/metrics.csv"), key=lambda path: path.parent.name):
        successes = [success for _, success in read_curves(path)["train/success"]]
        steps = range(done + 1, done + len(successes) + 1)
        ends = range(WINDOW, len(successes) + 1)
        means = [statistics.fmean(successes[end - WINDOW : end]) for end in ends]
        [line] = axes.plot(steps[WINDOW - 1 :], means, label=path.parent.name)
        axes.plot(steps, successes, ".", color=line.get_color(), alpha=0.25)
        done += len(successes)
    axes.set(title=pipeline.name, xlabel="iteration", ylim=(0, 1.02))
    axes.legend(loc="lower right", ncols=2)
    axes.grid(alpha=0.3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plot", type=Path, help="the picture to write")
    parser.add_argument("pipelines", type=Path, nargs="+", help="such as runs/alfworld_cpu")
    args = parser.parse_args()

    figure = Figure(figsize=(4.2 * len(args.pipelines), 2.8), layout="constrained")
    [panels] = figure.subplots(ncols=len(args.pipelines), sharey=True, squeeze=False)
    for axes, pipeline in zip(panels, args.pipelines, strict=True):
        draw(axes, pipeline)
    panels[0].set_ylabel(f"success in training\n(line: mean of the last {WINDOW})")
    figure.savefig(args.plot, dpi=100, metadata={"Software": None})


if __name__ == "__main__":
    main()

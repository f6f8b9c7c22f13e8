"""The held-out success of shipped configs before and after training, over several seeds."""

import os
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor

from fits import Fit, fit
from harness import make_parser, report

CONFIGS = [
    *("webshop", "strands_math", "strands_tau", "mobile_text", "negotiation"),
    *("tiny_selfplay", "tiny_grpo", "tiny_gigpo", "tiny_ppo"),
]


def summarise(runs: list[Fit]) -> dict[str, dict[str, float]]:
    figures = {
        "before": [run.successes[0] for run in runs],
        "after": [run.successes[max(run.successes)] for run in runs],
        "seconds": [run.seconds for run in runs],
    }
    return {
        name: {"median": statistics.median(own), "lowest": min(own), "highest": max(own)}
        for name, own in figures.items()
    }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("configs", nargs="*", default=CONFIGS, help="default: %(default)s")
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=[101, 102, 103], help="default: %(default)s"
    )
    parser.add_argument("--precision", default="32-true", help="default: %(default)s")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, which share the cores")
    args = parser.parse_args()
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")

    def train(config: str, seed: int) -> Fit:
        settings = {"seed_everything": seed, "trainer.precision": args.precision}
        run = fit(config, settings, threads=max((os.cpu_count() or 1) // args.jobs, 1))
        print(f"{config}, seed {seed}: {run.successes} in {run.seconds:.0f} s", file=sys.stderr)
        return run

    with ThreadPoolExecutor(args.jobs) as pool:
        started = {
            config: [pool.submit(train, config, seed) for seed in args.seeds]
            for config in args.configs
        }
    table = {name: summarise([run.result() for run in runs]) for name, runs in started.items()}
    report(table, args.json)


if __name__ == "__main__":
    main()

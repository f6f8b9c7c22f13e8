"""Train several settings over several seeds, and write a report that compares them.

Any other flag is one of fit's, such as --trainer.max_steps 5, and applies to every run.
"""

import argparse

from envhub.errors import ConfigError
from envhub.sweep import run_sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        action="append",
        metavar="FILE",
        help="The config that all runs start from. It may be repeated.",
    )
    parser.add_argument(
        "--output", required=True, metavar="FOLDER", help="Where the runs and the report go."
    )
    parser.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="KEY=VALUE,VALUE",
        help="A key and its values, such as model.estimator=GRPO,GiGPO. Several make a grid.",
    )
    parser.add_argument(
        "--setting",
        action="append",
        default=[],
        nargs="+",
        metavar=("NAME", "KEY=VALUE|FILE"),
        help="A named setting: the config with these keys or YAML files. It may be repeated.",
    )
    parser.add_argument(
        "--seeds", type=int, metavar="N", help="Runs of each setting. By default, 3."
    )
    parser.add_argument(
        "--first-seed",
        type=int,
        metavar="N",
        help="The seeds count up from this one. By default, 0.",
    )
    parser.add_argument(
        "--jobs",
        type=int,
        metavar="N",
        help="Runs at once. By default, as many as have GPUs, or four cores each, to themselves.",
    )
    parser.add_argument(
        "--target",
        type=float,
        metavar="P",
        help="Report how many episodes each run needed to reach this held-out success.",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="Check all settings, and print what would run."
    )
    parser.add_argument(
        "--report-only", action="store_true", help="Train nothing, and write the report again."
    )
    parser.set_defaults(overrides=[])


def run(options: argparse.Namespace) -> None:
    settings = {name: changes for name, *changes in options.setting}
    if len(settings) < len(options.setting):
        raise ConfigError("each --setting needs a name of its own")
    result = run_sweep(
        options.config,
        options.overrides,
        output=options.output,
        vary=options.vary,
        settings=settings,
        seeds=options.seeds,
        first_seed=options.first_seed,
        jobs=options.jobs,
        target=options.target,
        dry_run=options.dry_run,
        report_only=options.report_only,
    )
    if not options.dry_run:
        result.raise_for_failures()

"""Run collection, datasets, SFT, DPO, RL and evaluation from one YAML file, and resume them."""

import argparse

from envhub.processes.jobs import ChildStopped


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", required=True, metavar="FILE")
    parser.add_argument(
        "--stages",
        nargs="+",
        metavar="NAME",
        help="Run only these stages. The stages that they depend on must be finished.",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="Override a key, such as stages.rl.trainer.max_steps=10. It may be repeated.",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="Check all settings, and print what would run."
    )


def run(options: argparse.Namespace) -> None:
    from envhub.pipeline import run_pipeline  # here, so that --help needs no extra

    try:
        run_pipeline(options.config, options.set, stages=options.stages, dry_run=options.dry_run)
    except ChildStopped as stop:
        raise SystemExit(stop.status) from None

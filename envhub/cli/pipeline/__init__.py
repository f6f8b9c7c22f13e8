"""Run collection, data sets, SFT, DPO, RL and evaluation from one YAML file, and resume them."""

import argparse
from pathlib import Path

from envhub.extras import require_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, required=True, metavar="FILE")
    parser.add_argument(
        "--stages",
        nargs="+",
        metavar="NAME",
        help="only these; those that they depend on must be finished",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a key, such as stages.rl.trainer.max_steps=10; may be repeated",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="check all settings, and say what would run"
    )


def run(options: argparse.Namespace) -> None:
    require_extra("train", "A pipeline")
    from envhub.cli.pipeline.config import read_config
    from envhub.cli.pipeline.runner import run_pipeline

    run_pipeline(read_config(options.config, options.set), options.stages, options.dry_run)

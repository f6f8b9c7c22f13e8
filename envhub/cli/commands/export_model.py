"""Write a run's checkpoint, sharded or not, as a Hugging Face folder. It needs no GPU."""

import argparse
from pathlib import Path

from envhub.extras import require_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="The run's folder.")
    parser.add_argument("--output", required=True, help="A new or empty folder.")
    parser.add_argument("--checkpoint", help="By default, the run's last checkpoint.")


def run(options: argparse.Namespace) -> None:
    require_extra("train", "Exporting a model")
    from envhub.integrations.transformers.hardware import prepare_process
    from envhub.lightning_modules import export_model

    prepare_process()
    iteration = export_model(options.folder, options.output, options.checkpoint or None)
    print(f"The model of iteration {iteration} is in {Path(options.output).expanduser()}")

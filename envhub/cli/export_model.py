"""Write a run's checkpoint, sharded or not, as a Hugging Face folder. It needs no GPU."""

import argparse
from pathlib import Path

from envhub.extras import require_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="the run's folder")
    parser.add_argument("--output", required=True, help="a new or empty folder")
    parser.add_argument("--checkpoint", help="default: the run's last")


def run(options: argparse.Namespace) -> None:
    require_extra("train", "Exporting a model")
    from envhub.lightning_modules.cli.export import export_model

    folder = Path(options.folder).expanduser()
    output = Path(options.output).expanduser()
    checkpoint = options.checkpoint and Path(options.checkpoint).expanduser()
    print(f"The model of iteration {export_model(folder, output, checkpoint)} is in {output}")

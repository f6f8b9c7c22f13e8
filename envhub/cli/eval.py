"""Score a model, an endpoint, the expert or a random player, or compare checkpoints."""

import argparse

from envhub.cli import episodes
from envhub.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    players = episodes.add_arguments(parser, split="test", needs_output=False)
    players.add_argument(
        "--checkpoints",
        nargs="+",
        metavar="[NAME=]PATH",
        help="models to compare: Hugging Face names or folders, .ckpt files, or folders to search",
    )
    group = parser.add_argument_group("report")
    group.add_argument(
        "--report", metavar="FOLDER", help="keep the episodes there, resume, and write a report"
    )
    group.add_argument(
        "--devices",
        type=int,
        default=1,
        metavar="N",
        help="checkpoints that play at once, each on a GPU or a share of the cores (default: 1)",
    )


def run(options: argparse.Namespace) -> None:
    if options.report:
        from envhub.cli.comparison import compare

        compare(options)
    elif options.checkpoints or options.devices != 1:
        flag = "--checkpoints" if options.checkpoints else "--devices"
        raise ConfigError(f"{flag} needs --report FOLDER, where the results are kept")
    else:
        episodes.play(options, phase="eval")

"""Play episodes of training tasks and add them to an episode store."""

import argparse

from envhub.agents.rejection import Sieve
from envhub.cli import episodes
from envhub.errors import check_count, check_range


def add_arguments(parser: argparse.ArgumentParser) -> None:
    episodes.add_arguments(parser, split="train", needs_output=True)
    group = parser.add_argument_group("rejection sampling")
    group.add_argument("--min-score", type=float, metavar="S", help="store no lower score")
    group.add_argument(
        "--keep", type=int, metavar="N", help="store only a task's N best, of --group-size"
    )


def run(options: argparse.Namespace) -> None:
    if options.min_score is not None:
        check_range("--min-score", options.min_score, 0, 1)
    if options.keep is not None:
        check_count("--keep", options.keep)
    episodes.play(options, "rollout", Sieve(options.group_size, options.min_score, options.keep))

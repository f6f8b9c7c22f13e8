"""Play episodes of training tasks and add them to an episode store."""

import argparse

from envhub.agents.scoring.rejection import RejectionFilter
from envhub.cli import episodes
from envhub.errors import ConfigError, check_count, check_range


def add_arguments(parser: argparse.ArgumentParser) -> None:
    episodes.add_arguments(parser, split="train", needs_output=True)
    parser.add_argument(
        "--resume",
        action="store_true",
        help="go on with the same command: play only the episodes that --output lacks",
    )
    parser.add_argument(
        "--max-faults",
        type=float,
        default=0.1,
        metavar="SHARE",
        help="with --resume, more faults than this leave the job unfinished (default: %(default)s)",
    )
    group = parser.add_argument_group("rejection sampling")
    group.add_argument("--min-score", type=float, metavar="S", help="store no lower score")
    group.add_argument(
        "--keep", type=int, metavar="N", help="store only a task's N best, of --group-size"
    )
    group = parser.add_argument_group("the expert's labels")
    group.add_argument(
        "--expert-labels",
        action="store_true",
        help="record the expert's reply in each state, for SFT to learn (DAgger)",
    )
    group.add_argument(
        "--expert-share",
        type=float,
        metavar="P",
        help="with --expert-labels, the chance that the expert's move is played (default: 0)",
    )
    group.add_argument(
        "--noise",
        type=float,
        metavar="P",
        help="with --player expert, the chance of a random move; the expert's stays the label",
    )


def run(options: argparse.Namespace) -> None:
    check_range("--max-faults", options.max_faults, 0, 1)
    if options.min_score is not None:
        check_range("--min-score", options.min_score, 0, 1)
    if options.keep is not None:
        check_count("--keep", options.keep)
    if options.expert_share is not None:
        check_range("--expert-share", options.expert_share, 0, 1)
        if not options.expert_labels:
            raise ConfigError("--expert-share needs --expert-labels")
    if options.noise is not None:
        check_range("--noise", options.noise, 0, 1)
        if options.player != "expert":
            raise ConfigError("--noise needs --player expert")
        if options.expert_share is not None:
            raise ConfigError("--noise sets how often the expert moves: drop --expert-share")
    if (options.expert_labels or options.noise) and options.workflow:
        raise ConfigError("the expert labels plain episodes only: leave out --workflow")
    episodes.play(
        options, "rollout", RejectionFilter(options.group_size, options.min_score, options.keep)
    )

"""Score a model, an endpoint, the expert or a random player, or compare several of them."""

import argparse

from envhub.cli.flags import add_flags, naming_flags, read_flags
from envhub.comparison import CompareSettings, Comparison, compare
from envhub.integrations.evaluation import EvalSettings, RolloutResult, evaluate
from envhub.integrations.settings.player_setup import allow_process_tuning


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, CompareSettings)
    parser.add_argument("--json", action="store_true", help="Print the summary or report as JSON.")


@naming_flags()
def run(options: argparse.Namespace) -> None:
    allow_process_tuning()
    result: Comparison | RolloutResult
    has_several = options.checkpoints or options.players is not None
    if options.report or has_several or options.devices not in (None, "1"):
        result = compare(read_flags(options, CompareSettings))
    else:
        result = evaluate(read_flags(options, EvalSettings))
    result.show(options.json)
    result.raise_for_faults()

"""Play episodes of training tasks and add them to an episode store."""

import argparse

from envhub.cli.flags import add_flags, naming_flags, read_flags
from envhub.integrations.evaluation import CollectSettings, collect
from envhub.integrations.settings.player_setup import allow_process_tuning


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, CollectSettings)
    parser.add_argument("--json", action="store_true", help="Print the summary as JSON.")


@naming_flags()
def run(options: argparse.Namespace) -> None:
    allow_process_tuning()
    collect(read_flags(options, CollectSettings)).show(options.json)

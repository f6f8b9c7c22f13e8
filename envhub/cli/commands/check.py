"""Test an environment against the hub's contract, and say how to fix what fails."""

import argparse

from envhub.checker.env_checks import check_env
from envhub.cli.flags import add_flags, naming_flags, read_flags
from envhub.integrations.settings.groups import EnvArguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("env", metavar="ENV", help="An id from `envhub list`, or module:id.")
    add_flags(parser, EnvArguments)


@naming_flags()
def run(options: argparse.Namespace) -> None:
    check_env(options.env, **read_flags(options, EnvArguments).env_arguments())
    print(f"{options.env} keeps the contract.")

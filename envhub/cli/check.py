"""Test an environment against the hub's contract, and say how to mend what fails."""

import argparse

from envhub.checker.env_checks import check_env
from envhub.cli.options import add_env_arguments, env_kwargs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env_arguments(parser, split=None)


def run(options: argparse.Namespace) -> None:
    check_env(options.env, **env_kwargs(options))
    print(f"{options.env} keeps the contract.")

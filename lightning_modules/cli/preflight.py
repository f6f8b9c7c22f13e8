"""TEMPORARY, until its last importers are changed."""

from collections.abc import Sequence

from envhub.lightning_modules.cli import main as command


def main(args: Sequence[str]) -> None:
    command.main(["preflight", *args])

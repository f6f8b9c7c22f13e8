"""Play one episode in the terminal. Type an action or its number, ? for a hint, Ctrl-D to stop."""

import argparse

from envhub.cli.flags import add_flags, naming_flags, read_flags
from envhub.integrations.manual_play import ManualPlaySettings, play


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, ManualPlaySettings)


@naming_flags()
def run(options: argparse.Namespace) -> None:
    play(read_flags(options, ManualPlaySettings))

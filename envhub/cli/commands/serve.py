"""Serve environments over OpenEnv's protocol, a model that records episodes, and rollouts.

The routes are on the page /docs. Beyond loopback, clients must send the token in ENVHUB_TOKEN.
With --phone it serves the simulated phone over MobileWorld's API instead.
"""

import argparse
from dataclasses import fields

from envhub.cli.flags import add_flags, naming_flags, read_flags
from envhub.integrations.server.limits import Limits
from envhub.integrations.server.serving import ServeSettings, serve
from envhub.integrations.settings.player_setup import allow_process_tuning


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, ServeSettings, without=["limits"])
    group = parser.add_argument_group("Limits")
    for limit in fields(Limits):
        group.add_argument(
            f"--{limit.name.replace('_', '-')}",
            type=type(limit.default),
            default=limit.default,
            metavar="N",
            help="By default, %(default)s.",
        )


@naming_flags()
def run(options: argparse.Namespace) -> None:
    allow_process_tuning()
    limits = Limits(**{limit.name: getattr(options, limit.name) for limit in fields(Limits)})
    serve(read_flags(options, ServeSettings, limits=limits))

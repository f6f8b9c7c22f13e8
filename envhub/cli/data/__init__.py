"""Download an environment's official data, check it and prepare it."""

import argparse

from envhub.cli.data import alfworld, webshop


def add_arguments(parser: argparse.ArgumentParser) -> None:
    datasets = parser.add_subparsers(metavar="NAME", required=True)
    for name, module in (("webshop", webshop), ("alfworld", alfworld)):
        summary = module.__doc__
        command = datasets.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.add_argument("--data-dir", help="where the files go (default: the cache)")
        source = command.add_mutually_exclusive_group()
        source.add_argument("--mirror", metavar="URL", help="a base URL that serves the files")
        source.add_argument(
            "--no-download", action="store_true", help="use the files that are there, as they are"
        )
        module.add_arguments(command)
        command.set_defaults(prepare=module.run)


def run(options: argparse.Namespace) -> None:
    options.prepare(options, options.data_dir or "official")

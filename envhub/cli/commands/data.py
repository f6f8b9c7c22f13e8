"""Download an environment's official data, check it and prepare it."""

import argparse

from envhub.envs.alfworld.files.fetch import DEFAULT_RELEASE, RELEASES
from envhub.integrations.official_data import prepare_alfworld, prepare_tau, prepare_webshop

_SUMMARIES = {
    "webshop": "The WebShop catalog and goals.",
    "alfworld": "The ALFWorld games.",
    "tau": "The retail and airline data of tau2-bench.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = parser.add_subparsers(dest="name", metavar="NAME", required=True)
    webshop, alfworld, tau = (
        names.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for name, summary in _SUMMARIES.items()
    )
    for command in (webshop, alfworld, tau):
        command.add_argument("--data-dir", help="Where the files go. By default, the cache.")
        source = command.add_mutually_exclusive_group()
        source.add_argument("--mirror", metavar="URL", help="A base URL that serves the files.")
        source.add_argument(
            "--no-download", action="store_true", help="Use the files that are there, as they are."
        )
    webshop.add_argument(
        "--full", action="store_true", help="1.18 million products (5.7 GB), not 1,000 (10 MB)."
    )
    webshop.add_argument(
        "--nouns",
        action="store_true",
        help="Tag titles with spaCy, for the original's exact reward. It needs the 'spacy' extra.",
    )
    alfworld.add_argument(
        "--release",
        choices=RELEASES,
        help=f"2.1.1 has the old wording, and the others the new. By default, {DEFAULT_RELEASE}.",
    )
    alfworld.add_argument(
        "--verify", action="store_true", help="Have the expert play every game, and list failures."
    )


def run(options: argparse.Namespace) -> None:
    data_dir = options.data_dir or "official"
    source = {"download": not options.no_download, "mirror": options.mirror}
    if options.name == "webshop":
        prepare_webshop(data_dir, **source, full=options.full, nouns=options.nouns)
    elif options.name == "tau":
        prepare_tau(data_dir, **source)
    else:
        prepare_alfworld(data_dir, **source, release=options.release, verify=options.verify)

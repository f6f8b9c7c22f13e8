"""Download an environment's official data, check it and prepare it."""

import argparse

from envhub.envs.alfworld.files.fetch import DEFAULT_RELEASE, RELEASES
from envhub.envs.alfworld.files.official import METADATA_FILE
from envhub.errors import DataError
from envhub.integrations.official_data import prepare_alfworld, prepare_webshop
from envhub.io.terminal import printable

_SUMMARIES = {"webshop": "The WebShop catalog and goals.", "alfworld": "The ALFWorld games."}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = parser.add_subparsers(dest="name", metavar="NAME", required=True)
    webshop, alfworld = (
        names.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for name, summary in _SUMMARIES.items()
    )
    for command in (webshop, alfworld):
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
    prepare = _webshop if options.name == "webshop" else _alfworld
    prepare(options, options.data_dir or "official")


def _webshop(options: argparse.Namespace, data_dir: str) -> None:
    data = prepare_webshop(
        data_dir,
        download=not options.no_download,
        mirror=options.mirror,
        full=options.full,
        nouns=options.nouns,
    )
    print(f"Ready in {data.folder}: {data.description}")
    size = ", catalogue='full'" if options.full else ""
    print(f"Use it with gym.make('envhub/WebShop-v0', data_dir={data_dir!r}{size})")
    if not data.has_nouns:
        print("A plain rule changes about 1 score in 20. Add --nouns for the original's tagger.")


def _alfworld(options: argparse.Namespace, data_dir: str) -> None:
    data = prepare_alfworld(
        data_dir,
        download=not options.no_download,
        mirror=options.mirror,
        release=options.release,
        verify=options.verify,
    )
    counts = ", ".join(f"{count:,} {split}" for split, count in data.games.items())
    print(printable(f"Games in {data.folder}: {counts}"))
    if data.ignored:
        print(
            f"{data.ignored:,} more don't count: they are not marked solvable, not of the six "
            f"types, not in a split folder, or without {METADATA_FILE}."
        )
    if data.failures:
        print(printable("\n".join(data.failures)))
        raise DataError(f"{len(data.failures):,} of {data.games.total():,} games fail")
    if options.verify:
        print(f"The expert wins all {data.games.total():,} games.")
    print(f"Use them with gym.make('envhub/ALFWorld-v0', data_dir={data_dir!r})")

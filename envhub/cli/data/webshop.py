"""The WebShop catalogue and goals."""

import argparse

from envhub.envs.webshop.content import fetch
from envhub.envs.webshop.content.catalogue import open_catalogue
from envhub.envs.webshop.content.official import OfficialFiles, Size
from envhub.envs.webshop.text.nouns import Tagger
from envhub.io.cache import download_dir, resolve_data_dir


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--full", action="store_true", help="1.18 million products (5.7 GB), not 1,000 (10 MB)"
    )
    parser.add_argument(
        "--nouns",
        action="store_true",
        help="tag titles with spaCy, for the original's exact reward (needs the 'spacy' extra)",
    )


def run(options: argparse.Namespace, data_dir: str) -> None:
    size: Size | None = "full" if options.full else None
    tagger = Tagger() if options.nouns else None  # first: it may be missing, and downloads are long
    if not options.no_download:
        target = download_dir(data_dir, "webshop")
        fetch.fetch(target, size or "small", [options.mirror] if options.mirror else fetch.MIRRORS)
    folder = resolve_data_dir(data_dir, "webshop")
    if tagger:
        fetch.tag_titles(folder, tagger)
    files = OfficialFiles.find(folder, size)
    print(f"Ready in {folder}: {files.describe(len(open_catalogue(files)))}")
    arguments = f"data_dir={data_dir!r}" + (", catalogue='full'" if size else "")
    print(f"Use it with gym.make('envhub/WebShop-v0', {arguments})")
    if files.nouns is None:
        print("A plain rule changes about 1 score in 20. Add --nouns for the original's tagger.")

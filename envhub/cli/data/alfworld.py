"""The ALFWorld games."""

import argparse
from collections import Counter

from envhub.envs.alfworld import ALFWorldEnv, verify
from envhub.envs.alfworld.files import fetch
from envhub.envs.alfworld.files.game_file import GAME_FILE
from envhub.envs.alfworld.files.official import METADATA_FILE, find_root
from envhub.errors import ConfigError, DataError
from envhub.io.cache import download_dir, resolve_data_dir
from envhub.io.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--release",
        choices=fetch.RELEASES,
        help=f"2.1.1 has the old wording, the others the new (default: {fetch.DEFAULT_RELEASE})",
    )
    parser.add_argument(
        "--verify", action="store_true", help="have the expert play every game, and list failures"
    )


def run(options: argparse.Namespace, data_dir: str) -> None:
    if not options.no_download:
        target = download_dir(data_dir, "alfworld")
        fetch.fetch(target, options.release, options.mirror or fetch.RELEASES_URL)
    elif options.release:
        raise ConfigError("--release chooses what to download: leave it out with --no-download")
    folder = resolve_data_dir(data_dir, "alfworld")
    env = ALFWorldEnv(data_dir=folder, split="all")
    if not env.tasks:
        raise DataError(f"{folder} has no solvable game of the six types")
    counts = Counter(task.partition("/")[0] for task in env.tasks)
    print(printable(f"Games in {folder}: {', '.join(f'{n:,} {s}' for s, n in counts.items())}"))
    if others := sum(1 for _ in find_root(folder).glob(f"*/*/*/{GAME_FILE}")) - len(env.tasks):
        print(
            f"{others:,} more don't count: they are not marked solvable, not of the six types, "
            f"not in a split folder, or without {METADATA_FILE}."
        )
    if options.verify:
        if failures := [*verify.failures(env)]:
            print(printable("\n".join(failures)))
            raise DataError(f"{len(failures):,} of {len(env.tasks):,} games fail")
        print(f"The expert wins all {len(env.tasks):,} games.")
    print(f"Use them with gym.make('envhub/ALFWorld-v0', data_dir={data_dir!r})")

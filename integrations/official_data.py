"""Downloading and preparing the environments' official data, as `envhub data` does."""

from collections import Counter
from pathlib import Path

from envhub.envs.alfworld import ALFWorldEnv
from envhub.envs.alfworld.files import fetch as alfworld_fetch
from envhub.envs.alfworld.files.game_file import GAME_FILE
from envhub.envs.alfworld.files.official import METADATA_FILE, find_root
from envhub.envs.alfworld.verify import failures
from envhub.envs.tau.domains import TOOLS
from envhub.envs.tau.official import fetch as tau_fetch
from envhub.envs.tau.official.source import OfficialSource
from envhub.envs.webshop.content import fetch as webshop_fetch
from envhub.envs.webshop.content.catalogue import open_catalogue
from envhub.envs.webshop.content.official import OfficialFiles, Size
from envhub.envs.webshop.text.nouns import NounTagger
from envhub.errors import ConfigError, DataError
from envhub.io.cache import download_dir, resolve_data_dir
from envhub.io.terminal import printable


def prepare_webshop(
    data_dir: str = "official",
    *,
    download: bool = True,
    mirror: str | None = None,
    full: bool = False,
    nouns: bool = False,
) -> Path:
    """Download, verify and index the WebShop data, print how to use it, and return its folder.

    Args:
        data_dir: Where the files go. `official` stands for the cache.
        download: If false, use the files that are there.
        mirror: A base URL that serves the files.
        full: Take all 1.18 million products, not 1,000.
        nouns: Tag the titles with spaCy, for the original's exact reward.
    """
    size: Size | None = "full" if full else None
    tagger = NounTagger() if nouns else None  # first: it may be missing, and downloads are long
    if download:
        mirrors = [mirror] if mirror else webshop_fetch.MIRRORS
        webshop_fetch.fetch(download_dir(data_dir, "webshop"), size or "small", mirrors)
    folder = resolve_data_dir(data_dir, "webshop")
    if tagger:
        webshop_fetch.tag_titles(folder, tagger)
    files = OfficialFiles.find(folder, size)
    print(f"Ready in {folder}: {files.describe(len(open_catalogue(files)))}")
    size_argument = ", catalogue='full'" if full else ""
    print(f"Use it with gym.make('envhub/WebShop-v0', data_dir={data_dir!r}{size_argument})")
    if files.nouns is None:
        print("A plain rule changes about 1 score in 20. Add --nouns for the original's tagger.")
    return folder


def prepare_alfworld(
    data_dir: str = "official",
    *,
    download: bool = True,
    mirror: str | None = None,
    release: str | None = None,
    verify: bool = False,
) -> Path:
    """Download the ALFWorld games, print their counts and how to use them, and return their folder.

    Args:
        data_dir: Where the files go. `official` stands for the cache.
        download: If false, use the files that are there.
        mirror: A base URL that serves the files.
        release: The release to download.
        verify: Have the expert play every game, and raise a `DataError` if any fails.
    """
    if download:
        url = mirror or alfworld_fetch.RELEASES_URL
        alfworld_fetch.fetch(download_dir(data_dir, "alfworld"), release, url)
    elif release:
        raise ConfigError("--release chooses what to download: leave it out with --no-download")
    folder = resolve_data_dir(data_dir, "alfworld")
    env = ALFWorldEnv(data_dir=folder, split="all")
    if not env.tasks:
        raise DataError(f"{folder} has no solvable game of the six types")
    games = Counter(task.partition("/")[0] for task in env.tasks)
    counts = ", ".join(f"{count:,} {split}" for split, count in games.items())
    print(printable(f"Games in {folder}: {counts}"))
    files = list(find_root(folder).glob(f"*/*/*/{GAME_FILE}"))
    if ignored := len(files) - len(env.tasks):
        print(
            f"{ignored:,} more don't count: they are not marked solvable, not of the six "
            f"types, not in a split folder, or without {METADATA_FILE}."
        )
    if verify:
        if failed := list(failures(env)):
            print(printable("\n".join(failed)))
            raise DataError(f"{len(failed):,} of {len(env.tasks):,} games fail")
        print(f"The expert wins all {len(env.tasks):,} games.")
    print(f"Use them with gym.make('envhub/ALFWorld-v0', data_dir={data_dir!r})")
    return folder


def prepare_tau(
    data_dir: str = "official", *, download: bool = True, mirror: str | None = None
) -> Path:
    """Download and read tau2-bench's data, print how to use it, and return its folder.

    Args:
        data_dir: Where the files go. `official` stands for the cache.
        download: If false, use the files that are there.
        mirror: A base URL that serves the files, laid out as the original's `data/tau2` is.
    """
    if download:
        tau_fetch.fetch(download_dir(data_dir, "tau"), mirror or tau_fetch.URL)
    folder = resolve_data_dir(data_dir, "tau")
    sources = {domain: OfficialSource(folder, domain, has_judge=False) for domain in TOOLS}
    counts = ", ".join(f"{len(own.ids('all')):,} {domain}" for domain, own in sources.items())
    print(printable(f"Tasks in {folder}: {counts}"))
    print(f"Use them with gym.make('envhub/Tau-v0', data_dir={data_dir!r}, user=ModelUser(...))")
    return folder

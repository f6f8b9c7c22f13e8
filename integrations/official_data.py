"""Downloading and preparing the environments' official data, as `envhub data` does."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from envhub.envs.alfworld import ALFWorldEnv
from envhub.envs.alfworld.files import fetch as alfworld_fetch
from envhub.envs.alfworld.files.game_file import GAME_FILE
from envhub.envs.alfworld.files.official import find_root
from envhub.envs.alfworld.verify import failures
from envhub.envs.webshop.content import fetch as webshop_fetch
from envhub.envs.webshop.content.catalogue import open_catalogue
from envhub.envs.webshop.content.official import OfficialFiles, Size
from envhub.envs.webshop.text.nouns import NounTagger
from envhub.errors import ConfigError, DataError
from envhub.io.cache import download_dir, resolve_data_dir


@dataclass(frozen=True)
class WebShopData:
    """Prepared WebShop data. `has_nouns` says whether its titles have been tagged."""

    folder: Path
    description: str
    has_nouns: bool


@dataclass(frozen=True)
class ALFWorldData:
    """Prepared ALFWorld games.

    Attributes:
        games: How many playable games each split has.
        ignored: How many other game files there are.
        failures: After a verification, a line for each game that failed it.
    """

    folder: Path
    games: Counter[str]
    ignored: int
    failures: list[str]


def prepare_webshop(
    data_dir: str = "official",
    *,
    download: bool = True,
    mirror: str | None = None,
    full: bool = False,
    nouns: bool = False,
) -> WebShopData:
    """Download, verify and index the WebShop catalog and goals.

    Args:
        data_dir: Where the files go. `official` stands for the cache.
        download: If false, use the files that are there.
        mirror: A base URL that serves the files.
        full: Take all 1.18 million products, not 1,000.
        nouns: Tag the titles with spaCy, for the original's exact reward.
    """
    size: Size | None = "full" if full else None
    tagger = (
        NounTagger() if nouns else None
    )  # first, since it may be missing and downloads are long
    if download:
        mirrors = [mirror] if mirror else webshop_fetch.MIRRORS
        webshop_fetch.fetch(download_dir(data_dir, "webshop"), size or "small", mirrors)
    folder = resolve_data_dir(data_dir, "webshop")
    if tagger:
        webshop_fetch.tag_titles(folder, tagger)
    files = OfficialFiles.find(folder, size)
    return WebShopData(folder, files.describe(len(open_catalogue(files))), files.nouns is not None)


def prepare_alfworld(
    data_dir: str = "official",
    *,
    download: bool = True,
    mirror: str | None = None,
    release: str | None = None,
    verify: bool = False,
) -> ALFWorldData:
    """Download and count the ALFWorld games.

    Args:
        data_dir: Where the files go. `official` stands for the cache.
        download: If false, use the files that are there.
        mirror: A base URL that serves the files.
        release: The release to download.
        verify: Have the expert play every game.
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
    files = list(find_root(folder).glob(f"*/*/*/{GAME_FILE}"))
    failed = list(failures(env)) if verify else []
    return ALFWorldData(folder, games, len(files) - len(env.tasks), failed)

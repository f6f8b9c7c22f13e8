"""Downloading and unpacking the official games: `envhub data alfworld`."""

from pathlib import Path

from envhub.envs.alfworld.files.game_file import GAME_FILE
from envhub.envs.alfworld.files.official import METADATA_FILE, VERSION_FOLDER, has_games
from envhub.errors import ConfigError, DataError
from envhub.io.archives import extract
from envhub.io.cache import locked
from envhub.io.download import RemoteArchive, download
from envhub.io.files import staged

RELEASES_URL = "https://github.com/alfworld/alfworld/releases/download"

RELEASES = {"2.1.1": "0.2.2", "2.1.2": "0.4.0", "2.1.3": "0.4.2"}
"""Each version of the games, and the release that has its archive."""

DEFAULT_RELEASE = "2.1.2"  # the one that alfworld 0.4.2 downloads

_RELEASE_FILE = "release.txt"


def fetch(folder: Path, release: str | None = None, url: str = RELEASES_URL) -> None:
    """Put the games in `folder`. Games that are there already are never replaced."""

    def get_archive(tag: str, name: str) -> Path:
        return download(RemoteArchive(name), [f"{url.rstrip('/')}/{tag}"], folder / "archives")

    root = folder if has_games(folder) else folder / VERSION_FOLDER
    with locked(root):
        if root.exists():
            _check_present(root, release)
            return
        release = release or DEFAULT_RELEASE
        games = get_archive(RELEASES[release], f"json_{release}_tw-pddl.zip")
        metadata = get_archive(RELEASES["2.1.1"], "json_2.1.1_json.zip")
        with staged(root) as draft:
            _unpack(games, metadata, draft)
            (draft / _RELEASE_FILE).write_text(release)


def _check_present(root: Path, release: str | None) -> None:
    advice = "move it away, or choose another --data-dir"
    if not has_games(root):
        raise DataError(f"{root} is in the way, and has no {GAME_FILE} files: {advice}")
    marker = root / _RELEASE_FILE
    if release and not (marker.is_file() and marker.read_bytes().strip() == release.encode()):
        raise ConfigError(f"{root} has games that are not known to be release {release}: {advice}")


def _unpack(games: Path, metadata: Path, root: Path) -> None:
    def place(parts: list[str], name: str) -> Path | None:
        wanted = len(parts) >= 4 and parts[-1] == name  # split, task, trial, file
        return root.joinpath(*parts[-4:]) if wanted else None

    def beside_a_game(parts: list[str]) -> Path | None:
        path = place(parts, METADATA_FILE)
        return path if path and path.parent.is_dir() else None

    extract(games, lambda parts: place(parts, GAME_FILE))
    if not has_games(root):
        raise DataError(f"{games} has no <split>/<task>/<trial>/{GAME_FILE} files: delete it")
    extract(metadata, beside_a_game)

"""The games in a folder of official data."""

import bisect
import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from envhub.envs.alfworld.files.game_file import GAME_FILE, is_listed, load_game, read_parts
from envhub.envs.alfworld.files.versions import is_old_dialect
from envhub.envs.alfworld.world.game import HouseholdGame
from envhub.envs.alfworld.world.goals import TASK_TYPES, TaskType
from envhub.errors import DataError
from envhub.io.files import reading
from envhub.registry.task_ids import TaskIds

VERSION_FOLDER = "json_2.1.1"
METADATA_FILE = "traj_data.json"

OfficialSplit = Literal[
    "valid_seen", "valid_unseen", "valid_train", "eval_in_distribution", "eval_out_of_distribution"
]
SPLIT_FOLDERS = {
    "train": "train",
    "val": "valid_seen",
    "test": "valid_unseen",
    "valid_seen": "valid_seen",
    "valid_unseen": "valid_unseen",
    "valid_train": "valid_train",
    "eval_in_distribution": "valid_seen",
    "eval_out_of_distribution": "valid_unseen",
}


def find_root(folder: Path) -> Path:
    """The folder that holds the splits: `folder` itself, or its `json_2.1.1`."""
    for root in (folder / VERSION_FOLDER, folder):
        if any((root / name).is_dir() for name in SPLIT_FOLDERS.values()):
            if not has_games(root):
                raise DataError(f"{root} has no {GAME_FILE} files: run `envhub data alfworld`")
            return root
    raise DataError(
        f"{folder} is no ALFWorld data folder: neither it nor a {VERSION_FOLDER} in it has train, "
        "valid_seen or valid_unseen. `envhub data alfworld` downloads the games"
    )


def has_games(root: Path) -> bool:
    return any(root.glob(f"*/*/*/{GAME_FILE}"))


class GameFiles(TaskIds):
    """The games of a split, as `<split folder>/<task folder>/<trial folder>`, sorted."""

    source = "official format"

    def __init__(self, root: Path, split: str, task_types: Sequence[TaskType]) -> None:
        self._arguments = (root, split, task_types)
        self._root = root
        names = set(SPLIT_FOLDERS.values()) if split == "all" else {SPLIT_FOLDERS[split]}
        with reading():
            self._ids = sorted(
                task
                for name in names
                if (root / name).is_dir()
                for task in _list_split(root / name, _stamp(root / name))
                if task_type_of(task) in task_types
            )

    def path(self, task: str) -> Path:
        return self._root / task / GAME_FILE

    def game(self, task: str) -> HouseholdGame:
        return load_game(self.path(task))

    def is_old_dialect(self, task: str) -> bool:
        return is_old_dialect(read_parts(self.path(task))["grammar"])

    def why_empty(self) -> str:
        """The error message for a split without games."""
        root, split, task_types = self._arguments
        present = sorted({name for name in SPLIT_FOLDERS.values() if (root / name).is_dir()})
        types = f" of {' or '.join(task_types)}" if len(task_types) < len(TASK_TYPES) else ""
        return f"the {split!r} split has no tasks{types} in {root}, which has {', '.join(present)}"

    def __len__(self) -> int:
        return len(self._ids)

    def _at(self, index: int) -> str:
        return self._ids[index]

    def _find(self, task: str) -> int:
        return bisect.bisect_left(self._ids, task)

    def __reduce__(self) -> tuple[Any, ...]:
        return GameFiles, self._arguments


def task_type_of(task: str) -> str:
    return task.split("/")[1].partition("-")[0]


def _stamp(split: Path) -> tuple[tuple[str, int], ...]:
    """A value that changes when a task or trial folder is added or removed."""
    return tuple((task.name, task.stat().st_mtime_ns) for task in _folders(split))


@lru_cache(maxsize=16)
def _list_split(split: Path, stamp: object) -> list[str]:
    """The tasks of a split. As in the original each needs a metadata file, unless none has one."""
    trials = {
        f"{split.name}/{task.name}/{trial.name}": Path(trial)
        for task in _folders(split)
        for trial in _folders(task)
    }
    described = {task for task, trial in trials.items() if (trial / METADATA_FILE).exists()}
    supported = [t for t in described or trials if "movable" not in t and "Sliced" not in t]
    paths = {task: trials[task] / GAME_FILE for task in supported}
    return [task for task, path in paths.items() if os.path.lexists(path) and is_listed(path)]


def _folders(parent: os.PathLike[str]) -> Iterator[os.DirEntry[str]]:
    with os.scandir(parent) as entries:
        yield from (e for e in entries if e.is_dir() and not e.name.startswith("."))

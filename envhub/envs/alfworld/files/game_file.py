"""Reading one `game.tw-pddl`."""

import json
import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from envhub.envs.alfworld.files.problem import parse_problem
from envhub.envs.alfworld.files.versions import identify_version
from envhub.envs.alfworld.world.game import HouseholdGame
from envhub.errors import DataError
from envhub.io.files import reading

GAME_FILE = "game.tw-pddl"
MAX_BYTES = 16 << 20  # the largest known file has 133 kB

_PARTS = ("pddl_domain", "grammar", "pddl_problem")
_SOLVABLE = re.compile(rb'(?<!\\)"solvable"\s*:\s*true')
_TAIL_BYTES = 2048


def read_parts(path: Path) -> dict[str, Any]:
    """The file's JSON object, which is sure to have the three texts that make a game."""
    try:
        with reading(path):
            if path.stat().st_size > MAX_BYTES:
                raise DataError(f"{path} is no ALFWorld game: it has over {MAX_BYTES >> 20} MiB")
            data = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        advice = "download it again, or save it as UTF-8"
        raise DataError(f"{path} is cut short or is not JSON ({error}): {advice}") from error
    for part in _PARTS:
        if not isinstance(data, dict) or not isinstance(data.get(part), str):
            raise DataError(f"{path} is no ALFWorld game: it has no {part!r} text")
    return dict(data)


def load_game(path: Path) -> HouseholdGame:
    """The game in a file. It is cached, so the episodes of a group share it."""
    with reading(path):
        status = path.stat()
    return _load(path, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=512)
def _load(path: Path, *stamp: int) -> HouseholdGame:
    parts = read_parts(path)
    try:
        version, sentence = identify_version(parts["pddl_domain"], parts["grammar"])
        facts, goal = parse_problem(parts["pddl_problem"])
        return HouseholdGame(facts, goal, sentence, version)
    except ValueError as error:
        raise DataError(
            f"can't play {path}: {error}. If the file is valid, backend='official' can play it"
        ) from error


def is_listed(path: Path) -> bool:
    """Whether a split lists the game: if it is solvable, or damaged, which must be reported."""
    try:
        with path.open("rb") as file:  # the mark comes last, so there is no need to read it all
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            return bool(_SOLVABLE.search(file.read()) or read_parts(path).get("solvable"))
    except (OSError, DataError):
        return True

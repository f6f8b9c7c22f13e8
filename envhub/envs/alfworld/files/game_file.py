"""Reading one `game.tw-pddl`."""

import json
import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from envhub.envs.alfworld.files.problem import parse_problem
from envhub.envs.alfworld.files.rules import recognise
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
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise DataError(f"{path} is no ALFWorld game: it has over {MAX_BYTES >> 20} MiB")
            data = json.loads(file.read())
    except OSError as error:
        raise DataError(f"can't read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is cut short or is not JSON ({error})") from error
    for part in _PARTS:
        if not isinstance(data, dict) or not isinstance(data.get(part), str):
            raise DataError(f"{path} is no ALFWorld game: it has no {part!r} text")
    return dict(data)


def load_game(path: Path) -> HouseholdGame:
    """Episodes of one game, as in a group, share one `HouseholdGame`."""
    with reading(path):
        status = path.stat()
    return _load(path, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=512)
def _load(path: Path, *version: int) -> HouseholdGame:
    domain, grammar, problem = map(read_parts(path).__getitem__, _PARTS)
    try:
        rules, sentence = recognise(domain, grammar)
        return HouseholdGame(*parse_problem(problem), sentence, rules)
    except ValueError as error:
        raise DataError(
            f"can't play {path}: {error}. If the file is sound, backend='official' can play it"
        ) from error


def is_listed(path: Path) -> bool:
    """Whether the file is marked solvable, or is damaged: that must not shrink a split unseen."""
    try:
        with path.open("rb") as file:  # the mark comes last, so there is no need to read it all
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            return bool(_SOLVABLE.search(file.read()) or read_parts(path).get("solvable"))
    except (OSError, DataError):
        return True

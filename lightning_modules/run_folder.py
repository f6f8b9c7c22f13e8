"""The folder that a run writes to: claiming it, and its config, episodes and summary."""

import itertools
import json
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from envhub.agents.databases import SIDE_FILES
from envhub.agents.records import Episode
from envhub.agents.store import EpisodeStore
from envhub.errors import ConfigError, DataError
from envhub.files import claimed, write_text
from envhub.integrations.ranks import Ranks

SUMMARY_VERSION = 1
_STORE, _SUMMARY, _CONFIG = "episodes.sqlite", "summary.json", "config.yaml"
_SECONDS_TO_APPEAR = 10
_ADVICE = "choose another trainer.default_root_dir"
_MARK = "# The resolved config of an EnvHub run.\n"
_PARTS = (
    *(_SUMMARY, _STORE, "metrics.csv", "checkpoints", "model", "models"),
    *(_STORE + ending for ending in SIDE_FILES),
    *("validate", "test", _CONFIG),  # the config last: it marks the rest as a run's
)


class RunFolder:
    """One run at a time owns a folder. A fresh run first moves an earlier one to `previous/`.

    Only the first rank reads and writes, and tells the others.

    Args:
        config: The resolved config, as YAML.
        resumes: Whether this run goes on from the folder's own checkpoint.
    """

    def __init__(self, path: Path, config: str, resumes: bool) -> None:
        self.path, self.model = path, path / "model"
        self.summary: dict[str, Any] = {"version": SUMMARY_VERSION}
        self._config, self._resumes = config, resumes
        self._claim, self.is_open, self._ranks = ExitStack(), False, Ranks()

    def check(self, inputs: Mapping[str, str], ranks: Ranks) -> None:
        """Refuse a folder in which a fresh run would displace its own input or a user's files."""
        self._ranks = ranks
        ranks.first(lambda: self._check(inputs))

    def open(self) -> None:
        self.summary, self.is_open = self._ranks.first(self._open), True

    def close(self) -> None:
        self._claim.close()

    def store(self, episodes: Sequence[Episode], phase: str, iteration: int) -> None:
        def write() -> None:
            with EpisodeStore(self.path / _STORE, create=True) as store:
                store.add(episodes, phase=phase, iteration=iteration)

        self._ranks.first(write)

    def has_episodes(self, phase: str, iteration: int) -> bool:
        def read() -> bool:
            with EpisodeStore(self.path / _STORE, create=True) as store:
                return any(store.episodes(phase=phase, iteration=iteration))

        return self._ranks.first(read)

    def update_summary(self, **entries: object) -> None:
        self.summary |= entries
        text = json.dumps(self.summary, indent=2) + "\n"
        self._ranks.first(lambda: write_text(self.path / _SUMMARY, text))

    def check_shared(self) -> None:
        """Refuse a folder that some rank does not see."""
        self._ranks.each(self._wait_for_config)

    def _wait_for_config(self) -> None:
        """A network file system may remember for a while that it was missing."""
        for _ in range(_SECONDS_TO_APPEAR):
            if (self.path / _CONFIG).exists():
                return
            time.sleep(1)
        raise ConfigError(
            f"rank {self._ranks.index} does not see {self.path}: under DeepSpeed, "
            "trainer.default_root_dir must be on a file system that all machines share"
        )

    def _check(self, inputs: Mapping[str, str]) -> None:
        parts = [] if self._resumes else self._parts()
        config = self.path / _CONFIG
        if parts and not (config.is_file() and config.read_bytes().startswith(_MARK.encode())):
            raise ConfigError(
                f"{parts[0]} is in the way, and is not from an earlier run: {_ADVICE}"
            )
        for key, name in inputs.items():
            if any(Path(name).expanduser().resolve().is_relative_to(p.resolve()) for p in parts):
                raise ConfigError(f"model.{key} {name} is inside the run's own folder: {_ADVICE}")

    def _open(self) -> dict[str, Any]:
        self._claim.enter_context(claimed(self.path / ".lock", "run", _ADVICE))
        try:
            if not self._resumes:
                self._move_earlier_run()
            elif (self.path / _SUMMARY).exists():
                self.summary |= json.loads((self.path / _SUMMARY).read_bytes())
                self.summary.pop("val_after", None)
        except (OSError, ValueError, TypeError) as error:
            raise DataError(f"can't use the run folder {self.path}: {error}") from error
        write_text(self.path / _CONFIG, _MARK + self._config)
        return self.summary

    def _parts(self) -> list[Path]:
        parts = [self.path / part for part in _PARTS if (self.path / part).exists()]
        # Scoring a model leaves these two, also where nothing has been trained.
        return parts if any(part.name not in ("validate", "test") for part in parts) else []

    def _move_earlier_run(self) -> None:
        if parts := self._parts():
            places = (self.path / "previous" / str(number) for number in itertools.count(1))
            place = next(place for place in places if not place.exists())
            place.mkdir(parents=True)
            for part in parts:
                part.rename(place / part.name)
            print(f"The earlier run in {self.path} is now in {place}")

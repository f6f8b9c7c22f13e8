"""The folder that a run writes to: claiming it, and its config, episodes and summary."""

import json
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from envhub.agents import Episode, EpisodeStore
from envhub.agents.prompting.play_settings import FILE_NAME, PlaySettings
from envhub.errors import ConfigError, DataError
from envhub.integrations.ranks import Ranks
from envhub.io.files import claimed, clean_up_drafts, next_numbered_path, write_text
from envhub.io.redaction import unresolved
from envhub.io.sqlite import SIDE_FILES, BusyError
from envhub.lightning_modules.checkpointing.checkpoint_io import SafeCheckpointIO
from envhub.lightning_modules.checkpointing.layout import (
    ABANDONED,
    CONFIG,
    LAST,
    METRICS,
    STORE,
    SUMMARY,
)
from envhub.lightning_modules.checkpointing.rewind import RunRewinder

_log = logging.getLogger(__name__)

SUMMARY_VERSION = 1
_SECONDS_TO_APPEAR = 10
_ADVICE = "choose another trainer.default_root_dir"
_MARK = "# The resolved config of an EnvHub run.\n"
_PARTS = (
    *(SUMMARY, STORE, METRICS, ABANDONED, "checkpoints", "model", "models"),
    *(STORE + ending for ending in SIDE_FILES),
    *(FILE_NAME, "validate", "test", CONFIG),  # the config last: it marks the rest as a run's
)


class RunFolder:
    """One run at a time owns a folder. A fresh run first moves an earlier one to `previous/`.

    Only the first rank reads and writes, and tells the others.

    Args:
        path: The folder.
        config: The resolved config, as YAML.
        resumes: The folder's own checkpoint that this run goes on from, if any.
    """

    def __init__(self, path: Path, config: str, resumes: Path | None) -> None:
        self.path = path
        self.model = path / "model"
        self.rewind = RunRewinder(path)
        self.summary: dict[str, Any] = {"version": SUMMARY_VERSION}
        self._config = config
        self._resumes = resumes
        self._claim = ExitStack()
        self.is_open = False
        self._ranks = Ranks()
        self._unsaved = list[tuple[Sequence[Episode], str, int]]()
        self._resumed_at: int | None = None

    def check(self, inputs: Mapping[str, str], ranks: Ranks) -> None:
        """Reject a folder in which a fresh run would displace its own input or a user's files."""
        self._ranks = ranks
        ranks.first(lambda: self._check(inputs))

    def open(self, iteration: int = 0) -> None:
        """Claim the folder, and leave nothing in it that is from after `iteration`."""
        if not self.is_open:
            self.summary = self._ranks.first(lambda: self._open(iteration))
            self.is_open = True

    def close(self) -> None:
        """Store the episodes that are still waiting, and release the folder."""
        with self._claim:
            if self._unsaved:
                self._write_episodes(wait=True)

    def store(self, episodes: Sequence[Episode], phase: str, iteration: int) -> None:
        """Add episodes to the store. While another program has it locked, they wait in memory."""

        def write() -> None:
            self._unsaved.append((episodes, phase, iteration))
            try:
                self._write_episodes(wait=False)
            except BusyError as error:
                if len(self._unsaved) == 1:
                    _log.warning("Episodes are stored later, since %s", error)
            except DataError:
                self._unsaved.clear()  # or closing would fail on them again
                raise

        self._ranks.first(write)

    def has_episodes(self, phase: str, iteration: int) -> bool:
        def read() -> bool:
            with EpisodeStore(self.path / STORE, create=True) as store:
                return any(store.episodes(phase=phase, iteration=iteration))

        return self._ranks.first(read)

    @property
    def stored_summary(self) -> dict[str, Any]:
        """The summary as `summary.json` has it: plain data, without any variable's value."""
        return dict(json.loads(json.dumps(unresolved(self.summary))))

    def update_summary(self, **entries: object) -> None:
        """Add entries to `summary.json`."""
        self.summary |= entries
        text = json.dumps(self.stored_summary, indent=2) + "\n"
        self._ranks.first(lambda: write_text(self.path / SUMMARY, text))

    def write_settings(self, settings: PlaySettings) -> None:
        """Save how the run's checkpoints are to be played, as a saved model does."""
        text = settings.to_json(indent=2) + "\n"
        self._ranks.first(lambda: write_text(self.path / FILE_NAME, text))

    def check_shared(self) -> None:
        """Reject a folder that some rank can't see."""
        self._ranks.each(self._wait_for_config)

    def _write_episodes(self, wait: bool) -> None:
        with EpisodeStore(self.path / STORE, create=True, wait=wait) as store:
            while self._unsaved:
                episodes, phase, iteration = self._unsaved[0]
                is_repeated = phase != "train" and iteration == self._resumed_at
                earlier = [*store.entries(phase=phase, iteration=iteration)] if is_repeated else []
                if [entry.episode for entry in earlier] != episodes:
                    self.rewind.move_episodes(store, [entry.id for entry in earlier])
                    store.add(episodes, phase=phase, iteration=iteration)
                del self._unsaved[0]

    def _wait_for_config(self) -> None:
        """Wait for the config, since a network file system may show a new file late."""
        for _ in range(_SECONDS_TO_APPEAR):
            if (self.path / CONFIG).exists():
                return
            time.sleep(1)
        raise ConfigError(
            f"rank {self._ranks.index} does not see {self.path}: under FSDP and DeepSpeed, "
            "trainer.default_root_dir must be on a file system that all machines share"
        )

    def _check(self, inputs: Mapping[str, str]) -> None:
        parts = [] if self._resumes else self._parts()
        config = self.path / CONFIG
        if parts and not (config.is_file() and config.read_bytes().startswith(_MARK.encode())):
            raise ConfigError(
                f"{parts[0]} is in the way, and is not from an earlier run: {_ADVICE}"
            )
        for key, name in inputs.items():
            if any(Path(name).expanduser().resolve().is_relative_to(p.resolve()) for p in parts):
                raise ConfigError(f"model.{key} {name} is inside the run's own folder: {_ADVICE}")

    def _open(self, iteration: int) -> dict[str, Any]:
        self._claim.enter_context(claimed(self.path / ".lock", "run", _ADVICE))
        try:
            for part in _PARTS:
                clean_up_drafts(self.path, part)
            for part in ("checkpoints", "models"):
                clean_up_drafts(self.path / part)
            if self._resumes:
                self._go_back(self._resumes, iteration)
            else:
                self._move_earlier_run()
        except (OSError, ValueError, TypeError) as error:
            raise DataError(f"can't use the run folder {self.path}: {error}") from error
        write_text(self.path / CONFIG, _MARK + self._config)
        return self.summary

    def _go_back(self, checkpoint: Path, iteration: int) -> None:
        self._resumed_at = iteration
        if (self.path / SUMMARY).exists():
            self.summary |= json.loads((self.path / SUMMARY).read_bytes())
        self.rewind.to(iteration)
        last = self.path / LAST
        if last.exists() and not last.samefile(checkpoint) and _is_later(last, iteration):
            self.rewind.move(last)
        if self.summary.get("iterations", 0) > iteration:
            self.rewind.move(self.model)
            del self.summary["iterations"]
        if self.summary.get("val_before", {}).get("iteration", 0) > iteration:
            del self.summary["val_before"]
        self.summary.pop("val_after", None)
        write_text(self.path / SUMMARY, json.dumps(self.summary, indent=2) + "\n")

    def _parts(self) -> list[Path]:
        parts = [self.path / part for part in _PARTS if (self.path / part).exists()]
        # Scoring a model leaves these two, also where nothing has been trained.
        return parts if any(part.name not in ("validate", "test") for part in parts) else []

    def _move_earlier_run(self) -> None:
        if parts := self._parts():
            place = next_numbered_path(self.path / "previous")
            place.mkdir(parents=True)
            for part in parts:
                part.rename(place / part.name)
            print(f"The earlier run in {self.path} is now in {place}")


def _is_later(checkpoint: Path, iteration: int) -> bool:
    """Whether a checkpoint is from after `iteration`. An unreadable one counts, so it is kept."""
    try:
        return bool(SafeCheckpointIO().load_checkpoint(checkpoint)["global_step"] > iteration)
    except DataError:
        return True

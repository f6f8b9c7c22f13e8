"""Taking a run's folder back to the iteration that it resumes from, and keeping what came later."""

import re
import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from envhub.agents import EpisodeStore
from envhub.errors import DataError
from envhub.io.files import next_numbered_path
from envhub.lightning_modules.checkpointing.layout import ABANDONED, CONFIG, METRICS, STORE, SUMMARY
from envhub.lightning_modules.checkpointing.metrics_csv import MetricsFile


class RunRewinder:
    """Moves what a resumed run will make again to `abandoned/N`, which is laid out as a run."""

    def __init__(self, run: Path) -> None:
        self._run = run

    @cached_property
    def place(self) -> Path:
        """The folder `abandoned/N`. It is made on first use, so an idle rewind leaves none."""
        place = next_numbered_path(self._run / ABANDONED)
        place.mkdir(parents=True)
        for name in (CONFIG, SUMMARY, METRICS):
            if (self._run / name).exists():
                shutil.copyfile(self._run / name, place / name)
        print(f"What this run replaces from before it was resumed is kept in {place}")
        return place

    def to(self, iteration: int) -> None:
        """Set aside the metrics, episodes and models of later iterations."""
        self._rewind_metrics(iteration)
        if (self._run / STORE).exists():
            with EpisodeStore(self._run / STORE, create=True) as store:
                later = "phase IN ('train', 'val') AND iteration > ?"
                rows = store.query(
                    f"SELECT id FROM episodes WHERE {later} ORDER BY id", [iteration]
                )
                self.move_episodes(store, [number for (number,) in rows])
        for model in sorted(self._run.glob("models/iteration-*")):
            match = re.fullmatch(r"iteration-(\d+)", model.name)
            if match and int(match[1]) > iteration:
                self.move(model)

    def move_episodes(self, store: EpisodeStore, numbers: Sequence[int]) -> None:
        """Set aside the episodes with these ids."""
        if numbers:
            with EpisodeStore(self.place / STORE, create=True) as target:
                store.move(numbers, target)

    def move(self, path: Path) -> None:
        """Set aside a file or folder of the run, if it exists."""
        if path.exists():
            target = self.place / path.relative_to(self._run)
            target.parent.mkdir(exist_ok=True)
            shutil.move(path, target)

    def _rewind_metrics(self, iteration: int) -> None:
        try:
            metrics = MetricsFile(self._run / METRICS)
        except DataError as error:  # no reason to give up the run
            print(f"A new {METRICS} is begun: {error}")
            self.move(self._run / METRICS)
            return
        if metrics.last_step > iteration:
            _ = self.place  # which copies the file
            metrics.drop_after(iteration)

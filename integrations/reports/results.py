"""One checkpoint's episodes under one set of settings, on disk, and playing those it lacks."""

import asyncio
import json
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from envhub.agents import Episode, EpisodeStore, RolloutEngine, Task, Workflow
from envhub.agents.loops import run_to_end, together
from envhub.agents.records import outcome_of
from envhub.errors import DataError, describe
from envhub.files import write_text

_SECONDS_PER_WRITE = 0.2  # a write waits for the disk, and a script ends thousands in a second


class Outcome(NamedTuple):
    """The columns of a stored episode that its figures come from."""

    seed: str
    task: str
    task_type: str
    source: str
    look_ahead: str
    termination: str
    score: float | None
    success: int
    steps: int
    invalid: int
    repeated: int
    input_tokens: int | None
    output_tokens: int | None

    @property
    def faulted(self) -> bool:
        return outcome_of(self.termination, self.score) == "fault"


@dataclass(frozen=True)
class Round:
    """What every checkpoint plays."""

    engine: RolloutEngine
    tasks: Sequence[Task]
    group_size: int
    seed: int

    @property
    def size(self) -> int:
        return len(self.tasks) * self.group_size


class Progress(NamedTuple):
    """The time spent on playing, and whether the last go came to its end."""

    seconds: float = 0.0
    ended: bool = False


@dataclass(frozen=True)
class Results:
    folder: Path

    @property
    def store(self) -> Path:
        return self.folder / "episodes.sqlite"

    @property
    def progress(self) -> Progress:
        path = self.folder / "progress.json"
        try:
            return Progress(**json.loads(path.read_bytes()))
        except FileNotFoundError:
            return Progress()
        except (OSError, ValueError, TypeError) as error:
            raise DataError(f"{path} is damaged ({describe(error)}): delete it") from error

    def outcomes(self) -> list[Outcome]:
        """One for each seed: the latest, where a faulted episode was played again."""
        query = f"SELECT {', '.join(Outcome._fields)} FROM episodes ORDER BY id"
        with EpisodeStore(self.store, create=True) as store:
            return [*{row[0]: Outcome(*row) for row in store.query(query)}.values()]

    def first_fault(self) -> str | None:
        with EpisodeStore(self.store) as store:
            return next((e.error for e in store.episodes() if e.faulted), None)

    def is_complete(self) -> bool:
        outcomes = self.outcomes() if self.progress.ended else []
        return bool(outcomes) and not any(outcome.faulted for outcome in outcomes)

    def play(
        self,
        workflow: Workflow,
        round: Round,
        on_count: Callable[[int], object],
        copy: str | None = None,
    ) -> None:
        """Play the episodes that are missing or faulted, and store them as they end.

        Args:
            on_count: Is told how many more episodes are done, those from before first.
            copy: A further store to add them to.
        """
        done = {int(outcome.seed) for outcome in self.outcomes() if not outcome.faulted}
        on_count(len(done))
        unsaved, started = list[Episode](), time.monotonic() - self.progress.seconds
        with ExitStack() as stack:
            paths = [self.store, Path(copy)] if copy else [self.store]
            stores = [stack.enter_context(EpisodeStore(path, create=True)) for path in paths]

            def save(ended: bool = False) -> None:
                episodes, unsaved[:] = unsaved[:], []
                if episodes or ended:
                    for store in stores:
                        store.add(episodes, phase="eval")
                    progress = Progress(time.monotonic() - started, ended)
                    write_text(self.folder / "progress.json", json.dumps(progress._asdict()))
                    on_count(len(episodes))

            stack.callback(save)
            run_to_end(_play(workflow, round, done, unsaved.append, save))
            save(ended=True)


async def _play(
    workflow: Workflow,
    round: Round,
    done: set[int],
    on_episode: Callable[[Episode], object],
    save: Callable[[], None],
) -> None:
    ended = asyncio.Event()

    async def play() -> None:
        await round.engine.stream(
            workflow,
            round.tasks,
            on_episode,
            group_size=round.group_size,
            seed=round.seed,
            skip=done,
        )
        ended.set()

    async def keep_saving() -> None:
        while not ended.is_set():
            await asyncio.sleep(_SECONDS_PER_WRITE)
            save()

    await together([play(), keep_saving()])

"""One checkpoint's episodes under one set of settings, on disk, and playing the rest."""

import json
import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from envhub.agents import Episode, EpisodeStore, RolloutEngine, Task, Workflow
from envhub.agents.records import episodes as records
from envhub.agents.runtime.failures import BugDetector, error_of
from envhub.agents.sampling.event_loops import run_to_end
from envhub.agents.scoring.info_means import InfoSummary, InfoTally
from envhub.errors import DataError, describe
from envhub.io.files import write_text

_PROGRESS = "progress.json"
_SECONDS_PER_WRITE = 1.0  # between writes of the progress, each of which waits for the disk

# The player's replies, and those of them that were cut off. No column has these counts.
_REPLIES = """
SELECT episodes.id, count(*), sum(json_extract(turn.value, '$.finish_reason') = 'length')
FROM episodes, json_each(episode, '$.trajectories') AS own, json_each(own.value, '$.turns') AS turn
WHERE json_extract(own.value, '$.player') = '' GROUP BY episodes.id
"""

_WITH_INFO = """SELECT id FROM episodes WHERE instr(episode, '"info":{"')"""


class EpisodeOutcome(NamedTuple):
    """The columns of a stored episode that its figures come from."""

    id: int
    seed: str
    task: str
    task_seed: str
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
        return self.kind == "fault"

    @property
    def kind(self) -> records.Outcome:
        return records.outcome_of(self.termination, self.score)


@dataclass(frozen=True)
class EvaluationPlan:
    """The episodes that a player runs. In a comparison, every checkpoint has the same plan."""

    engine: RolloutEngine
    tasks: Sequence[Task]
    group_size: int
    seed: int

    @property
    def size(self) -> int:
        return len(self.tasks) * self.group_size

    def play(
        self, workflow: Workflow, on_episode: Callable[[Episode], None], skip: set[int]
    ) -> None:
        """Run every episode whose seed is not in `skip`."""
        playing = self.engine.stream(
            workflow, self.tasks, on_episode, group_size=self.group_size, seed=self.seed, skip=skip
        )
        run_to_end(playing)


class EvaluationProgress(NamedTuple):
    """The time spent on playing, and whether the latest call came to its end."""

    seconds: float = 0.0
    ended: bool = False


@dataclass(frozen=True)
class Results:
    """The folder that holds one checkpoint's episode store and progress."""

    folder: Path

    @staticmethod
    def holds(store: Path) -> bool:
        """Whether this episode store is that of some results."""
        results = Results(store.parent)
        return store == results.store and (results.folder / _PROGRESS).is_file()

    @property
    def store(self) -> Path:
        return self.folder / "episodes.sqlite"

    @property
    def progress(self) -> EvaluationProgress:
        path = self.folder / _PROGRESS
        try:
            return EvaluationProgress(**json.loads(path.read_bytes()))
        except FileNotFoundError:
            return EvaluationProgress()
        except (OSError, ValueError, TypeError) as error:
            raise DataError(f"{path} is damaged ({describe(error)}): delete it") from error

    def outcomes(self) -> list[EpisodeOutcome]:
        """An outcome for each seed. If a faulted episode was played again, it is the latest."""
        query = f"SELECT {', '.join(EpisodeOutcome._fields)} FROM episodes ORDER BY id"
        with EpisodeStore(self.store, create=True) as store:
            outcomes = [EpisodeOutcome(*row) for row in store.query(query)]
        return list({outcome.seed: outcome for outcome in outcomes}.values())

    def replies(self) -> dict[int, tuple[int, int]]:
        """By an outcome's id, how many replies the player gave, and how many were cut off."""
        with EpisodeStore(self.store) as store:
            return {number: (count, cut) for number, count, cut in store.query(_REPLIES)}

    def info(self) -> dict[str, InfoSummary]:
        """The figures of the numbers in the turns' `info`, over the outcomes that are no faults."""
        counted = {outcome.id for outcome in self.outcomes() if not outcome.faulted}
        tally = InfoTally()
        with EpisodeStore(self.store) as store:
            for (number,) in store.query(_WITH_INFO):
                entry = store.get(number) if number in counted else None
                for trajectory in entry.episode.own if entry else ():
                    tally.add(turn.info for turn in trajectory.turns)
        return tally.summary()

    def first_errors(self) -> dict[records.Outcome, str]:
        """The error of the first episode that failed, and of the first that is still a fault."""
        firsts = {o.kind: o.id for o in reversed(self.outcomes()) if o.kind != "scored"}
        with EpisodeStore(self.store) as store:
            entries = {kind: store.get(number) for kind, number in firsts.items()}
        return {kind: error_of(entry.episode) for kind, entry in entries.items() if entry}

    def check_for_bugs(self) -> None:
        """Raise if the reward, or the agent, raised in every episode."""
        endings = {outcome.termination for outcome in self.outcomes()}
        if "done" not in endings and endings & {"unreadable", "error"}:
            suspects = BugDetector()
            with EpisodeStore(self.store) as store:
                for episode in store.episodes():
                    suspects.add(episode)
            suspects.check()

    def is_complete(self) -> bool:
        """Whether every episode has been played, with no fault left."""
        outcomes = self.outcomes() if self.progress.ended else []
        return bool(outcomes) and not any(outcome.faulted for outcome in outcomes)

    def play(
        self,
        workflow: Workflow,
        plan: EvaluationPlan,
        on_count: Callable[[int], object],
        copy: str | None = None,
    ) -> None:
        """Play the episodes that are missing or faulted, and store them as they end.

        Args:
            on_count: Called with the number of episodes done before, and then with 1 for each.
            copy: A further store to add them to.
        """
        outcomes = self.outcomes()
        is_joint = getattr(workflow, "plays_groups", False)  # one episode can't be played alone
        broken = {outcome.task for outcome in outcomes if outcome.faulted and is_joint}
        done = {int(o.seed) for o in outcomes if not (o.faulted or o.task in broken)}
        on_count(len(done))
        last_write = -math.inf
        started = time.monotonic() - self.progress.seconds

        def note_progress(ended: bool = False) -> None:
            nonlocal last_write
            last_write = time.monotonic()
            progress = EvaluationProgress(last_write - started, ended)
            write_text(self.folder / _PROGRESS, json.dumps(progress._asdict()))

        with ExitStack() as stack:
            paths = [self.store, Path(copy)] if copy else [self.store]
            stores = [stack.enter_context(EpisodeStore(path, create=True)) for path in paths]
            stack.callback(note_progress)

            def keep(episode: Episode) -> None:
                for store in stores:
                    store.add([episode], phase="eval")
                on_count(1)
                if time.monotonic() - last_write > _SECONDS_PER_WRITE:
                    note_progress()

            plan.play(workflow, keep, skip=done)
        note_progress(ended=True)

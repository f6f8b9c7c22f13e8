"""Keeping each run's status as a sweep goes on, and printing short lines about it."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from envhub.errors import DataError, EnvHubError
from envhub.integrations.evaluation.reports.tables import one_line
from envhub.integrations.sweeps.cells import faults_text, noted
from envhub.integrations.sweeps.folder import RunStatus, SweepRun
from envhub.integrations.sweeps.records import RunRecord
from envhub.io.redaction import unresolved
from envhub.processes.jobs import ChildDied

_SECONDS_BETWEEN_LINES = 60
_LOG_TAIL_BYTES = 4096


class Progress:
    """Follows the runs that one command starts, by their names."""

    def __init__(self, runs: Sequence[SweepRun]) -> None:
        self._runs = {run.name: run for run in runs}
        self._started = dict[str, float]()  # of those that are running
        self._ended = 0

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Say now and then how far the runs are. Those still running at the end were stopped."""
        done = threading.Event()
        threading.Thread(target=self._watch, args=[done], daemon=True).start()
        try:
            yield
        finally:
            done.set()
            for name in list(self._started):
                self._record(name, None)

    def start(self, name: str) -> None:
        run = self._runs[name]
        say(f"{name}: {'resuming' if run.folder.exists() else 'starting'}")
        run.write_status(RunStatus(run.status().seconds))
        self._started[name] = time.monotonic()

    def end(self, name: str, error: EnvHubError | None) -> None:
        run = self._runs[name]
        cause = _cause(run, error) if error else None
        self._record(name, cause)
        self._ended += 1
        ending = f"failed: {cause}. See {run.log}" if cause else f"finished, {_standing(run)}"
        say(f"[{self._ended}/{len(self._runs)}] {name}: {ending}")

    def _record(self, name: str, error: str | None) -> None:
        run = self._runs[name]
        seconds = run.status().seconds + time.monotonic() - self._started.pop(name)
        run.write_status(RunStatus(round(seconds, 1), error))

    def _watch(self, done: threading.Event) -> None:
        while not done.wait(_SECONDS_BETWEEN_LINES):
            for name in list(self._started):
                say(f"{name}: {_standing(self._runs[name])}")


def say(text: str) -> None:
    """Print one line. A terminal that has gone, as after SIGHUP, is no reason to stop."""
    with suppress(OSError):
        print(one_line(text), flush=True)


def _standing(run: SweepRun) -> str:
    try:
        record = RunRecord.read(run)
    except DataError:  # the run is writing that file
        return "running"
    latest = record.latest()
    figures = "".join(f", held-out {name} {latest[name]:.3f}" for name in list(latest)[:1])
    text = noted(f"iteration {record.iterations}{figures}", faults=record.latest_faults)
    earlier = record.faults_until(None) - record.latest_faults
    return f"{text}, after {faults_text(earlier)} in earlier validations" if earlier else text


def _cause(run: SweepRun, error: EnvHubError) -> str:
    """Why a run failed. After a crash, the end of its log has the exception."""
    cause = str(error)
    if isinstance(error, ChildDied) and error.status == 1:
        with suppress(OSError, IndexError), run.log.open("rb") as log:
            log.seek(max(run.log.stat().st_size - _LOG_TAIL_BYTES, 0))
            cause += f" ({log.read().decode(errors='replace').strip().splitlines()[-1]})"
    return one_line(unresolved(cause))[:1000]

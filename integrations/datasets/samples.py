"""A data set as a trainer reads it: indexed once, and then one episode at a time."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from envhub.errors import DataError
from envhub.integrations.datasets.images import Pictures
from envhub.integrations.datasets.readers.chats import (
    by_episode,
    metadata_of,
    place_of,
    read_recording,
)
from envhub.integrations.datasets.readers.lines import opened, read_line, read_lines
from envhub.integrations.datasets.recordings import ReadContext, Sample
from envhub.io.tables import Row

__all__ = ["Demonstration", "Sample", "SampleFile"]


@dataclass(frozen=True)
class Demonstration:
    """One episode of a file.

    Attributes:
        task: Equal for episodes of one environment, task and start state.
        steps: How many samples it has.
        failed: Whether the agent's own doing ended it. It can lose a pair, but SFT leaves it out.
    """

    task: str
    score: float | None
    steps: int
    failed: bool = False
    _places: tuple[tuple[int, int], ...] = field(default=(), repr=False)  # lines' numbers, offsets


class SampleFile:
    """A JSONL file in any of the three output formats, or of chats. It holds no file open.

    Attributes:
        demonstrations: Its episodes that have any samples, in the order of their first lines.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._stamp = self._current_stamp()
        self.demonstrations: Sequence[Demonstration] = tuple(self._index())

    def read(self, demonstration: Demonstration) -> list[Sample]:
        """Its samples in order, with their pictures."""
        if self._current_stamp() != self._stamp:
            raise DataError(f"{self.path} has changed since it was opened")
        with opened(self.path) as file:
            rows = (read_line(file, *place).row(self.path) for place in demonstration._places)
            reading = ReadContext()
            steps = read_recording(rows, Pictures(self.path.parent), reading).steps
        samples = [step.sample for step in steps if step.sample]
        if len(samples) < demonstration.steps:
            raise DataError("; ".join(reading.notes))
        return samples

    def _current_stamp(self) -> tuple[int, int]:
        with opened(self.path) as file:
            status = os.fstat(file.fileno())
        return status.st_size, status.st_mtime_ns

    def _index(self) -> Iterator[Demonstration]:
        places = dict[str, tuple[int, int]]()

        def rows() -> Iterator[Row]:
            for line in read_lines(self.path):
                row = line.row(self.path)
                places[row.where] = line.number, line.offset
                yield row

        found = list[tuple[Demonstration, dict[int, tuple[int, int]]]]()
        latest = dict[str, int]()  # of each named episode, as shuffling scatters its rows
        for group in by_episode(rows()):
            lines = dict[int, tuple[int, int]]()
            name = ""

            def noted(row: Row, lines: dict[int, tuple[int, int]] = lines) -> Row:
                nonlocal name
                place = place_of(row)
                name = place[0] if place and "episode" in metadata_of(row) else ""
                lines[place[1] if place else 0] = places.pop(row.where)
                return row

            unseen = Pictures(self.path.parent, wanted=False)
            recording = read_recording(map(noted, group), unseen, ReadContext(pictures=False))
            if bad := next((step for step in recording.steps if step.problem), None):
                line = lines.get(bad.index, min(lines.values()))[0]
                raise DataError(f"{self.path}, line {line}, step {bad.index}: {bad.problem}")
            steps = len(recording.steps)
            if name in latest and found[at := latest[name]][1].keys().isdisjoint(lines):
                known, others = found[at]
                found[at] = replace(known, steps=known.steps + steps), others | lines
            elif steps:
                latest |= {name: len(found)} if name else {}
                task = recording.task + f"#{recording.start}" * bool(recording.start)
                found.append((Demonstration(task, recording.score, steps, recording.failed), lines))
        for demonstration, lines in found:
            yield replace(demonstration, _places=tuple(lines[step] for step in sorted(lines)))

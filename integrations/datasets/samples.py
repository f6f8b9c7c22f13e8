"""A dataset as a trainer reads it: indexed once, and then one episode at a time."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from envhub.errors import DataError
from envhub.integrations.datasets.images import ImageLoader
from envhub.integrations.datasets.readers import chats
from envhub.integrations.datasets.readers.lines import opened, read_line, read_lines
from envhub.integrations.datasets.recordings import ReadContext, Sample
from envhub.io.tables import Row

__all__ = ["Demonstration", "Sample", "SampleFile"]

_Place = tuple[int, int]  # a line's number and byte offset


@dataclass(frozen=True)
class Demonstration:
    """One episode of a file.

    Attributes:
        task: Equal for episodes of one environment, task and start state.
        score: The episode's score, if it has one.
        steps: How many samples it has.
        failed: Whether an error of the agent ended it. DPO can reject it, and SFT skips it.
    """

    task: str
    score: float | None
    steps: int
    failed: bool = False
    _lines: dict[int, _Place] = field(default_factory=dict, repr=False, hash=False)  # by step


class SampleFile:
    """An indexed JSONL file of chats or of a dataset's rows. It keeps no file open.

    Attributes:
        demonstrations: The episodes that have any samples, in the order of their first lines.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._stamp = self._current_stamp()
        self.demonstrations: Sequence[Demonstration] = tuple(self._index())

    def read(self, demonstration: Demonstration) -> list[Sample]:
        """The samples of one episode in order, with their images."""
        if self._current_stamp() != self._stamp:
            raise DataError(f"{self.path} has changed since it was opened")
        places = (place for _, place in sorted(demonstration._lines.items()))
        context = ReadContext()
        with opened(self.path) as file:
            rows = (read_line(file, *place).row() for place in places)
            steps = chats.read_recording(rows, ImageLoader(self.path.parent), context).steps
        samples = [step.sample for step in steps if step.sample]
        if len(samples) < demonstration.steps:
            raise DataError("; ".join(context.notes))
        return samples

    def _current_stamp(self) -> tuple[int, int]:
        with opened(self.path) as file:
            status = os.fstat(file.fileno())
        return status.st_size, status.st_mtime_ns

    def _index(self) -> list[Demonstration]:
        """The episodes. The parts of a named episode are joined, as shuffling scatters its rows."""
        places = dict[str, _Place]()

        def rows() -> Iterator[Row]:
            for line in read_lines(self.path):
                places[line.where] = line.number, line.offset
                yield line.row()

        found = list[Demonstration]()
        latest = dict[str, int]()  # the index in `found` of each named episode
        for group in chats.by_episode(rows()):
            name, part = self._read_part(group, places)
            known = found[latest[name]] if name in latest else None
            if known and known._lines.keys().isdisjoint(part._lines):
                lines = known._lines | part._lines
                found[latest[name]] = replace(known, steps=known.steps + part.steps, _lines=lines)
            elif part.steps:
                if name:
                    latest[name] = len(found)
                found.append(part)
        return found

    def _read_part(
        self, rows: Iterator[Row], places: dict[str, _Place]
    ) -> tuple[str, Demonstration]:
        """Check neighboring rows of one episode. Returns its name, if any, and what they hold."""
        lines = dict[int, _Place]()
        name = ""

        def noted(row: Row) -> Row:
            nonlocal name
            episode, step = chats.place_of(row) or ("", 0)
            name = episode if "episode" in chats.metadata_of(row) else ""
            lines[step] = places.pop(row.where)
            return row

        loader = ImageLoader(self.path.parent, wanted=False)
        recording = chats.read_recording(map(noted, rows), loader, ReadContext(load_images=False))
        for step in recording.steps:
            if step.problem:
                number, _ = lines.get(step.index, min(lines.values()))
                raise DataError(f"{self.path}, line {number}, step {step.index}: {step.problem}")
        task = f"{recording.task}#{recording.start}" if recording.start else recording.task
        steps = len(recording.steps)
        return name, Demonstration(task, recording.score, steps, recording.failed, lines)

"""A dataset as a trainer reads it: indexed once, and then one episode at a time."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from envhub.errors import DataError
from envhub.integrations.datasets.images import ImageLoader
from envhub.integrations.datasets.readers import chats
from envhub.integrations.datasets.readers.dialects.rows import metadata_of
from envhub.integrations.datasets.readers.dialects.values import UnusableRow
from envhub.integrations.datasets.readers.lines import opened, read_line, read_lines
from envhub.integrations.datasets.recordings import ReadContext, Sample
from envhub.io.tables import Row

__all__ = ["Demonstration", "Sample", "SampleFile"]

_Place = tuple[int, int]  # a line's number and byte offset
_NOTES_LOGGED = 10

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Demonstration:
    """One episode of a file.

    Attributes:
        task: Equal for episodes of one environment, task and start state, or for the two sides of
            one preference pair.
        score: The episode's score, if it has one.
        steps: How many samples it has.
        failed: Whether an error of the agent ended it, or its row rejects it. DPO can reject it,
            and SFT skips it.
        flawed: How many of its samples have a `flaw`, for which SFT skips them.
    """

    task: str
    score: float | None
    steps: int
    failed: bool = False
    flawed: int = 0
    _lines: dict[int, _Place] = field(default_factory=dict, repr=False, hash=False)  # by step
    _side: int = field(default=0, repr=False)  # which of its row's recordings it is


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
            recordings = chats.read_recordings(rows, ImageLoader(self.path.parent), context)
        steps = recordings[demonstration._side].steps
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
        named = defaultdict[str, list[int]](list)  # the indices in `found` of a name's episodes
        context = ReadContext(load_images=False)
        for group in chats.by_episode(rows()):
            name, parts = self._read_group(group, places, context)
            for part in parts:
                steps = part._lines.keys()
                at = next((at for at in named[name] if steps.isdisjoint(found[at]._lines)), None)
                if at is not None:
                    known = found[at]
                    found[at] = replace(
                        known,
                        steps=known.steps + part.steps,
                        flawed=known.flawed + part.flawed,
                        _lines=known._lines | part._lines,
                    )
                elif part.steps:
                    named[name] += [len(found)] if name else []
                    found.append(part)
        notes = [*context.notes]
        for note in notes[:_NOTES_LOGGED]:
            _log.warning("%s: %s", self.path, note)
        if len(notes) > _NOTES_LOGGED:
            _log.warning("%s: and %d more notes", self.path, len(notes) - _NOTES_LOGGED)
        return found

    def _read_group(
        self, rows: Iterator[Row], places: dict[str, _Place], context: ReadContext
    ) -> tuple[str, list[Demonstration]]:
        """Check neighboring rows of one episode, or a pair's row.

        It returns the episode's name, if any, and what the rows hold.
        """
        lines = dict[int, _Place]()
        name = ""

        def noted(row: Row) -> Row:
            nonlocal name
            episode, step = chats.place_of(row) or ("", 0)
            name = episode if "episode" in metadata_of(row) else ""
            lines[step] = places.pop(row.where)
            return row

        loader = ImageLoader(self.path.parent, wanted=False)
        try:
            recordings = chats.read_recordings(map(noted, rows), loader, context)
        except UnusableRow as reason:
            context.note(f"Skipped line {min(lines.values())[0]}: {reason}")
            return name, []
        parts = []
        for side, recording in enumerate(recordings):
            for step in recording.steps:
                if step.problem:
                    number, _ = lines.get(step.index, min(lines.values()))
                    where = f"{self.path}, line {number}, step {step.index}"
                    raise DataError(f"{where}: {step.problem}")
            task = f"{recording.task}#{recording.start}" if recording.start else recording.task
            flawed = sum(bool(step.sample and step.sample.flaw) for step in recording.steps)
            part = Demonstration(task, recording.score, len(recording.steps), recording.failed)
            parts.append(replace(part, flawed=flawed, _lines=lines, _side=side))
        return name, parts

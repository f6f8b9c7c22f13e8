"""Building a dataset one episode at a time, with a count of what became of every step."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from envhub.agents.records.messages import digest
from envhub.agents.sampling.seeds import derive_seed
from envhub.errors import ConfigError, DataError
from envhub.integrations.datasets.gui_steps import NO_ACTION
from envhub.integrations.datasets.images import image_size
from envhub.integrations.datasets.play_settings import merge_settings, settings_of_input
from envhub.integrations.datasets.prompts import with_latest_images
from envhub.integrations.datasets.readers.inputs import Reader, find_inputs
from envhub.integrations.datasets.recordings import (
    ReadContext,
    RecordedStep,
    Recording,
    Sample,
    fingerprint,
)
from envhub.integrations.datasets.settings import BuildSettings
from envhub.integrations.datasets.stats import BuildStats
from envhub.integrations.datasets.writers.layouts import LAYOUTS
from envhub.integrations.datasets.writers.outputs import Drafts, drafted, validation_file
from envhub.integrations.exports.sources import Location

_NOTES_KEPT = 100


def build_dataset(
    inputs: Location | Iterable[Location],
    output: Location,
    settings: BuildSettings | None = None,
    *,
    progress: bool = False,
) -> BuildStats:
    """Build a dataset from episodes, logs or chats, and return its statistics.

    Either all files are written or none. It is an error if no step is left to train on.

    Args:
        inputs: Files, or folders to search.
        output: The training file, whose name ends in `.jsonl`. The other files go beside it.
        settings: The formats and filters.
        progress: Show a progress bar, if standard error is a terminal.
    """
    settings = settings or BuildSettings()
    path = Path(output).expanduser()
    listed = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    paths = [Path(source).expanduser() for source in listed]
    if path.suffix.lower() != ".jsonl":
        raise ConfigError(f"the output is a JSONL file: end the name {path.name!r} in .jsonl")
    outputs = {path.resolve(), validation_file(path).resolve()}
    if clashes := [source for source in paths if source.resolve() in outputs]:
        raise ConfigError(f"{clashes[0]} is an input: write to another file")
    if path.name == "trajectory.jsonl":
        raise ConfigError("a trajectory.jsonl is an input: give the output another name")
    load_images = settings.image_format != "skip"
    context = ReadContext(settings.agent, load_images, settings.coordinates, settings.phase)
    readers = find_inputs(paths, outputs, context)
    with drafted(path, settings) as drafts:
        build = _Build(settings, drafts)
        for recording in _recordings(readers, context, progress):
            build.add(recording)
        stats = build.finish(context)
        text = json.dumps({"output": path.name, **stats.to_json()}, indent=2)
        drafts.stats.write_text(f"{text}\n", encoding="utf-8")
    return stats


def _recordings(
    readers: Mapping[Path, Reader], context: ReadContext, progress: bool
) -> Iterator[Recording]:
    with tqdm(unit=" steps", leave=False, disable=None if progress else True) as bar:
        for number, (path, read) in enumerate(readers.items(), 1):
            bar.set_description(f"file {number:,} of {len(readers):,}", refresh=False)
            input_settings = settings_of_input(path)
            for recording in read(path, context):
                for step in recording.steps:
                    if step.problem == NO_ACTION:
                        context.note(f"{recording.source}, step {step.index}: {step.problem}")
                yield replace(recording, settings=recording.settings or input_settings)
                bar.update(len(recording.steps))


class _Build:
    """Filters recordings, writes their samples to the drafts, and keeps the statistics."""

    def __init__(self, settings: BuildSettings, drafts: Drafts) -> None:
        self._settings = settings
        self._drafts = drafts
        self._stats = BuildStats()
        self._seen = set[int]()
        self._flaws = Counter[str]()
        self._steps_by_settings = Counter[str]()

    def add(self, recording: Recording) -> None:
        settings = self._settings
        stats = self._stats
        kept = []
        stats.count_input(recording)
        for step in recording.steps:
            if reason := self._why_skipped(recording, step):
                stats.skipped[reason] += 1
            else:
                kept.append(self._prepared(step, recording.source))
        if not kept:
            return
        is_val = derive_seed("validation", recording.task) / 2**63 < settings.val_fraction
        name = self._name(recording, kept)
        layout = LAYOUTS[settings.output_format]
        locate = self._drafts.locator(recording.source)
        for row in layout(replace(recording, steps=kept), name, locate):
            self._drafts.write(row, is_val, recording.source)
            stats.total_output_samples += 1
        if not recording.failed:
            self._flaws.update(filter(None, (step.sample.flaw for step in kept if step.sample)))
        self._steps_by_settings[recording.settings] += len(kept)
        stats.written_trajectories += 1
        stats.written_pairs += recording.paired and recording.failed and kept[0].index == 1
        stats.written_steps += len(kept)
        stats.val_steps += len(kept) if is_val else 0

    def finish(self, context: ReadContext) -> BuildStats:
        stats = self._stats
        notes = [f"Steps that SFT skips because {flaw}: {n:,}" for flaw, n in self._flaws.items()]
        notes += context.notes
        stats.total_steps += context.cut_lines
        stats.skipped.update(["the last line is cut short"] * context.cut_lines)
        if stats.written_steps == stats.val_steps:
            counts = {**stats.skipped, "held out for validation": stats.val_steps}
            reasons = "; ".join(f"{why}: {count:,}" for why, count in counts.items() if count)
            problem = f"no step is left to train on ({reasons or 'the inputs have none'})"
            raise DataError(". ".join([problem, *notes[:1]]))
        if self._settings.val_fraction and not stats.val_steps:
            notes.insert(0, "The validation file is empty: add tasks, or raise val_fraction")
        self._drafts.played, differ = merge_settings(self._steps_by_settings, self._settings.agent)
        if differ:
            notes.insert(0, "The episodes' prompts differ: a model takes the most common settings")
        notes = self._drafts.notes + notes
        more = len(notes) - _NOTES_KEPT
        stats.notes = [*notes[:_NOTES_KEPT], f"And {more:,} more notes"] if more > 0 else notes
        return stats

    def _name(self, recording: Recording, kept: list[RecordedStep]) -> str:
        """The episode's name. A pair's side keeps its name, even if its rows were shuffled."""
        if recording.paired:
            return fingerprint(recording.source, recording.start, recording.failed)
        replies = [step.sample.reply.content for step in kept if step.sample]
        number = self._stats.total_trajectories
        return fingerprint(number, recording.source, recording.task, replies)

    def _why_skipped(self, recording: Recording, step: RecordedStep) -> str:
        settings = self._settings
        score = recording.score
        if step.sample is None:
            return step.problem
        low = None if recording.paired else settings.min_score  # a pair stays whole
        if low is not None and (score is None or score < low):
            return "the episode has no score" if score is None else "below the minimum score"
        if settings.skip_failed_steps and not step.success:
            return "the step failed"
        if score is None and (flaw := step.sample.flaw):  # with a score, DPO may need it
            return flaw
        if settings.remove_duplicates:
            key = self._duplicate_key(recording, step.index, step.sample)
            if key in self._seen:
                return "a duplicate"
            self._seen.add(key)
        return ""

    def _duplicate_key(self, recording: Recording, index: int, sample: Sample) -> int:
        """Equal for duplicates. A step of a pair repeats only that step of an equal pair."""
        if recording.paired:
            return derive_seed(recording.start, recording.failed, index)
        sample = self._with_latest_images(sample)
        offered = json.dumps([*sample.tools, dict(sample.template_options)])
        return derive_seed(digest((*sample.prompt, sample.reply)), offered, recording.failed)

    def _prepared(self, step: RecordedStep, source: str) -> RecordedStep:
        assert step.sample is not None
        sample = self._with_latest_images(step.sample)
        side = self._settings.max_image_side
        images = (image for message in sample.prompt for image in message.images)
        if side and step.in_pixels and any(max(image_size(image)) > side for image in images):
            raise ConfigError(
                f"{source}: its replies name pixels, which smaller images would make wrong. "
                "Leave max_image_side out, or play the episodes with the mobile-use format"
            )
        return replace(step, sample=sample)

    def _with_latest_images(self, sample: Sample) -> Sample:
        """Drop images only if the user set a limit: the agent's default is for built prompts."""
        limit = 0 if self._settings.image_format == "skip" else self._settings.agent.screenshots
        if limit is None:
            return sample
        return replace(sample, prompt=with_latest_images(sample.prompt, limit))

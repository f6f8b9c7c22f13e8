"""Checking a dataset, line by line, before a trainer meets it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from tqdm import tqdm

from envhub.agents.sampling.reply_parts import parts_of
from envhub.agents.sampling.tool_calls import as_call
from envhub.errors import DataError
from envhub.gui.actions import BadAction
from envhub.gui.geometry import GRID
from envhub.gui.mai_ui import read_reply
from envhub.integrations.datasets.gui_steps import FINE_SCREEN, mobile_call, numbers_in
from envhub.integrations.datasets.images import ImageLoader
from envhub.integrations.datasets.readers.chats import read_recordings
from envhub.integrations.datasets.readers.dialects.values import UnusableRow
from envhub.integrations.datasets.readers.lines import read_lines
from envhub.integrations.datasets.readers.phone_rows import action_line
from envhub.integrations.datasets.recordings import ReadContext, RecordedStep, Sample
from envhub.io.tables import Row

_LISTED = 1_000


@dataclass(kw_only=True)
class ValidationReport:
    """The problems in a dataset, by file and line. The lists stop at 1,000, but not the counts.

    Attributes:
        errors: What a trainer would reject, or would learn wrongly from.
        warnings: What may be intended, such as a malformed reply that is marked as failed.
    """

    rows: int = 0
    samples: int = 0
    error_count: int = 0
    warning_count: int = 0
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def _add(self, text: str, is_error: bool = True) -> None:
        if is_error:
            self.error_count += 1
        else:
            self.warning_count += 1
        listed = self.errors if is_error else self.warnings
        if len(listed) < _LISTED:
            listed.append(text)


def validate_dataset(path: str | os.PathLike[str], *, progress: bool = False) -> ValidationReport:
    """Check the structure, images and actions of every line of a JSONL file."""
    path = Path(path).expanduser()
    report = ValidationReport()
    decoded = set[int]()  # hashes of the images that were decoded
    lines = tqdm(read_lines(path), unit=" rows", leave=False, disable=None if progress else True)
    try:
        for line in lines:
            report.rows += 1
            try:
                _check_row(line.row(), ImageLoader(path.parent), decoded, report)
            except UnusableRow as reason:
                report._add(f"{line.where}: {reason}, so the row is left out", is_error=False)
            except DataError as error:
                report._add(str(error))
    except DataError as error:
        report._add(str(error))
    if not (report.samples or report.error_count):
        report._add(f"{path} has no samples")
    return report


def _check_row(row: Row, loader: ImageLoader, decoded: set[int], report: ValidationReport) -> None:
    recordings = read_recordings(iter([row]), loader, ReadContext())
    # A reply that is only ever rejected may well be malformed.
    steps = [
        replace(step, success=step.success and not recording.failed)
        for recording in recordings
        for step in recording.steps
    ]
    if not steps:
        report._add(f"{row.where}: there is no reply to learn")
    if loader.mislabeled:
        report._add(f"{row.where}: an image's data URL names the wrong type", is_error=False)
    for step in steps:
        where = f"{row.where}, step {step.index}" if len(steps) > 1 else row.where
        sample = step.sample
        if not sample:
            report._add(f"{where}: {step.problem}")
            continue
        report.samples += 1
        for image in (image for message in sample.prompt for image in message.images):
            try:
                if hash(image) not in decoded:
                    image.open()
                    decoded.add(hash(image))
            except DataError as error:
                report._add(f"{where}: {error}")
        for problem, is_error in _problems(step, sample):
            report._add(f"{where}: {problem}", is_error)


def _problems(step: RecordedStep, sample: Sample) -> Iterator[tuple[str, bool]]:
    """What is wrong with a sample, and for each problem whether it is an error."""
    prompt = sample.prompt
    reply = sample.reply.content
    if not any(message.role == "user" for message in prompt):
        yield "no user message comes before the reply", True
    system = prompt[0].content if prompt and prompt[0].role == "system" else ""
    is_phone = '"mobile_use"' in system or ('"mobile_use"' in reply and "<tool_call>" in reply)
    if not reply.strip():
        problem = "the reply is empty"
    elif parts_of(sample.reply).cut_off:
        yield f"{sample.flaw}, so SFT leaves it out", False
        return
    elif is_phone and not sample.tools:
        problem = _gui_problem(sample)
    else:
        problem = _call_problem(sample) if sample.tools else ""
    if problem:
        yield problem if step.success else f"{problem} (the step is marked as failed)", step.success
    elif is_phone and '"coordinate"' in reply and not any(message.images for message in prompt):
        yield "the reply names a point, and the prompt has no image", False


def _gui_problem(sample: Sample) -> str:
    reply = sample.reply.content
    try:
        read_reply(reply, FINE_SCREEN).action.check_complete()
    except BadAction as error:
        advice = ": `envhub dataset build` converts this form" if action_line(sample) else ""
        return f"{error}{advice}"
    call = mobile_call(reply)
    numbers = numbers_in(call[1]) if call else []
    if wrong := [n for n in numbers if n != int(n) or not 0 <= n <= GRID]:
        return f"a coordinate is a whole number from 0 to {GRID}, not {wrong[0]}"
    return ""


def _call_problem(sample: Sample) -> str:
    parts = parts_of(sample.reply, sample.tools)
    calls = [*map(as_call, parts.calls)]
    names = [tool.get("name") for tool in sample.tools]
    if parts.malformed or any(isinstance(call.arguments, str) for call in calls):
        return "a tool call is malformed"
    unknown = [call.name for call in calls if call.name not in names]
    return f"the reply calls {unknown[0]!r:.60}, which is none of the tools" if unknown else ""

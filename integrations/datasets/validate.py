"""Checking a data set, line by line, before a trainer meets it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from envhub.agents.sampling.tool_calls import parse_calls
from envhub.errors import DataError
from envhub.gui.actions import BadAction
from envhub.gui.geometry import GRID
from envhub.gui.mai_ui import read_reply
from envhub.images import Image
from envhub.integrations.datasets.gui_steps import FINE_SCREEN, mobile_call, numbers_in
from envhub.integrations.datasets.images import Pictures
from envhub.integrations.datasets.readers.chats import read_recording
from envhub.integrations.datasets.readers.lines import read_lines
from envhub.integrations.datasets.readers.phone_rows import action_line
from envhub.integrations.datasets.recordings import ReadContext, RecordedStep, Sample
from envhub.io.tables import Row

_LISTED = 1_000


@dataclass(kw_only=True)
class ValidationReport:
    """What was found. The lists name file and line, and stop at 1,000 entries. The counts go on.

    Attributes:
        errors: What a trainer would refuse, or would learn wrongly.
        warnings: What may be meant, such as a malformed reply that is marked as failed.
    """

    rows: int = 0
    samples: int = 0
    error_count: int = 0
    warning_count: int = 0
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def _add(self, text: str, is_error: bool) -> None:
        self.error_count += is_error
        self.warning_count += not is_error
        if len(listed := self.errors if is_error else self.warnings) < _LISTED:
            listed.append(text)


def validate_dataset(path: str | os.PathLike[str], *, progress: bool = False) -> ValidationReport:
    """Check the structure, pictures and actions of every line of a JSONL file."""
    path = Path(path).expanduser()
    report = ValidationReport()
    whole = set[int]()  # hashes of the pictures that were decoded
    lines = tqdm(read_lines(path), unit=" rows", leave=False, disable=None if progress else True)
    try:
        for line in lines:
            report.rows += 1
            try:
                _check_row(line.row(path), Pictures(path.parent), whole, report)
            except DataError as error:
                report._add(str(error), True)
    except DataError as error:
        report._add(str(error), True)
    if not (report.samples or report.error_count):
        report._add(f"{path} has no samples", True)
    return report


def _check_row(row: Row, pictures: Pictures, whole: set[int], report: ValidationReport) -> None:
    reading = ReadContext()
    steps = read_recording(iter([row]), pictures, reading).steps
    if not steps:
        report._add(f"{row.where}: there is no reply to learn", True)
    if pictures.mislabelled:
        report._add(f"{row.where}: a picture's bytes are of another type than its label", False)
    for step in steps:
        where = row.where + f", step {step.index}" * (len(steps) > 1)
        if not (sample := step.sample):
            report._add(f"{where}: {step.problem}", True)
            continue
        report.samples += 1
        for image in (image for message in sample.prompt for image in message.images):
            if problem := _picture_problem(image, whole):
                report._add(f"{where}: {problem}", True)
        for problem, is_error in _problems(step, sample):
            report._add(f"{where}: {problem}", is_error)


def _picture_problem(image: Image, whole: set[int]) -> str:
    try:
        if hash(image) not in whole:
            image.open()
            whole.add(hash(image))
    except DataError as error:
        return str(error)
    return ""


def _problems(step: RecordedStep, sample: Sample) -> Iterator[tuple[str, bool]]:
    """Each with whether it is an error."""
    prompt = sample.prompt
    reply = sample.reply.content
    if not any(message.role == "user" for message in prompt):
        yield "no user's message comes before the reply", True
    system = prompt[0].content if prompt and prompt[0].role == "system" else ""
    is_phone = '"mobile_use"' in system or ('"mobile_use"' in reply and "<tool_call>" in reply)
    if not reply.strip():
        problem = "the reply is empty"
    elif is_phone and not sample.tools:
        problem = _gui_problem(sample)
    else:
        problem = _call_problem(sample) if sample.tools else ""
    if problem:
        yield problem + " (the step is marked as failed)" * (not step.success), step.success
    elif is_phone and '"coordinate"' in reply and not any(message.images for message in prompt):
        yield "the reply names a point, and the prompt has no picture", False


def _gui_problem(sample: Sample) -> str:
    reply = sample.reply.content
    try:
        read_reply(reply, FINE_SCREEN).action.check_complete()
    except BadAction as error:
        return str(error) + ": `envhub dataset build` converts this form" * bool(
            action_line(sample)
        )
    numbers = numbers_in(call[1]) if (call := mobile_call(reply)) else []
    if wrong := [n for n in numbers if n != int(n) or not 0 <= n <= GRID]:
        return f"a coordinate is a whole number from 0 to {GRID}, not {wrong[0]}"
    return ""


def _call_problem(sample: Sample) -> str:
    _, calls, well_formed = parse_calls(sample.reply.content)
    names = [tool.get("name") for tool in sample.tools]
    if not well_formed or any(isinstance(call.arguments, str) for call in calls):
        return "a tool call is malformed"
    unknown = [call.name for call in calls if call.name not in names]
    return f"the reply calls {unknown[0]!r:.60}, which is none of the tools" if unknown else ""

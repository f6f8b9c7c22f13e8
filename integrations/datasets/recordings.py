"""The one shape that every input is read into, and every output is written from."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from envhub.agents import Agent
from envhub.agents.records.messages import Message, Tools
from envhub.errors import DataError, describe
from envhub.integrations.exports.turns import flaw_of
from envhub.io.tables import CutShort, Row

Coordinates = Literal["auto", "fractions", "grid", "pixels"]

_T = TypeVar("_T")


@dataclass(frozen=True)
class Sample:
    """A prompt, and the reply to train on. `reply.content` is the whole text of the target.

    Attributes:
        template_options: What its row gives to the chat template, such as `enable_thinking`.
    """

    prompt: tuple[Message, ...]
    reply: Message
    tools: Tools = ()
    template_options: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @property
    def flaw(self) -> str:
        """Why SFT does not teach the reply, or an empty string. DPO may still compare it."""
        return flaw_of(self.reply, self.tools)


@dataclass(frozen=True, kw_only=True)
class RecordedStep:
    """One reply of an episode.

    Attributes:
        index: Its place in the episode, from 1.
        sample: None if it can't be learned from, for the reason in `problem`.
        success: Whether the reply was well formed and its action ran, whatever came of the task.
        in_pixels: Whether the reply names pixels, and so depends on the image's size.
    """

    index: int
    sample: Sample | None = None
    problem: str = ""
    action_type: str = ""
    success: bool = True
    in_pixels: bool = False
    message: str = ""
    timestamp: str = ""
    screenshot_path: str = ""


@dataclass(frozen=True, kw_only=True)
class Recording:
    """What one agent did in one episode.

    Attributes:
        source: Where it was read.
        task: Its environment and task. The validation split goes by this.
        start: A name for its start state, to tell the start states of a task apart.
        failed: Whether an error of the agent ended it, or its row rejects it. DPO can reject it,
            and SFT skips it.
        paired: Whether it is one side of a preference pair. Only the other side shares its `start`.
        settings: How its prompts were made, in the form of `Episode.settings`.
    """

    source: str
    task: str
    start: str = ""
    goal: str = ""
    score: float | None = None
    failed: bool = False
    paired: bool = False
    settings: str = ""
    steps: Sequence[RecordedStep] = ()


@dataclass
class ReadContext:
    """How inputs are read, and what was noticed meanwhile.

    Attributes:
        agent: Builds the prompts that were not recorded.
        cut_lines: How many files stopped in the middle of their last line.
    """

    agent: Agent = field(default_factory=Agent)
    load_images: bool = True
    coordinates: Coordinates = "auto"
    phase: str | None = None
    notes: dict[str, None] = field(default_factory=dict)
    cut_lines: int = 0

    def note(self, text: str) -> None:
        self.notes[text] = None

    def until_cut(self, rows: Iterable[_T]) -> Iterator[_T]:
        """The rows before a last line that a crash cut short. Such a line is counted and noted."""
        try:
            yield from rows
        except CutShort as error:
            self.cut_lines += 1
            self.note(str(error))


def step_fields(values: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `RecordedStep` that a row's metadata, or a trajectory's step, states."""
    names = "action_type", "message", "timestamp", "screenshot_path"
    fields: dict[str, Any] = {name: str(values.get(name) or "") for name in names}
    if fields["screenshot_path"].startswith("data:"):
        fields["screenshot_path"] = ""
    fields["in_pixels"] = bool(values.get("in_pixels"))
    return fields | {"success": str(values.get("success")).lower() not in ("false", "0")}


@contextmanager
def naming_row(row: Row) -> Iterator[None]:
    """Turn any error from reading a row into a `DataError` with its file and line."""
    try:
        yield
    except DataError as error:
        if str(error).startswith(row.where):
            raise
        raise row.error(str(error)) from error
    except KeyError as error:
        raise row.error(f"{error} is missing") from error
    except (ValueError, IndexError, TypeError, AttributeError, RecursionError) as error:
        if type(error).__module__.startswith("envhub"):
            raise
        raise row.error(f"a value has the wrong form ({describe(error)})") from error


def fingerprint(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=8).hexdigest()

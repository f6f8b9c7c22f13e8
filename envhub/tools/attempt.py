"""What a reward function, and a tool that asks for it, knows of an episode."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from envhub.tools.calls import Call

TranscriptEntry = dict[str, Any]
"""A `role` and its `content`. A `tool` entry also has `name`, `arguments` and `failed`."""


class FinishedCall(NamedTuple):
    """A call, what the agent was told of it, and whether that was an error."""

    call: Call
    result: str
    failed: bool = False

    @property
    def entry(self) -> TranscriptEntry:
        call = {"name": self.call.name, "arguments": self.call.arguments}
        return {"role": "tool", **call, "content": self.result, "failed": self.failed}


def said(role: Literal["user", "assistant"], text: str) -> TranscriptEntry:
    """The transcript's entry for a message."""
    return {"role": role, "content": text}


@dataclass
class Attempt:
    """One try at one task.

    Attributes:
        task: The task's row. Names are found in any letter case. A CSV file's values are text.
        instruction: The task as the agent was told it.
        answer: What the agent handed in, or in a conversation its latest message. Empty until then.
        calls: Each call that has run, with its arguments by name, and its result.
        state: Whatever the set-up and the tools keep for this episode.
        transcript: All that has happened, in order: what the `user` and the `assistant` said, and
            each `tool` call with its result, also if it failed.
        info: Keys that the set-up, the tools and the reward add to the environment's `info`.
    """

    task: Mapping[str, Any]
    instruction: str = ""
    answer: str = ""
    calls: list[tuple[Call, str]] = field(default_factory=list)
    state: dict[str, Any] = field(default_factory=dict)
    transcript: list[TranscriptEntry] = field(default_factory=list)
    info: dict[str, Any] = field(default_factory=dict)

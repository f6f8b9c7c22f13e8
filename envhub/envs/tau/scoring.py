"""The parts of a score that depend on what was said."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, SupportsFloat

from envhub.errors import Fault
from envhub.tools.attempt import Attempt, TranscriptEntry
from envhub.tools.hooks import run_function

JudgeFunction = Callable[[Attempt], Any]

_PASS_MARK = 0.5


def agent_texts(transcript: Iterable[TranscriptEntry]) -> list[str]:
    return [entry["content"] for entry in transcript if entry["role"] == "assistant"]


def unsaid(must_say: Iterable[str], transcript: Iterable[TranscriptEntry]) -> list[str]:
    """Those of `must_say` that are in no text of the agent, but for commas and letter case."""
    plain = [text.lower().replace(",", "") for text in agent_texts(transcript)]
    return [fact for fact in must_say if not any(fact.lower() in text for text in plain)]


def is_upheld(assertion: str, attempt: Attempt, judge: JudgeFunction) -> bool:
    """Whether the judge finds a sentence true of the conversation. Its failure is a `Fault`."""
    case = replace(
        attempt,
        task={**attempt.task, "assertion": assertion},
        instruction=f"Serve the customer so that this is true: {assertion}",
    )
    score = run_function("the judge", judge, case)
    if not (isinstance(score, SupportsFloat) and 0 <= float(score) <= 1):
        raise Fault(f"the judge gave {score!r:.100}, not a score from 0 to 1")
    return float(score) > _PASS_MARK

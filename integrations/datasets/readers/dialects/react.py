"""ReAct traces, in which one message holds the model's steps and the environment's answers."""

import re
from collections.abc import Iterator

from envhub.agents.records.codec import Json

ACTION = re.compile(r"^Action(?: \d+)?:", re.MULTILINE)

_OBSERVATION = re.compile(
    r"^(Observation(?: \d+)?:.*?)(?=^(?:Thought|Action|Final Answer)(?: \d+)?:|\Z)", re.M | re.S
)
_START = re.compile(r"\s*(Question|Thought|Action)(?: \d+)?:")
_CALL = re.compile(r"^Action(?: \d+)?(?: Input(?: \d+)?:|:\s*(?:[\w.-]+[\[(]|\{|```))", re.M)
_FINAL = re.compile(r"^Final Answer:", re.MULTILINE)


def split_traces(entries: list[Json]) -> Iterator[Json]:
    """The chat with each trace split at its observations, since the loss must not fall on those."""
    is_taught = False
    for entry in entries:
        text = entry["content"] if isinstance(entry["content"], str) else ""
        pieces = _OBSERVATION.split(text)
        if entry["role"] != "assistant":
            is_taught |= len(pieces) > 1 and "Action Input:" in text
        if entry["role"] != "assistant" or entry["tool_calls"] or not _is_trace(pieces, is_taught):
            yield entry
            continue
        for number, piece in enumerate(map(str.strip, pieces)):
            if piece and number % 2:
                yield {"role": "user", "content": piece}
            elif piece:
                yield entry | {"content": piece} | ({"reasoning_content": ""} if number else {})


def _is_trace(pieces: list[str], is_taught: bool) -> bool:
    """Whether a reply, split at its observations, is a trace and not prose with the same labels.

    A trace starts with a label, unless the prompt has taught the format. Its first action is
    written as a call, or it ends in a final answer, or it starts with a thought and goes on after
    the observation.
    """
    first = pieces[0]
    if len(pieces) < 2 or not ACTION.search(first) or first.count("```") % 2:
        return False
    start = _START.match(first)
    if _CALL.search(first):
        return bool(start) or is_taught
    if start is None:
        return False
    goes_on = start[1] == "Thought" and bool(pieces[2])
    return goes_on or any(map(_FINAL.search, pieces[2::2]))

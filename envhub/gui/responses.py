"""What a user or a tool answered. It is the first line of an observation's text."""

import json
from typing import NamedTuple

REFUSAL = "That action is not valid: "
"""How the first line starts after an action that was not taken."""

_LABELS = {"ask_user": "The user says: ", "mcp": "The tool returns: "}


class Response(NamedTuple):
    """The answer to an `ask_user` or `mcp` action. `str` gives its line in the observation."""

    action_type: str
    text: str

    def __str__(self) -> str:
        return _LABELS[self.action_type] + json.dumps(self.text, ensure_ascii=False)


def parse_response(observation: str) -> Response | None:
    """The response with which an observation starts, if it has one."""
    for action_type, label in _LABELS.items():
        if observation.startswith(f'{label}"'):
            return Response(action_type, json.loads(observation.split("\n", 1)[0][len(label) :]))
    return None

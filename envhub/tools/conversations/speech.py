"""Text for the user, as an action beside tool calls."""

import json
from dataclasses import dataclass
from typing import Any

from envhub.actions import ActionSchema
from envhub.tools.calls import BadCall, load_json, read_calls


@dataclass(frozen=True)
class Speech(ActionSchema):
    """The kind of action that says something to the user. A model is not offered it as a tool."""

    def action(self, /, **arguments: Any) -> str:
        """The text itself, or a JSON string of it if it would be read as something else."""
        text = str(arguments["text"])
        return text if read_speech(text) == text else json.dumps(text, ensure_ascii=False)

    def arguments_of(self, action: str) -> dict[str, Any] | None:
        text = read_speech(action)
        return None if text is None else {"text": text}


SPEECH = Speech("say", "<text>", "Any other text goes to the user.", {"text": ""})


def read_speech(action: str) -> str | None:
    """What an action says to the user, or None if it calls tools."""
    try:
        read_calls(action)
    except BadCall:
        quoted = load_json(action)
        return quoted if isinstance(quoted, str) and read_speech(quoted) != quoted else action
    return None

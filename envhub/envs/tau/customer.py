"""The scripted customer of a generated task."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from envhub.tools.conversations.users import STOP

_PATIENCE = 4
_GO_AHEAD = "That is all I can tell you. Please go ahead."
_FAREWELL = f"Thank you, goodbye. {STOP}"
_GIVING_UP = f"I will try again another day. {STOP}"


class Detail(NamedTuple):
    """Something that the customer knows, and tells only when spoken to.

    Attributes:
        cue: A word in lower case by which the agent can ask for it.
        question: How the expert asks for it.
        answer: How the customer tells it.
    """

    cue: str
    question: str
    answer: str


@dataclass(frozen=True)
class Script:
    """What a customer has left to say.

    It answers each message with one detail: the first that the message asks for, or else the next.
    It leaves once it is spoken to after the changes were made, whether they are right or wrong.

    Attributes:
        opening: The first message, which never has enough to act on.
        details: What it has not told yet.
        changes: How many changes of the database it waits for.
        patience: How many more times it answers, once it has told everything.
    """

    opening: str
    details: tuple[Detail, ...]
    changes: int = 1
    patience: int = _PATIENCE

    def reply(self, text: str, changes_made: int) -> tuple[str, Self]:
        """The answer to the agent's text, and the script after it."""
        if changes_made >= self.changes:
            return _FAREWELL, self
        if self.details:
            words = text.lower()
            told = next((detail for detail in self.details if detail.cue in words), self.details[0])
            untold = tuple(detail for detail in self.details if detail is not told)
            return told.answer, replace(self, details=untold)
        if self.patience:
            return _GO_AHEAD, replace(self, patience=self.patience - 1)
        return _GIVING_UP, self

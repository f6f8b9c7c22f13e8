"""What the server needs of a chat API."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator

from pydantic import BeforeValidator

from envhub.agents import Message, Parts
from envhub.agents.hosted.conversation import ModelCall
from envhub.agents.records.codec import Json
from envhub.agents.records.model_calls import ChatRecord
from envhub.integrations.server.apis.settings import Open, Settings
from envhub.integrations.server.responses import RequestError

MAX_MESSAGES = 10_000


class History:
    """An episode's conversations by the ids of their responses, for `previous_response_id`."""

    def __init__(self) -> None:
        self._records: dict[str, ChatRecord] = {}

    def add(self, response_id: str, prompt: tuple[Message, ...], reply: Message) -> None:
        latest = next(reversed(self._records.values()), None)
        self._records[response_id] = ChatRecord.of(latest, prompt, (), reply)

    def messages(self, response_id: str) -> tuple[Message, ...]:
        if record := self._records.get(response_id):
            return record.messages
        raise RequestError(
            400,
            f"previous_response_id {response_id!r:.80} is not known. It must be of the same named "
            "episode, which must not have been idle since: send the whole conversation instead",
            "previous_response_not_found",
        )


class ReplyWriter(ABC):
    """Writes one reply in an API's format: whole, or as the events of a stream."""

    @abstractmethod
    def whole(self, call: ModelCall) -> Json:
        """The response, if it is not streamed."""

    @abstractmethod
    def start(self) -> Iterator[Json]:
        """The events before the first piece."""

    @abstractmethod
    def piece(self, piece: Parts) -> Iterator[Json]:
        """The events of some more reasoning and text."""

    @abstractmethod
    def end(self, call: ModelCall) -> Iterator[Json]:
        """The events after the last piece, which have the tool calls."""

    @abstractmethod
    def error(self, error: RequestError) -> Json:
        """The event that breaks a stream off."""

    def encode(self, event: Json) -> str:
        """A server-sent event."""
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"


class ApiRequest(Open):
    """The body of a request for one reply."""

    model: str = ""
    stream: bool | None = None

    @property
    @abstractmethod
    def shows_reply(self) -> bool:
        """Whether its conversation has an earlier reply."""

    @abstractmethod
    def prompt(self, history: History) -> tuple[Message, ...]:
        """Its messages."""

    @abstractmethod
    def settings(self, max_reply_tokens: int | None) -> Settings:
        """All else that it asks for."""

    @abstractmethod
    def writer(self, history: History) -> ReplyWriter:
        """The writer of its response."""


def text_as_block(block_type: str) -> BeforeValidator:
    """Lets a text stand for a list of one block, without the double errors of a union."""
    return BeforeValidator(lambda v: [{"type": block_type, "text": v}] if isinstance(v, str) else v)


def without_nulls(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}

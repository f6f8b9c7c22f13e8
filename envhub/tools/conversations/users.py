"""Simulated users, and an agent's dialogue with one."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, Self, runtime_checkable

from envhub.components import from_config
from envhub.errors import ConfigError, Fault
from envhub.tools.hooks import find_function, run_function

GREETING = "Hi! How can I help you today?"
"""The line in the agent's name with which a user's chat opens, as in tau2-bench."""

CONVERSATION_STEPS = 50
"""The default limit on a conversation's calls and messages."""

STOP = "###STOP###"
_ENDINGS = (STOP, "###TRANSFER###", "###OUT-OF-SCOPE###")

UserSetting = Sequence[str] | Callable[..., Any] | Mapping[str, Any] | str
"""A user as it is given: its lines, a function or its `module:name`, or an object's config."""

User = tuple[str, ...] | Callable[..., Any]
"""The lines of a script, or a function from messages to text."""


@runtime_checkable
class HasModel(Protocol):
    """A user that asks a model, which all the episodes in a process share."""

    def load(self) -> object:
        """Get the model ready, unless it is."""


def as_user(setting: UserSetting) -> User:
    """The user that a setting stands for."""
    if isinstance(setting, list | tuple):
        if not all(isinstance(line, str) and line.strip() for line in setting):
            raise ConfigError(
                f"each line of a user's script must be text, not {setting!r:.100}: "
                "in YAML, quote words such as Yes"
            )
        return tuple(setting)
    if setting == "script":
        raise ConfigError("user='script' is for a task file that has a column named script")
    if isinstance(setting, Mapping) and "class_path" in setting:
        setting = from_config(dict(setting))
    if not isinstance(setting, str) and not callable(setting):
        raise ConfigError(
            "user must be a list of lines, a function or its module:name, or a ModelUser, not "
            f"{setting!r:.100}. To name a model, use --user model=NAME, or data.user in a config"
        )
    function: Callable[..., Any] = find_function("user", setting)
    try:
        inspect.signature(function).bind([], **_extras(function, {}))
    except TypeError as error:
        raise ConfigError(f"user must take the messages, and may take `task`: {error}") from None
    return function


class Dialogue:
    """One episode's talk with a user.

    A function gets the chat as a model that plays the user would: the agent's texts have the role
    `user`, and its own have the role `assistant`. It never sees the agent's tool calls.

    Args:
        system_prompt: Tells a model how to play the user.
        task: The task's row, for a function that has a parameter named `task`.
        opening: The user's first message, if the task fixes it. Otherwise, call `open`.

    Attributes:
        ended: Whether the user has ended the conversation.
    """

    def __init__(
        self, user: User, system_prompt: str, task: Mapping[str, Any], opening: str | None = None
    ) -> None:
        self._user = user
        self._task = task
        self._chat: tuple[tuple[str, str], ...] = (("system", system_prompt),)
        if opening is not None:
            self._chat += (("user", GREETING), ("assistant", opening))
        self._replies = 0
        self.ended = False
        if isinstance(user, HasModel):
            user.load()

    def open(self) -> str:
        """The user's first message. Raises a `Fault` if that already ends the conversation."""
        opening = self.reply(GREETING)
        if self.ended:
            raise Fault(f"the user ended the conversation before it began: {opening!r:.100}")
        return opening

    def reply(self, text: str) -> str:
        """The user's answer to the agent's text. Raises a `Fault` if the user can't give one."""
        chat = (*self._chat, ("user", text))
        answer = self._ask(chat)
        self._chat = (*chat, ("assistant", answer))
        self._replies += 1
        self.ended = any(ending in answer for ending in _ENDINGS)
        return answer

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return copy.copy(self)  # the user is shared, and nothing else is changed in place

    def _ask(self, chat: Sequence[tuple[str, str]]) -> str:
        user = self._user
        if isinstance(user, tuple):
            return user[self._replies] if self._replies < len(user) else STOP
        messages = [{"role": role, "content": text} for role, text in chat]
        answer = run_function("the user", partial(user, **_extras(user, self._task)), messages)
        if answer is None:
            return STOP
        if not (isinstance(answer, str) and answer.strip()):
            raise Fault(f"the user gave {answer!r:.100}, in place of a message")
        return answer


def _extras(function: Callable[..., Any], task: Mapping[str, Any]) -> dict[str, Any]:
    return {"task": task} if "task" in inspect.signature(function).parameters else {}

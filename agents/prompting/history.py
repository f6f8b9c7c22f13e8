"""The part of an episode that a prompt shows, rendered as messages."""

import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from envhub.agents.records.episodes import Turn
from envhub.agents.records.messages import Message
from envhub.agents.runtime.session import PromptContext, Session


class _Dialogue(NamedTuple):
    """The messages for `turns` and the `current` observation, cached under `key`."""

    key: object
    turns: list[Turn]
    current: tuple[str, Sequence[str]]
    messages: list[Message]

    def leads_to(self, key: object, turns: list[Turn]) -> bool:
        """Whether `turns` are the cached turns and one more, which answers `current`."""
        if not turns or key != self.key:
            return False
        *earlier, last = turns
        return (last.observation, last.actions) == self.current and earlier == self.turns


def reply_of(turn: Turn) -> Message:
    """A turn's reply as a message, with the parts that were recorded for it."""
    if turn.chat and turn.chat.reply.content == turn.reply:
        return turn.chat.reply
    return Message("assistant", turn.reply)


def shows_history(template: str) -> bool:
    """Whether a turn's template has `{history}`, which makes the whole prompt one user message."""
    return any(field == "history" for _, field, _, _ in string.Formatter().parse(template))


@dataclass
class PromptHistory:
    """What a memory recalled and the current observation, for a reply format to lay out.

    Attributes:
        step: The number of the current turn, from 1. `turns` are the turns just before it.
        note: The memory's note and a blank line, or nothing. It goes before the first message.
        turn_prompt: The template for an observation. It and the rest are the agent's settings.
    """

    session: Session | PromptContext
    turns: list[Turn]
    step: int
    note: str
    turn_prompt: str
    unchanged_text: str | None
    screenshots: int

    def views(self, hides_image: Callable[[str], object] | None = None) -> list[Message]:
        """A user message for each observation. Only the latest keep their screenshots."""
        session = self.session
        states = [(turn.observation, turn.actions, turn.image) for turn in self.turns]
        states.append((session.observation, session.info["actions"], session.image))
        views = []
        room = self.screenshots
        for age, (observation, actions, image) in enumerate(reversed(states)):
            is_hidden = hides_image and hides_image(observation)
            images = (image,) if image and room and not is_hidden else ()
            text = self._render(observation, actions, self.step - age)
            views.append(Message("user", text, images))
            room -= len(images)
        return views[::-1]

    def as_one_message(self, turn_template: str) -> Message:
        """The current turn's message, with the earlier turns as its `{history}`."""
        session = self.session
        entries = [
            turn_template.format(step=step, observation=turn.observation, action=turn.action)
            for step, turn in enumerate(self.turns, self.step - len(self.turns))
        ]
        history = "\n".join(entries) or "(none)"
        text = self._render(session.observation, session.info["actions"], self.step, history)
        images = [*filter(None, [*(turn.image for turn in self.turns), session.image])]
        latest = images[max(len(images) - self.screenshots, 0) :]
        return Message("user", self.note + text, tuple(latest))

    def dialogue(
        self, feedback: Callable[[Turn, str], list[Message]], cache_key: object
    ) -> list[Message]:
        """The first observation, and then each reply with the `feedback` on it.

        It extends the previous turn's dialogue if it can, or an episode would take quadratic time.
        `cache_key` must hold all that `feedback` depends on.
        """
        session = self.session
        settings = self.turn_prompt, self.unchanged_text, self.screenshots
        key = cache_key, settings, session.info["instruction"], self.step - len(self.turns)
        cached = session.notes.get(_Dialogue)
        if cached and not session.image and cached.leads_to(key, self.turns):
            new_turns = self.turns[-1:]
            text = self._render(session.observation, session.info["actions"], self.step)
            views = [Message("user", text)]
            messages = list(cached.messages)
        else:
            new_turns = self.turns
            first, *views = self.views()
            messages = [first]
        steps = range(self.step - len(views) + 1, self.step + 1)
        for turn, view, step in zip(new_turns, views, steps, strict=True):
            messages.append(reply_of(turn))
            messages += feedback(turn, self._text_after(turn, view, step))
            if view.images:
                messages[-1] = replace(messages[-1], images=view.images)
        if not session.image:  # a screenshot leaves the prompt after some turns
            current = session.observation, session.info["actions"]
            session.notes[_Dialogue] = _Dialogue(key, self.turns, current, messages)
        first, *later = messages
        return [replace(first, content=self.note + first.content) if self.note else first, *later]

    def _text_after(self, turn: Turn, view: Message, step: int) -> str:
        if self.unchanged_text is None or self.session.image:
            return view.content
        is_same = view.content == self._render(turn.observation, turn.actions, step)
        return self.unchanged_text if is_same else view.content

    def _render(
        self, observation: str, actions: Sequence[str], step: int, history: str = ""
    ) -> str:
        return self.turn_prompt.format(
            observation=observation,
            actions="\n".join(actions) or "any text",
            instruction=self.session.info["instruction"],
            step=step,
            history=history,
        )

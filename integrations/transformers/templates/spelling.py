"""A reply as the model itself would write it: a target for SFT, or a choice of a constraint."""

import itertools
import re
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from envhub.actions import as_pattern, literal_parts
from envhub.agents.records.messages import Message, Parts, Tools
from envhub.agents.records.model_calls import Constraint
from envhub.agents.sampling.markup import PLAIN, THINK
from envhub.agents.sampling.reply_parts import message_from_parts, parts_of
from envhub.agents.sampling.tool_calls import CLOSE, OPEN
from envhub.errors import ModelError
from envhub.integrations.transformers.templates.entries import EntryWriter
from envhub.integrations.transformers.templates.probes import (
    QUESTION,
    TEXT,
    TOOL,
    after_question,
    first_token,
)

_EMPTY_BLOCK = THINK.open + THINK.close
_TEXT_SLOT = "ProbeSlot"
_BARE_SLOT = "8071946253104"  # a value without quotes, which must be JSON and survive a template


class Spelling(NamedTuple):
    """A reply as a model writes it.

    Attributes:
        opening: How the prompt must end. It differs from the prompt's own `opening` only if that
            has closed the reasoning, and the template shows this reply's.
        text: What the model samples, without the token that ends it.
        end: That token.
    """

    opening: str
    text: str
    end: str


class Speller:
    """Has a chat template spell replies, and takes off what the prompt has written of them."""

    def __init__(self, writer: EntryWriter, stops: Collection[str]) -> None:
        self._writer = writer
        self._dialect = writer.dialect
        self._markup = writer.dialect.markup
        self._stops = stops
        start, close = map(re.escape, self._markup.marks)
        self._block = re.compile(rf"\s*(?:{start}.*?)?{close}\s*", re.DOTALL)
        self._frame = lru_cache(16)(self._find_frame)
        self._call_choice = lru_cache(1 << 14)(self._spell_call_choice)

    def spell(self, reply: Message, opening: str, tools: Tools | None) -> Spelling:
        """The reply after a prompt with this `opening`. Any reasoning is one closed block.

        Calls in its content are spelled anew only if `tools` is given.
        """
        is_open = self._markup.is_open(opening)
        is_closed = bool(opening) and not is_open
        parts = parts_of(reply, tools)
        has_block = bool(parts.reasoning or PLAIN.split(reply.content).reasoned)
        if is_closed and not self._dialect.takes_reasoning:  # there is no place for reasoning
            parts = Parts(parts.text, calls=parts.calls)
            reply = message_from_parts(parts)
        elif parts.cut_off or (is_open and not parts.reasoned):  # its block must be written anew
            parts = Parts(parts.text, parts.reasoning, parts.calls)
            reply = message_from_parts(parts)

        text, end = self._as_finished(reply, parts)
        reasoning = self._writer.escape_reply(parts.reasoning)
        block = self._block.match(text)
        answer = text[block.end() :] if block else text
        shows_block = bool(block) and reasoning in text
        if is_closed:
            if text.startswith(opening) or not (shows_block and reasoning):
                return Spelling(opening, answer, end)
            opening = text[: text.index(reasoning)]
        elif not shows_block and (is_open or (has_block and self._dialect.takes_reasoning)):
            text = self._new_block(reasoning, opening) + answer
        return Spelling(opening, self._after(opening, text), end)

    def constraint(self, constraint: Constraint, opening: str, has_tools: bool) -> Constraint:
        """A constraint whose choices are in the plain convention, in the model's own markup."""
        has_calls = has_tools and self._dialect.takes_calls
        text = "\n".join(constraint.choices)
        is_plain = all(self._frame(b, opening) == (b, "") for b in ("", _EMPTY_BLOCK))
        if is_plain and not has_calls and not self._writer.escape_reply.finds(text):
            return constraint
        choices = (self._choice(choice, opening, has_calls) for choice in constraint.choices)
        return replace(constraint, choices=tuple(choices))

    def _as_finished(self, reply: Message, parts: Parts) -> tuple[str, str]:
        """The text and the end that the template gives a chat's last message."""
        template = self._writer.template
        ids = (f"call{number:05}" for number in itertools.count())
        entry = self._writer.reply(reply, parts, ids)
        calls = entry.get("tool_calls", ())
        if len(calls) > 1 and not self._dialect.takes_several_calls:
            raise ModelError(
                f"{template.name} takes one tool call in a reply, and a reply has {len(calls)}: "
                "leave such samples out, or set max_actions to 1"
            )
        chat = template.apply([template.entry("user", QUESTION), entry], [TOOL] if calls else ())
        text = after_question(chat).removeprefix(self._dialect.header)
        if end := first_token(text, self._stops):
            return text.partition(end)[0], end
        end = self._dialect.call_end if calls else self._dialect.end
        return text if self._markup.trail else text.rstrip(), end

    def _after(self, opening: str, text: str) -> str:
        """A reply without the opening, which a prompt may space differently."""
        if text.startswith(opening):
            return text.removeprefix(opening)
        return text.lstrip().removeprefix(self._markup.marks.open).lstrip()

    def _new_block(self, reasoning: str, opening: str) -> str:
        """A block of reasoning, for a template that leaves it out of a finished reply."""
        start, close = self._markup.marks
        if self._markup.marks == THINK and opening != start:
            return f"{start}\n{reasoning}\n{close}\n\n"
        gap = "\n" if start[-1].isalpha() else ""
        return f"{start}{gap}{reasoning}{gap * bool(reasoning)}{close}"

    def _choice(self, choice: str, opening: str, has_calls: bool) -> str:
        if has_calls and choice.startswith(as_pattern(OPEN)) and choice.endswith(CLOSE):
            return self._call_choice(choice, opening)
        answer = choice.removeprefix(as_pattern(_EMPTY_BLOCK))
        before, after = self._frame(_EMPTY_BLOCK * (answer != choice), opening)
        return as_pattern(before) + self._writer.escape_reply(answer) + as_pattern(after)

    def _find_frame(self, block: str, opening: str) -> tuple[str, str]:
        """What comes before and after the text of a reply that starts with `block`."""
        before, _, after = self._sampled(block + TEXT, opening, None).partition(TEXT)
        return before, after

    def _spell_call_choice(self, choice: str, opening: str) -> str:
        """The pattern of a call. Stand-ins for its free values go through the template."""
        text, *rest = literal_parts(choice)
        for literal in rest:
            is_quoted = re.sub(r"\\.", "", text).count('"') % 2
            text += (_TEXT_SLOT if is_quoted else _BARE_SLOT) + literal
        if PLAIN.split(text).as_parts(()).malformed:
            return self._writer.escape_reply(choice)
        pattern = as_pattern(self._sampled(text, opening, ()))
        return re.sub(f" ?{_BARE_SLOT}", "<value>", pattern).replace(_TEXT_SLOT, "<text>")

    def _sampled(self, content: str, opening: str, tools: Tools | None) -> str:
        """The text of a choice. It names its end unless that is the usual one."""
        _, text, end = self.spell(Message("assistant", content), opening, tools)
        return text if end == self._dialect.end else text + end

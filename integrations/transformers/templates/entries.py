"""Messages in the form that one chat template takes."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from envhub.agents.records.messages import Message, Parts, ToolCall, Tools
from envhub.agents.sampling.inline_tools import merged, results_as_users, with_tool_list
from envhub.agents.sampling.markup import PLAIN, PLAIN_MARKS, THINK
from envhub.agents.sampling.reply_parts import parts_of
from envhub.agents.sampling.tool_calls import OPEN, as_call, write_call
from envhub.integrations.transformers.templates.jinja import Entry, JinjaTemplate, call_entry
from envhub.integrations.transformers.templates.probes import Dialect
from envhub.integrations.transformers.templates.vocabulary import Escaper

_CALL_ID = re.compile(r"[A-Za-z0-9]{9}")  # what Mistral's templates demand
_BARE_TOOL = {"description": "", "parameters": {"type": "object", "properties": {}}}


@dataclass(frozen=True)
class EntryWriter:
    """Fits a chat to a template's `Dialect`, and escapes its texts.

    Attributes:
        escape: For the texts of users and tools, which may have no special token.
        escape_system: For a system message, which may also name the marks of reasoning and calls.
        escape_reply: For a model's texts, which may have any but those that frame a turn.
    """

    template: JinjaTemplate
    dialect: Dialect
    escape: Escaper
    escape_system: Escaper
    escape_reply: Escaper

    def chat(
        self, messages: Sequence[Message], tools: Tools, as_spelled: bool = False
    ) -> tuple[list[Entry], Tools]:
        """The entries and the tools for the template.

        With `as_spelled`, what follows a reply's reasoning is passed as it was written, as text.
        """
        offered = tools
        if not self.dialect.takes_results:
            messages = results_as_users(self._with_calls_apart(messages, tools))
        if not self.dialect.takes_tools:
            messages = with_tool_list(messages, tools)
            tools = ()
        entries = list[Entry]()
        ids = (f"call{number:05}" for number in itertools.count())
        for message, results in _with_results(self._fitted(messages)):
            if message.role != "assistant":
                entries += map(self._other, (message, *results))
            elif as_spelled and (not results or self.dialect.takes_spelled_calls):
                entries += [self._as_spelled(message), *self._results(results, (), ids)]
            else:
                entries += self._exchange(message, results, offered, ids)
        if not self.dialect.takes_bare_tools:
            tools = [_BARE_TOOL | dict(tool) for tool in tools]
        return entries, self.escape.within(tools)

    def reply(self, message: Message, parts: Parts, ids: Iterator[str]) -> Entry:
        """The entry of a reply, with its reasoning and calls apart if the template takes that."""
        if not (parts.reasoning or parts.reasoned or parts.cut_off or parts.calls):
            # A template that gets no reasoning looks for some in the text.
            is_mistakable = self.dialect.takes_reasoning and THINK.close in parts.text
            return self._entry(message.content, "" if is_mistakable else None)
        are_whole = not any(isinstance(call.arguments, str) for call in map(as_call, parts.calls))
        if parts.calls and are_whole and self.dialect.takes_calls:
            return self._with_listed_calls(parts, ids)
        return self._with_calls_as_text(message, parts)

    def _with_listed_calls(self, parts: Parts, ids: Iterator[str]) -> Entry:
        text = parts.text
        reasoning = parts.reasoning
        if not self.dialect.takes_text_with_calls:
            reasoning = f"{reasoning}\n\n{text}".strip() if self.dialect.takes_reasoning else ""
            text = ""
        listed = [
            call_entry(
                call.id if _CALL_ID.fullmatch(call.id) else next(ids),
                self.escape_reply(call.name),
                self.escape_reply.within(as_call(call).arguments),
                self.dialect.takes_objects,
            )
            for call in parts.calls
        ]
        return self._entry(text, reasoning or None, has_calls=True) | {"tool_calls": listed}

    def _with_calls_as_text(self, message: Message, parts: Parts) -> Entry:
        """The entry of a reply that has no calls, or has them in the plain convention."""
        if parts.calls and OPEN not in message.content:
            written = [write_call(call.name, call.arguments) for call in map(as_call, parts.calls)]
            answer = "\n".join(filter(None, [parts.text, *written]))
        elif self._keeps_text(message):
            return self._entry(message.content)
        else:
            answer = PLAIN.split(message.content).answer.strip() if parts.calls else parts.text
        has_block = parts.reasoning or message.content.strip() != answer
        return self._entry(answer, parts.reasoning if has_block else None)

    def _keeps_text(self, reply: Message) -> bool:
        """Whether the reply's reasoning can stay in its text, in the marks that it has."""
        own = self.dialect.markup.marks
        others = tuple(marks.open for marks in PLAIN_MARKS if marks != own)
        return not (self.dialect.takes_reasoning or reply.content.lstrip().startswith(others))

    def _as_spelled(self, reply: Message) -> Entry:
        split = PLAIN.split(reply.content)
        if split.answer == reply.content or not self.dialect.takes_reasoning:
            return self._entry(reply.content)
        return self._entry(split.answer.lstrip(), split.reasoning)

    def _entry(self, text: str, reasoning: str | None = None, has_calls: bool = False) -> Entry:
        """A reply's entry. `reasoning` is None if it has no block, not even an empty block."""
        if reasoning is not None and not self.dialect.takes_reasoning:
            block = reasoning.join(self.dialect.markup.marks)
            text = f"{block}\n{text}" if reasoning and text else block + text
            reasoning = None
        if not (text or has_calls or self.dialect.takes_empty):
            text = " "
        reasoning = reasoning and self.escape_reply(reasoning)
        return self.template.entry("assistant", self.escape_reply(text), reasoning=reasoning)

    def _exchange(
        self, reply: Message, results: Sequence[Message], tools: Tools, ids: Iterator[str]
    ) -> list[Entry]:
        """A reply and the results of its calls, a call at a time if the template needs that."""
        parts = parts_of(reply, tools if results else None)
        entry = self.reply(reply, parts, ids)
        calls = entry.get("tool_calls", ())
        if not calls and self.dialect.takes_calls:  # it would fail on the results, or hide them
            return [entry, *map(self._other, results_as_users(results))]
        answers = self._results(results, calls, ids, parts.calls)
        if len(calls) < 2 or self.dialect.takes_several_calls:
            return [entry, *answers]
        entries = list[Entry]()
        for call in calls:
            entries.append(entry | {"tool_calls": [call]})
            entries += [answer for answer in answers if answer["tool_call_id"] == call["id"]]
            entry = self._entry("", has_calls=True)
        return entries

    def _results(
        self,
        results: Sequence[Message],
        calls: Sequence[Entry],
        ids: Iterator[str],
        own: Sequence[ToolCall] = (),
    ) -> list[Entry]:
        """Each result with the id and the name of its call: the one that it names, or the next."""
        places = {call.id: place for place, call in enumerate(own) if call.id}
        entries = []
        for number, result in enumerate(results):
            entry = self.template.entry("tool", self.escape(result.content), len(result.images))
            if calls:
                call = calls[min(places.get(result.call_id, number), len(calls) - 1)]
                entry |= {"tool_call_id": call["id"], "name": call["function"]["name"]}
            entries.append(entry if calls else entry | {"tool_call_id": next(ids)})
        return entries

    def _other(self, message: Message) -> Entry:
        escape = self.escape_system if message.role == "system" else self.escape
        return self.template.entry(message.role, escape(message.content), len(message.images))

    def _with_calls_apart(self, messages: Sequence[Message], tools: Tools) -> list[Message]:
        """The messages, in which each reply that results follow has its parts."""
        return [
            replace(message, parts=parts_of(message, tools))
            if message.role == "assistant" and following and following.role == "tool"
            else message
            for message, following in itertools.zip_longest(messages, messages[1:])
        ]

    def _fitted(self, messages: Sequence[Message]) -> Sequence[Message]:
        """The messages, merged into user messages where the template can't take them apart."""
        dialect = self.dialect
        if dialect.takes_system and dialect.takes_repeats:
            return messages
        fitted = list[Message]()
        for message in messages:
            if message.role == "system" and not dialect.takes_system:
                message = replace(message, role="user")
            if message.role == "user" and fitted and fitted[-1].role == "user":
                message = merged(fitted.pop(), message, "\n\n")
            fitted.append(message)
        return fitted


def _with_results(messages: Sequence[Message]) -> list[tuple[Message, list[Message]]]:
    """Each message with the tool messages that follow it."""
    grouped = list[tuple[Message, list[Message]]]()
    for message in messages:
        if message.role == "tool" and grouped:
            grouped[-1][1].append(message)
        else:
            grouped.append((message, []))
    return grouped

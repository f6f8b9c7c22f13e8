"""Finding out what a chat template does, by rendering small chats with it."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass

from envhub.agents.records.messages import Tools
from envhub.agents.records.model_calls import shared_length
from envhub.agents.sampling.markup import ANALYSIS, CHANNEL, PLAIN_MARKS, THINK, Marks, Markup
from envhub.agents.sampling.tool_calls import parse_calls
from envhub.errors import ModelError
from envhub.integrations.transformers.templates.jinja import Entry, JinjaTemplate, call_entry

QUESTION = "ProbeQuestion"
TEXT = "ProbeText"
REASONING = "ProbeReasoning"
_VALUE = "Probe Value"
ARGUMENTS = {"code": _VALUE, "digits": "42", "size": 3, "exact": True, "more": {"tags": ["a", 1]}}
_TYPES = {str: "string", int: "integer", bool: "boolean", dict: "object"}
TOOL = {
    "name": "probe_tool",
    "description": "?",
    "parameters": {
        "type": "object",
        "properties": {
            name: {"type": _TYPES[type(value)], "description": "?"}
            for name, value in ARGUMENTS.items()
        },
        "required": [*ARGUMENTS],
    },
}
TAG = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")

_RESULT = "ProbeResult"
_SYSTEM = "ProbeSystem"
_CALL_ID = "call00000"
_KNOWN_MARKS = (*PLAIN_MARKS, Marks("<|channel>thought", "<channel|>"))
_REASONING_TAG = re.compile(r"<([\w:]*(?:think|thought|reason)\w*)>\s*$", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """What a chat template takes and writes.

    Attributes:
        header: What it writes between a user's text and a reply, without the markup's `opening`.
        end: The token that ends a reply of text.
        call_end: The token that ends a reply with calls.
        takes_reasoning: Whether it decides on reasoning. If not, that is part of a reply's text.
        takes_system: Whether it shows a system message.
        takes_repeats: Whether two user messages may follow each other.
        takes_empty: Whether a reply may be empty.
        takes_tools: Whether it lists the tools. If not, they go into the first message.
        takes_results: Whether it shows tools' results. If not, they go into user messages.
        takes_bare_tools: Whether a tool may lack its description and its parameters.
        takes_calls: Whether it spells tool calls. If not, they are part of a reply's text.
        takes_objects: Whether a call's arguments are an object. If not, they are JSON text.
        takes_several_calls: Whether it shows more than one call in a reply.
        takes_text_with_calls: Whether it shows a reply's text before the calls.
        takes_spelled_calls: Whether it shows a result after a reply whose calls are only text.
    """

    markup: Markup
    header: str
    end: str
    call_end: str
    takes_reasoning: bool
    takes_system: bool
    takes_repeats: bool
    takes_empty: bool
    takes_tools: bool
    takes_results: bool
    takes_bare_tools: bool
    takes_calls: bool
    takes_objects: bool
    takes_several_calls: bool
    takes_text_with_calls: bool
    takes_spelled_calls: bool


class Probes:
    """Renders small chats that start with `QUESTION`, and works out the template's `Dialect`.

    Args:
        stops: The tokens that end a reply, as far as the model's own files say.

    Attributes:
        prompt: The prompt for a reply to `QUESTION`.
        chat: A chat with every role but tools. It is empty if the template fails on that.
        call: What follows `QUESTION` if the reply is a call of `TOOL`.
    """

    def __init__(self, template: JinjaTemplate, stops: Collection[str]) -> None:
        self._template = template
        self._stops = stops
        added = template.tokenizer.added_tokens_decoder.values()
        self._added = {token.content for token in added}
        self._special = {token.content for token in added if token.special} | {*stops}
        self._user = template.entry("user", QUESTION)
        self.prompt = template.apply([self._user], open_reply=True)
        self._plain = after_question(template.apply([self._user, self._reply(TEXT)]))
        if TEXT not in self._plain:
            raise ModelError(f"{template.name} does not show the text of messages")
        self._reasoned = self._after(self._reply(TEXT, REASONING))
        self._takes_objects = not self._needs_json_text()
        self.call = self._after(self._calling(), tools=[TOOL])
        self.chat = self._shown(self._user, self._reply(TEXT), self._user, open_reply=True)

    def dialect(self) -> Dialect:
        """All that the probes show."""
        marks = self._marks()
        header = self._header(marks)
        end, trail = self._ending(marks)
        entry = self._template.entry
        shows_tools = str(TOOL["name"]) in self._shown(self._user, tools=[TOOL], open_reply=True)
        answered = self._with_results(self._calling(), 1)
        is_readable = bool(parse_calls(self.call.removeprefix(header)).calls)
        takes_calls = str(TOOL["name"]) in self.call and (shows_tools or is_readable)
        is_complete = shows_tools and self._shows_results(2)
        several = self._after(self._calling(count=2), tools=[TOOL])
        with_text = self._after(self._calling(TEXT, REASONING), tools=[TOOL])
        return Dialect(
            markup=Markup(marks, self._lead(marks, header), trail),
            header=header,
            end=end,
            call_end=self._call_end(header, end, answered) if takes_calls else end,
            takes_reasoning=self._takes_reasoning(marks),
            takes_system=_SYSTEM in self._shown(entry("system", _SYSTEM), self._user),
            takes_repeats=TEXT in self._after(entry("user", TEXT)),
            takes_empty=bool(self._after(self._reply(""), self._user)),
            takes_tools=shows_tools if takes_calls else is_complete,
            takes_results=_RESULT in answered if takes_calls else is_complete,
            takes_bare_tools=bool(self._shown(self._user, tools=[{"name": "bare"}])),
            takes_calls=takes_calls,
            takes_objects=self._takes_objects,
            takes_several_calls=several.count(_VALUE) == 2,
            takes_text_with_calls=TEXT in with_text.partition(_VALUE)[0],
            takes_spelled_calls=self._shows_results(1),
        )

    def _marks(self) -> Marks:
        """The marks around reasoning.

        In this order, they are known marks that the template writes, whatever it puts around a
        reply's reasoning, a tag that ends its prompt, or known marks in its code or vocabulary.
        """
        tail = after_question(self.prompt)
        called = self._after(self._calling("", REASONING), tools=[TOOL])
        written = tail + self._plain + self._reasoned + called
        if CHANNEL in self._plain:
            return ANALYSIS
        for marks in _KNOWN_MARKS:
            if marks.open in written or marks.close in written:
                return marks
        before, is_shown, after = self._reasoned.partition(REASONING)
        if is_shown and (close := after.partition(TEXT)[0].strip()):
            own = before.removeprefix(tail) if before.startswith(tail) else ""
            last = [before[tag.start() :] for tag in TAG.finditer(before)][-1:]
            if start := own.strip() or "".join(last).strip():
                return Marks(start, close)
        if tag := _REASONING_TAG.search(tail):
            return Marks(f"<{tag[1]}>", f"</{tag[1]}>")
        places = (self._template.source, self._added)
        return next((m for place in places for m in _KNOWN_MARKS if m.close in place), THINK)

    def _takes_reasoning(self, marks: Marks) -> bool:
        """Whether it shows a reasoning field, or else drops or doubles a block in the text."""
        if REASONING in self._reasoned or marks == ANALYSIS:
            return True
        inline = self._after(self._reply(f"{marks.open}{REASONING}{marks.close}{TEXT}"))
        return REASONING not in inline or inline.count(marks.close) > 1

    def _needs_json_text(self) -> bool:
        """Whether it pastes a call's arguments in, so that an object fails or shows as Python."""

        def shown(as_object: bool) -> str:
            call = call_entry(_CALL_ID, str(TOOL["name"]), ARGUMENTS, as_object)
            return self._after(self._reply("") | {"tool_calls": [call]}, tools=[TOOL])

        with_object = shown(as_object=True)
        is_wrong = not with_object or str(ARGUMENTS) in with_object
        return is_wrong and json.dumps(ARGUMENTS) in shown(as_object=False)

    def _header(self, marks: Marks) -> str:
        """What a prompt and a finished reply share. A prompt may go on with words, but no tags."""
        tail = after_question(self.prompt)
        header = tail.removesuffix(Markup(marks).opening(tail))
        if self._plain.startswith(header):
            return header
        shared = header[: shared_length(header, self._plain)]
        if re.search(r"[<>\[\]]", header[len(shared) :]):
            raise ModelError(
                f"{self._template.name} asks for a reply with {tail!r}, but starts a finished one "
                f"with {self._plain.partition(TEXT)[0]!r}"
            )
        return shared

    def _lead(self, marks: Marks, header: str) -> str:
        lead = self._plain.removeprefix(header).partition(TEXT)[0]
        return "" if marks.close in lead or marks == ANALYSIS else lead

    def _ending(self, marks: Marks) -> tuple[str, str]:
        """The token that ends a reply of text, and what comes between the text and that token."""
        closing = self._plain.partition(TEXT)[2]
        ends = {token for token in self._special if token not in marks.close}
        if end := first_token(closing, ends):
            return end, closing.partition(end)[0]
        following = after_question(self.chat).partition(TEXT)[2].partition(QUESTION)[0]
        end = first_token(following, ends)
        if end and following.startswith(closing + end):  # GLM ends with the next speaker's token
            return end, closing
        if self._template.tokenizer.eos_token is None:
            raise ModelError("the tokenizer has no token that ends a reply: set its eos_token")
        return str(self._template.tokenizer.eos_token), closing if closing.strip() else ""

    def _call_end(self, header: str, end: str, answered: str) -> str:
        """The token that ends a reply with calls, which may be the first of the result's turn."""
        call = self.call.removeprefix(header).rstrip()
        if stop := first_token(call, {end, *self._stops}):
            return stop
        for token in filter(call.endswith, self._special):
            parts = Markup(self._marks()).split(call.removesuffix(token)).as_parts([TOOL])
            if parts.calls and not parts.malformed:
                return token
        following = after_question(answered).partition(call[-12:])[2].partition(_RESULT)[0]
        return first_token(following, self._special) or end

    def _shows_results(self, count: int) -> bool:
        return _RESULT in self._with_results(self._reply(TEXT), count)

    def _with_results(self, reply: Entry, count: int) -> str:
        result = self._template.entry("tool", _RESULT)
        result |= {"tool_call_id": _CALL_ID, "name": TOOL["name"]}
        return self._shown(self._user, reply, *[result] * count, tools=[TOOL], open_reply=True)

    def _reply(self, text: str, reasoning: str | None = None) -> Entry:
        return self._template.entry("assistant", text, reasoning=reasoning)

    def _calling(self, text: str = "", reasoning: str | None = None, count: int = 1) -> Entry:
        call = call_entry(_CALL_ID, str(TOOL["name"]), ARGUMENTS, self._takes_objects)
        return self._reply(text, reasoning) | {"tool_calls": [call] * count}

    def _after(self, *entries: Entry, tools: Tools = ()) -> str:
        return after_question(self._shown(self._user, *entries, tools=tools))

    def _shown(self, *entries: Entry, tools: Tools = (), open_reply: bool = False) -> str:
        """The text of a chat, or nothing if the template fails on it."""
        try:
            return self._template.apply(entries, tools, open_reply)
        except ModelError:
            return ""


def after_question(text: str) -> str:
    """What follows the first `QUESTION`. What precedes it may change with the tools and the day."""
    return text.partition(QUESTION)[2]


def first_token(text: str, tokens: Collection[str]) -> str:
    """The token that comes first in `text`, or nothing."""
    found = [token for token in tokens if token and token in text]
    return min(found, key=lambda token: (text.index(token), -len(token)), default="")

"""The parser that splits a reply into its reasoning, its text and its tool calls.

A `Markup` says how one model marks these parts. `PLAIN` reads text that has no chat template.
"""

import json
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from envhub.agents.records.messages import Message, Parts, ToolCall, Tools
from envhub.agents.sampling.tool_calls import parse_calls, write_call

CHANNEL = "<|channel|>"
_CHANNEL_BODY = "<|message|>"
_CHANNEL_BREAK = re.compile(r"<\|(?:end|call|return)\|>|<\|start\|>assistant")
_WORD_BEFORE = re.compile(r"\w |[(\[]$")
_WORD_AFTER = re.compile(r" [a-z]|[.,;:)\]]|$")
_RECIPIENT = re.compile(r"\bto=(?:functions\.)?([^\s<]+)")


class Marks(NamedTuple):
    """The texts that open and close a block of reasoning."""

    open: str
    close: str


THINK = Marks("<think>", "</think>")
PLAIN_MARKS = (THINK, Marks("[THINK]", "[/THINK]"))
"""The marks that are read in any text, whichever model wrote it."""
ANALYSIS = Marks(f"{CHANNEL}analysis{_CHANNEL_BODY}", "<|end|><|start|>assistant")
"""The marks of gpt-oss, whose reply is a series of messages that each name a channel."""


class Split(NamedTuple):
    """A reply's reasoning, and the `answer` after it, which is spelled as it was written.

    The flags mean what they do in `Parts`.
    """

    answer: str
    reasoning: str = ""
    reasoned: bool = False
    cut_off: bool = False

    def then(self, later: "Split") -> "Split":
        """This split, followed by a split of its answer."""
        reasoning = "\n".join(filter(None, (self.reasoning, later.reasoning)))
        reasoned = (self.reasoned or later.reasoned) and not later.cut_off
        return Split(later.answer, reasoning, reasoned, self.cut_off or later.cut_off)

    def as_parts(self, tools: Tools | None) -> Parts:
        """The parts. If `tools` is None, any calls stay in the text."""
        parts = Parts(self.answer.strip(), self.reasoning, (), self.cut_off, False, self.reasoned)
        return parts if tools is None else with_calls(parts, tools)

    def as_text(self) -> str:
        """The reply in the plain convention."""
        if self.cut_off:
            return THINK.open + self.reasoning.replace(THINK.close, "")
        if not (self.reasoning or self.reasoned):
            return self.answer
        return f"{THINK.open}{self.reasoning}{THINK.close}\n{self.answer.lstrip()}"


@dataclass(frozen=True)
class Markup:
    """How a model marks the parts of its replies.

    Attributes:
        marks: Its own marks around reasoning.
        lead: What it writes before the text of a reply.
        trail: What it writes between that text and the token that ends the reply.
    """

    marks: Marks = THINK
    lead: str = ""
    trail: str = ""

    def opening(self, prompt: str) -> str:
        """The end of a prompt that opens the reply's reasoning, or that has closed it already.

        That is `<think>`, `<think></think>` or `</think>` with their white space, or nothing.
        """
        start = prompt.rstrip()
        if start.endswith(self.marks.close) and self.marks != ANALYSIS:
            start = start.removesuffix(self.marks.close)
            if not start.rstrip().endswith(self.marks.open):
                return prompt[len(start) :]
            start = start.rstrip()
        if start.endswith(self.marks.open):
            return prompt[len(start) - len(self.marks.open) :]
        return ""

    def is_open(self, opening: str) -> bool:
        """Whether a reply starts inside its reasoning after this opening."""
        return opening.rstrip() == self.marks.open

    def read(
        self, reply: str, opening: str = "", tools: Tools | None = None, is_cut: bool = False
    ) -> Message:
        """A sampled reply as a message with its parts, and with content that `PLAIN` can read.

        Args:
            reply: The sampled text, without the token that ended it.
            opening: The prompt's `opening`.
            tools: The tools that were offered. If None, any calls stay in the text.
            is_cut: Whether the token limit ended the reply.
        """
        text = self._bare(opening + reply if self.is_open(opening) else reply)
        split = self.split(text, is_cut)
        content = text if self.marks in PLAIN_MARKS else split.as_text()
        if opening and not (self.is_open(opening) or split.cut_off):
            split = split._replace(reasoned=True)  # the prompt left it nothing to add
        return Message("assistant", content, parts=split.as_parts(tools))

    def read_start(self, start: str, opening: str) -> str:
        """The content that `read` will give, as far as the start of a reply settles it."""
        own = (*self.marks, self.lead.strip(), self.trail.strip())
        settled = without_open_end(start, own) if self != PLAIN else start
        return self.read(settled, opening).content

    def split(self, text: str, is_cut: bool = False) -> Split:
        """The reasoning and the answer in a reply's whole text."""
        split = Split(text)
        if self.marks == ANALYSIS:
            split = _split_channels(text)
        elif self.marks not in PLAIN_MARKS:
            split = _split(text, self.marks, is_cut)
            split = split._replace(answer=self._bare(split.answer))
        # A prompt may ask any model for `<think>` tags, whatever its own marks are.
        start = split.answer.lstrip()
        own = self.marks if self.marks in PLAIN_MARKS else THINK
        first = next((marks for marks in PLAIN_MARKS if start.startswith(marks.open)), own)
        for marks in dict.fromkeys((first, THINK)):
            split = split.then(_split(split.answer, marks, is_cut))
        return split

    def _bare(self, text: str) -> str:
        """The text without the lead and the trail."""
        if lead := self.lead.strip():
            text = text.lstrip().removeprefix(lead)
        else:
            text = text.removeprefix(self.lead)
        if trail := self.trail.strip():
            return text.rstrip().removesuffix(trail)
        return text.removesuffix(self.trail)


PLAIN = Markup()


def with_calls(parts: Parts, tools: Tools = ()) -> Parts:
    """The parts, with any calls in their text split off. If none can be read, the text stays."""
    if parts.calls or parts.malformed:
        return parts
    prose, calls, well_formed = parse_calls(parts.text, tools)
    typed = (ToolCall("", c.name, json.dumps(c.arguments, ensure_ascii=False)) for c in calls)
    text = prose if calls else parts.text
    return replace(parts, text=text, calls=tuple(typed), malformed=not well_formed)


def without_open_end(text: str, marks: tuple[str, ...]) -> str:
    """The text without an end that may still become one of `marks`."""
    starts = (mark[:length] for mark in marks for length in range(1, len(mark)))
    return text.removesuffix(max(filter(text.endswith, starts), key=len, default=""))


def _split(text: str, marks: Marks, is_cut: bool) -> Split:
    """The text split at the mark that closes its reasoning."""
    if marks.open not in text and marks.close not in text:
        return Split(text)
    masked = _without_quotes(text, marks)
    end = _end_of_reasoning(masked, marks, is_cut)
    after = masked[end:]
    if after.lstrip().startswith(marks.open) or (is_cut and marks.open in parse_calls(after).prose):
        return Split("", text.lstrip().removeprefix(marks.open).strip(), cut_off=True)
    reasoning = text[:end].removesuffix(marks.close).lstrip().removeprefix(marks.open).strip()
    return Split(text[end:], reasoning, reasoned=marks.open in masked[:end])


def _without_quotes(text: str, marks: Marks) -> str:
    """The text, as long as it was, with blanks for the marks that it only talks about.

    Models repeat instructions such as "reason inside <think> </think> tags" while they reason.
    """
    start, close = map(re.escape, marks)
    quoted = rf"(?<![^\s(])([`\"'])(?:{start}|{close})\1"
    pair = rf"(?:(?<=\w )|(?<=[`\"'(])){start}(?:[ .]{{0,5}}| and ){close}"
    return re.sub(f"{quoted}|{pair}", lambda quote: "_" * len(quote[0]), text)


def _end_of_reasoning(text: str, marks: Marks, is_cut: bool) -> int:
    """The index after the mark that closes the reasoning, or 0 if none does.

    It is the last closing mark, so that no draft counts as the answer. But a mark in the arguments
    of a call is data, and a mark in mid-sentence is a word if the reasoning can do without it.
    """
    if marks.close not in text:
        return 0
    is_opened = text.lstrip().startswith(marks.open)
    answer = text.partition(marks.close)[2] if is_opened else text
    if _only_calls_have(marks.close, answer):
        return len(text) - len(answer)
    closings = list(re.finditer(re.escape(marks.close), text))
    clear = [mark for mark in closings if not _is_in_sentence(mark)]
    if not clear and is_opened and not is_cut:
        return closings[-1].end()
    end = clear[-1].end() if clear else 0
    has_later_block = bool(clear) and marks.open in text[end:]
    return closings[-1].end() if has_later_block else end


def _is_in_sentence(mark: re.Match[str]) -> bool:
    before = mark.string[max(mark.start() - 2, 0) : mark.start()]
    return bool(_WORD_BEFORE.search(before) and _WORD_AFTER.match(mark.string, mark.end()))


def _only_calls_have(mark: str, text: str) -> bool:
    if mark not in text:
        return False
    prose, calls, well_formed = parse_calls(text)
    return bool(calls) and well_formed and mark not in prose


def _split_channels(text: str) -> Split:
    """The split of a reply in gpt-oss's channels. Its calls are put into the plain convention."""
    reasoning = list[str]()
    remarks = list[str]()
    final = list[str]()
    calls = list[str]()
    is_reasoning = False  # whether the latest message with a body is reasoning
    for message in _CHANNEL_BREAK.split(text):
        header, has_body, body = message.partition(_CHANNEL_BODY)
        recipient = _RECIPIENT.search(header)
        if not has_body:  # it is plain text, or a header that was cut off
            is_header = CHANNEL in header or "to=".startswith(header.lstrip()[:3])
            remarks += [] if is_header else [header]
            continue
        is_reasoning = "analysis" in header and not recipient
        if recipient:
            calls.append(_plain_call(recipient[1], body))
        elif is_reasoning:
            reasoning.append(body.strip())
        else:
            (final if "final" in header else remarks).append(body)
    if is_reasoning and not (final or calls):  # a remark on the way is no answer
        return Split("", "\n".join(reasoning), cut_off=True)
    answer = [*(final or remarks), *calls]
    return Split("\n".join(answer), "\n".join(reasoning), reasoned=bool(reasoning))


def _plain_call(name: str, arguments: str) -> str:
    try:
        return write_call(name, json.loads(arguments, strict=False))
    except (ValueError, RecursionError):
        return write_call(name, arguments or "?")  # a broken call

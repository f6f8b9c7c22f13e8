"""A model's chat template, checked: what it writes of a reply can be read back."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from envhub.agents.records.messages import Message, Parts, ToolCall, Tools
from envhub.agents.sampling.markup import ANALYSIS, THINK
from envhub.agents.sampling.reply_parts import message_from_parts, parts_of
from envhub.agents.sampling.tool_calls import CALL_MARKS, CLOSE, as_call
from envhub.errors import ModelError
from envhub.integrations.transformers.templates import probes
from envhub.integrations.transformers.templates.entries import EntryWriter
from envhub.integrations.transformers.templates.jinja import JinjaTemplate
from envhub.integrations.transformers.templates.response_template import read_by_response_template
from envhub.integrations.transformers.templates.spelling import Speller
from envhub.integrations.transformers.templates.vocabulary import Escaper

_CALL = ToolCall("", str(probes.TOOL["name"]), json.dumps(probes.ARGUMENTS))
_CALL_TOKENS = (*CALL_MARKS, CLOSE, "[ARGS]", "[CALL_ID]")


class ChatTemplate:
    """Writes prompts and replies as text, and reads replies. It is the one authority on markup.

    Args:
        stops: The tokens that end a reply, as far as the model's own files say.

    Attributes:
        dialect: What the template takes and writes.
        stops: Those tokens, and the ones with which the template ends a reply.
        writer: Fits messages to the template.
        speller: Writes a reply as the model would.

    Raises:
        ModelError: A reply that the template writes can't be read back.
    """

    def __init__(self, template: JinjaTemplate, stops: Collection[str]) -> None:
        self._template = template
        probed = probes.Probes(template, stops)
        self.dialect = probed.dialect()
        self.stops = frozenset({self.dialect.end, self.dialect.call_end, *stops})
        self.writer = EntryWriter(template, self.dialect, *self._escapers(probed))
        self.speller = Speller(self.writer, self.stops)
        self._opening = self.dialect.markup.opening(probed.prompt)
        self._before_opening = probed.prompt.removesuffix(self._opening)
        self._uses_response_template = False
        is_known = self._reads_back(with_calls=True)
        if getattr(template.tokenizer, "response_template", None):
            self._uses_response_template = True  # on trial, as it may be another template's
            self._uses_response_template = self._reads_back(with_calls=is_known)
        # Markup that only the response template knows must not reach a stream as text.
        self._can_stream = is_known or not self._uses_response_template
        if problem := self._find_problem():
            raise ModelError(f"{problem}. Give its tokenizer a response_template")
        self._call_problem = self._find_call_problem()

    def prompts(self, messages: Sequence[Message], tools: Tools) -> Iterator[str]:
        """The prompt for the next reply, and then the same with replies as they were spelled."""
        if tools and self._call_problem:
            raise ModelError(
                f"{self._call_problem}. Use a reply format other than ToolCalls, set its "
                "`native` to false, or give the tokenizer a response_template"
            )
        entries, shown = self.writer.chat(messages, tools)
        yield self._template.apply(entries, shown, open_reply=True)
        as_spelled, _ = self.writer.chat(messages, tools, as_spelled=True)
        if as_spelled != entries:
            with suppress(ModelError):  # a template may refuse its own marks in a text
                yield self._template.apply(as_spelled, shown, open_reply=True)

    def read(self, text: str, end: str, opening: str, tools: Tools | None) -> Message:
        """A sampled reply with its parts. Its `end` is empty if no token ended it."""
        reply = self.dialect.markup.read(text, opening, tools, is_cut=not end)
        if not self._uses_response_template:
            return reply
        prompt = self._before_opening + opening
        return read_by_response_template(self._template.tokenizer, text + end, prompt, tools, reply)

    def read_start(self, start: str, opening: str) -> str:
        """The content that `read` will give, as far as the start of a reply settles it."""
        return self.dialect.markup.read_start(start, opening) if self._can_stream else ""

    def _reads_back(self, with_calls: bool) -> bool:
        return not (self._find_problem() or (with_calls and self._find_call_problem()))

    def _find_problem(self) -> str | None:
        problems = (self._misread(Parts(probes.TEXT, r), None) for r in ("", probes.REASONING))
        return next(filter(None, problems), None)

    def _find_call_problem(self) -> str | None:
        if not self.dialect.takes_calls:
            return None
        reasonings = ["", probes.REASONING] if self.dialect.takes_reasoning else [""]
        problems = (self._misread(Parts("", r, (_CALL,)), [probes.TOOL]) for r in reasonings)
        return next(filter(None, problems), None)

    def _misread(self, parts: Parts, tools: Tools | None) -> str | None:
        """What goes wrong if a reply is written and read back."""
        opening, text, end = self.speller.spell(message_from_parts(parts), self._opening, tools)
        read = parts_of(self.read(text, end, opening, tools))
        reasoning = parts.reasoning if parts.reasoning in text else ""
        same_calls = [*map(as_call, read.calls)] == [*map(as_call, parts.calls)]
        is_whole = not (read.cut_off or read.malformed)
        if (read.text, read.reasoning) == (parts.text, reasoning) and same_calls and is_whole:
            return None
        what = "a tool call" if parts.calls else "a reply"
        return f"{self._template.name} writes {what} in a way that can't be read: {text!r:.200}"

    def _escapers(self, probed: probes.Probes) -> tuple[Escaper, Escaper, Escaper]:
        """The escapers for other people's texts, for system messages, and for the model's own."""
        added = self._template.tokenizer.added_tokens_decoder.values()
        special = {token.content for token in added if token.special} | self.stops
        tags = {token.content for token in added if probes.TAG.fullmatch(token.content)}
        markup = self.dialect.markup
        in_replies = "".join([*THINK, *_CALL_TOKENS])
        if markup.marks != ANALYSIS:  # whose marks frame turns too
            in_replies += "".join(markup.marks) + probed.call.partition(self.dialect.header)[2]
        # DeepSeek's tokens for the roles are not marked as special.
        framing = {tag for tag in tags if tag in probed.chat and tag not in in_replies}
        framing |= {token for token in special if token in self.dialect.header} | self.stops
        written = self._template.source + probed.chat
        framing |= {token for token in special if token in written and token not in in_replies}
        not_marks = {token for token in special if token not in in_replies}
        return Escaper(special | framing), Escaper(not_marks | framing), Escaper(framing)

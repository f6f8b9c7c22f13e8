"""The grammars of a reply that is JSON of a schema, or a call of a tool.

They are in llguidance's dialect of Lark. The chat template says what surrounds the JSON.
"""

import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from envhub.actions import literal_parts
from envhub.agents.records.messages import Parts, ToolCall, Tools
from envhub.agents.records.model_calls import Constraint, shared_length
from envhub.agents.sampling.markup import without_open_end
from envhub.agents.sampling.reply_parts import message_from_parts
from envhub.errors import ConfigError
from envhub.integrations.transformers.templates.chat_template import ChatTemplate
from envhub.integrations.transformers.templates.probes import REASONING, TEXT

# With free white space, a weak model may never get to the next value.
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_MAX_CHARS = 250_000
_ANY_TEXT = "/(?s:.*)/"
_ARGUMENTS = '{"probe": 1}'
_JSON_ARGUMENTS = re.compile(r'\{\s*"probe":\s*1\s*\}')


class JsonGrammars:
    """Writes the grammars for replies to prompts that end alike.

    Each form of the reply gets its own, as llguidance's lexer can't follow two that start alike.

    Args:
        opening: The prompt's `opening`.
        special: The id of each token that a grammar must name by its id, by its text.
    """

    def __init__(self, template: ChatTemplate, opening: str, special: Mapping[str, int]) -> None:
        self._template = template
        self._opening = opening
        self._special = special
        longest_first = sorted(special, key=len, reverse=True)
        self._marks = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self._call = lru_cache(1 << 11)(self._spell_call)

    def of_answer(
        self, schema: Mapping[str, Any], tools: Tools, calls: Constraint | None
    ) -> tuple[str, ...]:
        """The grammars of an answer or calls: a choice of `calls`, or any after a tool's name."""
        value = json.dumps({**schema, "x-guidance": _SPACING})
        grammars = []
        for reasoning in self._reasonings():
            before, _, after = self._spelled(Parts(TEXT, reasoning)).partition(TEXT)
            rule = f"{self._rule(before)} value {self._rule(after)}"
            grammars.append(self._grammar([rule], f"value: %json {value}"))
            if tools and not calls:
                starts = [self._call_start(tool["name"], reasoning) for tool in tools]
                grammars.append(
                    self._grammar([f"{self._rule(s)} rest" for s in starts], self._rest)
                )
        if calls:
            grammars.append(self._choices(calls))
        return tuple(grammars)

    def of_call(self, tools: Tools) -> tuple[str, ...]:
        """The grammars of one call. Arguments in a syntax other than JSON are free."""
        rules = [f"arguments{n}: %json {_arguments_schema(tool)}" for n, tool in enumerate(tools)]
        grammars = []
        for reasoning in self._reasonings():
            forms = [self._call_form(tool["name"], reasoning, n) for n, tool in enumerate(tools)]
            grammars.append(self._grammar(forms, self._rest, *rules))
        return tuple(grammars)

    def _call_form(self, name: str, reasoning: str, number: int) -> str:
        before, *after = _JSON_ARGUMENTS.split(self._call(name, reasoning, _ARGUMENTS))
        if len(after) == 1:
            return f"{self._rule(before)} arguments{number} {self._rule(after[0])}"
        return f"{self._rule(self._call_start(name, reasoning))} rest"

    def _reasonings(self) -> Iterator[str]:
        """No reasoning, and then a stand-in for any, if the template leaves room for it."""
        yield ""
        dialect = self._template.dialect
        is_open = dialect.markup.is_open(self._opening)
        if is_open or (dialect.takes_reasoning and not self._opening):
            yield REASONING

    def _spelled(self, parts: Parts) -> str:
        tools = () if parts.calls else None
        return self._template.speller.spell(message_from_parts(parts), self._opening, tools).text

    def _spell_call(self, name: str, reasoning: str, arguments: str) -> str:
        return self._spelled(Parts("", reasoning, (ToolCall("", name, arguments),)))

    def _call_start(self, name: str, reasoning: str) -> str:
        """How a call of this tool starts, whatever its arguments are."""
        bare = self._call(name, reasoning, "{}")
        other = self._call(name, reasoning, _ARGUMENTS)
        start = bare[: shared_length(bare, other)]
        return without_open_end(start, tuple(self._marks.findall(bare + other)))

    @property
    def _rest(self) -> str:
        """The rule for anything at all."""
        ids = [str(n) for text, n in self._special.items() if text not in self._template.stops]
        return f"rest: (/(?s:.+)/ | <[{','.join(ids)}]>)*" if ids else f"rest: {_ANY_TEXT}"

    def _grammar(self, forms: Sequence[str], *rules: str) -> str:
        close = json.dumps(self._template.dialect.markup.marks.close, ensure_ascii=False)
        reasoning = f"reasoning[lazy]: {_ANY_TEXT} {close}"
        grammar = "\n".join([f"start: {' | '.join(forms)}", reasoning, *rules])
        if len(grammar) > _MAX_CHARS:  # compiling it would stall the batch
            raise ConfigError(
                f"the schemas make a grammar of {len(grammar):,} characters; "
                f"the limit is {_MAX_CHARS:,}"
            )
        return grammar

    def _rule(self, text: str) -> str:
        """The rule for a text, in which any reasoning may take the place of the stand-in."""
        before, has_reasoning, after = text.partition(REASONING)
        if not has_reasoning:
            return self._literal(text)
        after = after.lstrip()
        if self._marks.match(after):  # no text runs past a special token
            return f"{self._literal(before)} {_ANY_TEXT} {self._literal(after)}"
        after = after.partition(self._template.dialect.markup.marks.close)[2]
        return f"{self._literal(before)} reasoning {self._literal(after)}"

    def _literal(self, text: str) -> str:
        return " ".join(self._symbols(text))

    def _symbols(self, text: str) -> Iterator[str]:
        for piece in filter(None, self._marks.split(text)):
            if piece not in self._special:
                yield json.dumps(piece, ensure_ascii=False)
            elif piece not in self._template.stops:  # those may follow any whole reply
                yield f"<[{self._special[piece]}]>"

    def _choices(self, calls: Constraint) -> str:
        """The grammar of a constraint. Between special tokens, text and slots are one terminal."""
        banned = "".join(f"\\x{{{ord(character):x}}}" for character in calls.banned)
        terminals = dict[str, str]()
        forms = []
        for choice in calls.choices:
            first, *others = map(self._symbols, literal_parts(choice))
            symbols = [*first, *(s for part in others for s in (f"/[^{banned}]+/", *part))]
            form = []
            for are_tokens, run in itertools.groupby(symbols, lambda s: s.startswith("<")):
                text = " ".join(run)
                form.append(
                    text if are_tokens else terminals.setdefault(text, f"T{len(terminals)}")
                )
            forms.append(" ".join(form))
        return self._grammar(forms, *(f"{name}: {text}" for text, name in terminals.items()))


def _arguments_schema(tool: Mapping[str, Any]) -> str:
    """The tool's schema as JSON. Tools check their arguments, so what can't be kept is left out."""
    schema = {"type": "object", **(tool.get("parameters") or {"properties": {}})}
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    return json.dumps(schema | {"x-guidance": _SPACING | {"lenient": True, "coerce_one_of": True}})

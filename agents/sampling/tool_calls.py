"""The ways in which models spell tool calls. Each starts with a mark, or is bare JSON."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from envhub.agents.records.messages import ToolCall, Tools
from envhub.agents.sampling.arguments import python_calls, typed_arguments
from envhub.tools.calls import Call, call_from_json, load_json

OPEN = "<tool_call>"
CLOSE = "</tool_call>"

_MAX_BROKEN = 16  # a broken call may cost a pass over the whole text
_DECODER = json.JSONDecoder(strict=False)
_BARE = re.compile(
    r'\{\s*(?:"type"\s*:\s*"function"\s*,\s*)?"name"\s*:\s*"[^"]{1,200}"\s*,'
    r'\s*"(?:arguments|parameters)"'
    r'|\A\s*\{\s*"(?:arguments|parameters)"\s*:\s*\{(?=.*\}\s*,\s*"name"\s*:)',
    re.DOTALL,
)
_SPACE = re.compile(r"\s*")
_BROKEN_START = re.compile(r"(?:\s*<function=)?")  # which must not count as a call of its own
_NEXT_OBJECT = re.compile(r"\s*;\s*(?=\{)")
_XML_CALL = re.compile(
    r"\s*<function=([^<>\n]+)>((?>\s*<parameter=[^<>\n]+>.*?</parameter>)*+)"
    r"\s*(?:</function>|(?=</tool_call>))",
    re.DOTALL,
)
_XML_ARGUMENT = re.compile(r"<parameter=([^<>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_GLM_CALL = re.compile(
    r"([\w.-]++)((?>\s*<arg_key>[^<]+</arg_key>\s*<arg_value>.*?</arg_value>)*+)(?=\s*</tool_call>)",
    re.DOTALL,
)
_GLM_ARGUMENT = re.compile(r"<arg_key>([^<]+)</arg_key>\s*<arg_value>(.*?)</arg_value>", re.DOTALL)
_MISTRAL_NAME = re.compile(r"\s*([\w.-]+)(?:\[CALL_ID\]\w*)?(?:\[ARGS\]|(?=\{))")
_FUNCTION = "<function="
_FUNCTION_NAME = re.compile(r"([^<>\n]+)>")
_FUNCTION_END = re.compile(r"\s*</function>")
_STRAY_CLOSE = re.compile(rf"(?:\s*{CLOSE})?")
_GEMMA_QUOTE = '<|"|>'
_GEMMA_CALL = re.compile(r'call:([\w.:-]+)(\{(?><\|"\|>.*?<\|"\|>|[^<])*+)', re.DOTALL)
_GEMMA_KEY = re.compile(r'(?<=[{,])\s*+([^\s{}\[\],:"]++(?: [^\s{}\[\],:"]++)*+)\s*:')
_DEEPSEEK = "<\uff5ctool\u2581{}\uff5c>".format  # its marks have wide bars and low blocks
_DEEPSEEK_CALL = re.compile(
    rf"\s*{_DEEPSEEK('call▁begin')}(?:function{_DEEPSEEK('sep')})?([\w.-]+)"
    rf"(?:{_DEEPSEEK('sep')}|\s*```json)(.*?)(?:```)?{_DEEPSEEK('call▁end')}",
    re.DOTALL,
)

_Found = tuple[list[Any], int]
"""Calls as JSON objects with `name` and `arguments`, and the index at which their text ends."""


class ParsedCalls(NamedTuple):
    """A reply's text before its calls, the calls, and whether they are all well formed."""

    prose: str
    calls: list[Call]
    well_formed: bool


def parse_calls(text: str, tools: Tools = ()) -> ParsedCalls:
    """The tool calls in a text that has no reasoning. A broken call never counts as prose.

    Where a syntax writes every value as text, the schemas in `tools` give the values their types.
    """
    is_bare = _BARE.match(text.lstrip()) or not _MARK.search(text)
    starts = _BARE if is_bare else _MARK
    calls = list[Call]()
    between = list[str]()  # the text before each call
    broken = 0
    end = 0
    while broken < _MAX_BROKEN and (start := starts.search(text, end)):
        between.append(text[end : start.start()])
        syntax = _SYNTAXES.get(start[0], _BARE_SYNTAX)
        try:
            found, end = syntax.read(text, start.start() if is_bare else start.end(), tools)
        except (ValueError, RecursionError):
            found = []
            end = len(text) if is_bare else _end_of(_BROKEN_START, text, start.end())
        read = [call for call in map(call_from_json, found) if call]
        after = _after_space(text, end)
        is_closed = text.startswith(syntax.close, after)
        if is_closed or after == len(text) or starts.match(text, after):
            calls += read
        broken += not (is_closed and found and len(read) == len(found))
        end = after + len(syntax.close) if is_closed else end
    if not between:
        return ParsedCalls(text.strip(), [], True)
    if is_bare:
        excess = "".join([*between, text[end:]]).strip("[],; \r\n")
        return ParsedCalls(between[0].strip().rstrip("[ \r\n"), calls, not (broken or excess))
    excess = "".join([*between[1:], text[end:]]).strip()
    return ParsedCalls(between[0].strip(), calls, not (broken or excess))


def write_call(name: str, arguments: Any) -> str:
    """One tool call as text, in the plain convention."""
    data = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return f"{OPEN}\n{data}\n{CLOSE}"


def as_call(call: ToolCall) -> Call:
    """The call with its arguments as an object, or as text if they are not one."""
    arguments = load_json(call.arguments or "{}")
    return Call(call.name, arguments if isinstance(arguments, dict) else call.arguments)


def _read_json(text: str, start: int, tools: Tools) -> _Found:
    """An object, a list of objects, or Llama's objects with semicolons between them."""
    data, end = _DECODER.raw_decode(text, _after_space(text, start))
    found = data if isinstance(data, list) else [data]
    while separator := _NEXT_OBJECT.match(text, end):
        data, end = _DECODER.raw_decode(text, separator.end())
        found.append(data)
    return found, end


def _read_tagged(text: str, start: int, tools: Tools) -> _Found:
    """Qwen3.5's XML, GLM's keys and values, or the JSON of Qwen3 and of the plain convention."""
    for call, argument in ((_XML_CALL, _XML_ARGUMENT), (_GLM_CALL, _GLM_ARGUMENT)):
        if found := call.match(text, start):
            arguments = typed_arguments(found[1], dict(argument.findall(found[2])), tools)
            return [{"name": found[1], "arguments": arguments}], found.end()
    return _read_json(text, start, tools)


def _read_function(text: str, start: int, tools: Tools) -> _Found:
    """XML without its `<tool_call>`, which Qwen's models may omit, or Llama's JSON in such tags."""
    if _XML_CALL.match(text, start - len(_FUNCTION)):
        found, end = _read_tagged(text, start - len(_FUNCTION), tools)
        return found, _end_of(_STRAY_CLOSE, text, end)
    body = _end_of(_FUNCTION_NAME, text, start)
    arguments, end = _DECODER.raw_decode(text, _after_space(text, body))
    call = {"name": text[start : body - 1], "arguments": arguments}
    return [call], _end_of(_FUNCTION_END, text, end)


def _read_mistral(text: str, start: int, tools: Tools) -> _Found:
    if not (name := _MISTRAL_NAME.match(text, start)):
        return _read_json(text, start, tools)
    arguments, end = _DECODER.raw_decode(text, _after_space(text, name.end()))
    return [{"name": name[1], "arguments": arguments}], end


def _read_gemma(text: str, start: int, tools: Tools) -> _Found:
    """Like JSON, but with bare keys, and with a token of its own around strings."""
    if not (found := _GEMMA_CALL.match(text, start)):
        raise ValueError("no call")
    pieces = found[2].split(_GEMMA_QUOTE)
    pieces[1::2] = map(json.dumps, pieces[1::2])
    keyed = (_GEMMA_KEY.sub(r'"\1":', piece) for piece in pieces[::2])
    pieces[::2] = [re.sub(r'\bNone\b(?!")', "null", piece) for piece in keyed]
    return [{"name": found[1], "arguments": _DECODER.decode("".join(pieces))}], found.end()


def _read_deepseek(text: str, start: int, tools: Tools) -> _Found:
    calls = []
    end = start
    while found := _DEEPSEEK_CALL.match(text, end):
        calls.append({"name": found[1], "arguments": found[2]})
        end = found.end()
    return calls, end


def _after_space(text: str, start: int) -> int:
    return _end_of(_SPACE, text, start)


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    if not (found := pattern.match(text, start)):
        raise ValueError("no call")
    return found.end()


class _Syntax(NamedTuple):
    read: Callable[[str, int, Tools], _Found]
    close: str = ""


def _python_syntax(close: str) -> _Syntax:
    def read(text: str, start: int, tools: Tools) -> _Found:
        end = text.index(close, start)
        return python_calls(text[start:end]), end

    return _Syntax(read, close)


_BARE_SYNTAX = _Syntax(_read_json)
_SYNTAXES = {
    OPEN: _Syntax(_read_tagged, CLOSE),
    _FUNCTION: _Syntax(_read_function),
    "[TOOL_CALLS]": _Syntax(_read_mistral),
    "<|python_tag|>": _Syntax(_read_json),
    "<|tool_call>": _Syntax(_read_gemma, "<tool_call|>"),
    _DEEPSEEK("calls▁begin"): _Syntax(_read_deepseek, _DEEPSEEK("calls▁end")),
    "<|tool_call_start|>": _python_syntax("<|tool_call_end|>"),
    "<function_calls>": _python_syntax("</function_calls>"),
}
CALL_MARKS = tuple(_SYNTAXES)
"""The marks with which a call can start."""
_MARK = re.compile("|".join(map(re.escape, CALL_MARKS)))

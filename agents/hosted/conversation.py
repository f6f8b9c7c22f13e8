"""A chat whose history someone else keeps: an agent framework, or a client of an endpoint."""

import itertools
import json
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

from envhub.agents.records.episodes import FinishReason
from envhub.agents.records.messages import Message, Parts, Tools, digest
from envhub.agents.records.model_calls import TokenRecord, Usage
from envhub.agents.sampling.event_loops import streamed
from envhub.agents.sampling.markup import with_calls
from envhub.agents.sampling.reply_parts import (
    json_parts,
    parse_parts,
    parts_of,
    streamable_parts,
    with_ids,
)
from envhub.agents.sampling.sampler import Reply, Request, Sampler
from envhub.agents.sampling.seeds import derive_seed
from envhub.tools.calls import load_json

_MAX_REMEMBERED = 4_096
_TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_BLANK = "[blank text]"  # what Strands replays an empty reply as


@dataclass(frozen=True, slots=True)
class ModelCall:
    """One call of a model by a hosted agent. The `reply` has its `parts`."""

    messages: tuple[Message, ...]
    tools: Tools
    reply: Message
    finish_reason: FinishReason = "stop"
    tokens: TokenRecord | None = None
    usage: Usage | None = None
    well_formed: bool = True

    @property
    def parts(self) -> Parts:
        return self.reply.parts or Parts(self.reply.content)


class _SampledReply(NamedTuple):
    reply: Message
    tokens: TokenRecord | None


class Conversation:
    """Keeps a sampler's tokens exact under a caller that passes replies back in its own form.

    Callers serialise arguments anew, and drop reasoning and blank text. A message that still says
    what an earlier reply said is put back as that was sampled. One that was edited stays edited.
    """

    def __init__(self, sampler: Sampler, seed: int | None = None) -> None:
        self.sampler = sampler
        self._seed = seed
        self._replies: dict[tuple[Any, ...], _SampledReply] = {}
        self._asked: dict[str, int] = {}

    def restore(self, request: Request) -> Request:
        """The request with earlier replies as they were sampled, and the tokens of the last."""
        messages = [*request.messages]
        earlier = None
        place = ""
        for index, message in enumerate(messages):
            if parts := message.parts:
                keys = _keys(parts, place)[-1:] if parts.reasoning else _keys(parts, place)
                if sampled := next(filter(None, map(self._replies.get, keys)), None):
                    messages[index] = _with_ids_of(parts, sampled.reply)
                    earlier = sampled.tokens
            place = _place_after(place, messages[index])
        return replace(request, messages=tuple(messages), earlier=earlier)

    def remember(self, call: ModelCall) -> None:
        """Record a reply, so that it is recognized when a later request passes it back."""
        for key in _keys(call.parts, reduce(_place_after, call.messages, "")):
            self._replies.pop(key, None)
            self._replies[key] = _SampledReply(call.reply, call.tokens)
        _trim(self._replies)

    async def stream(self, request: Request) -> AsyncGenerator[Parts | ModelCall, None]:
        """Yield each new piece of the reply's reasoning and text, and then the whole call."""
        request = self._seeded(self.restore(request))
        sent = Parts()

        async def sample(on_text: Any) -> Reply:
            return await self.sampler.sample(replace(request, on_text=on_text))

        async with aclosing(streamed(sample)) as items:
            async for item in items:
                call = None
                if isinstance(item, Reply):
                    call = self._finish_call(request, item, sent)
                    known = call.parts
                else:
                    known = streamable_parts(_before_stop(item, request.stop))
                if (piece := _unsent(sent, known)) != Parts():
                    sent = Parts(sent.text + piece.text, sent.reasoning + piece.reasoning)
                    yield piece
                if call:
                    yield call

    def _seeded(self, request: Request) -> Request:
        """The request with a seed from its prompt. Parallel agents call in no fixed order."""
        if self._seed is None:
            return request
        prompt = digest(request.messages)
        times = self._asked.get(prompt, 0) + 1
        self._asked[prompt] = times
        _trim(self._asked)
        return replace(request, seed=derive_seed(self._seed, prompt, times))

    def _finish_call(self, request: Request, reply: Reply, sent: Parts) -> ModelCall:
        text = _before_stop(reply.text, request.stop, is_whole=True)
        place = request.seed, len(request.messages), text
        ids = (f"call_{derive_seed(*place, number):016x}" for number in itertools.count())
        parts = parts_of(reply.message) if text == reply.text else parse_parts(text, None)
        if request.json_schema is not None and (answer := json_parts(text, request.tools)):
            parts = replace(answer, reasoned=parts.reasoned or None)
        elif request.tools:
            parts = with_ids(with_calls(parts, request.tools), ids)
        if not request.parallel_calls:
            parts = replace(parts, calls=parts.calls[:1])
        if parts.calls and reply.finish_reason == "length":  # more of it was to come
            parts = replace(parse_parts(text, None), malformed=parts.malformed)
        if not (parts.text.startswith(sent.text) and parts.reasoning.startswith(sent.reasoning)):
            rest = f"\n{parts.text}".rstrip()  # what was streamed can't be taken back
            parts = replace(parts, text=sent.text + rest, reasoning=sent.reasoning)
        tokens = reply.tokens
        call = ModelCall(
            request.messages,
            request.tools,
            Message("assistant", reply.text, parts=parts),
            reply.finish_reason,
            tokens,
            tokens.usage if tokens else reply.usage,
            well_formed=not (parts.malformed or parts.cut_off),
        )
        self.remember(call)
        return call


def _place_after(place: str, message: Message) -> str:
    """A hash of all the messages so far."""
    return digest([Message("user", place), message])


def _keys(parts: Parts, place: str) -> list[tuple[Any, ...]]:
    """The keys by which a reply is recognized: its calls' ids, its place, and its reasoning.

    Its words alone are not enough, as another turn may have said them for other reasons.
    """
    calls = [
        (c.name if _TOOL_NAME.fullmatch(c.name) else "", load_json(c.arguments or "{}"))
        for c in parts.calls
    ]
    # Strands puts its own name in the place of a bad one.
    calls_json = json.dumps(calls, sort_keys=True).replace('"INVALID_TOOL_NAME"', '""')
    content = parts.text.strip().replace(_BLANK, ""), calls_json
    by_ids = [(*content, "ids", *(call.id for call in parts.calls))] if calls else []
    return [*by_ids, (*content, "place", place), (*content, "reasoning", parts.reasoning.strip())]


def _with_ids_of(passed_back: Parts, reply: Message) -> Message:
    """The reply with the caller's ids for its calls, since the results refer to those."""
    assert reply.parts is not None
    pairs = zip(reply.parts.calls, passed_back.calls, strict=True)
    calls = tuple(replace(call, id=passed.id) for call, passed in pairs)
    return replace(reply, parts=replace(reply.parts, calls=calls))


def _before_stop(text: str, stops: Sequence[str], is_whole: bool = False) -> str:
    """The text up to its first stop. An unfinished reply's end may be the start of a stop."""
    held = 0 if is_whole else max(map(len, stops), default=1) - 1
    ends = [max(len(text) - held, 0), *(text.find(stop) for stop in stops if stop in text)]
    return text[: min(ends)]


def _unsent(sent: Parts, known: Parts) -> Parts:
    def rest(start: str, text: str) -> str:
        return text[len(start) :] if text.startswith(start) else ""

    return Parts(rest(sent.text, known.text), rest(sent.reasoning, known.reasoning))


def _trim(memory: dict[Any, Any]) -> None:
    while len(memory) > _MAX_REMEMBERED:
        del memory[next(iter(memory))]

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
from envhub.agents.sampling.reply_parts import settled, take_apart
from envhub.agents.sampling.sampler import Reply, Request, Sampler
from envhub.agents.sampling.seeds import derive_seed
from envhub.agents.sampling.tool_calls import parse_calls
from envhub.tools.calls import load_json

_REMEMBERED = 4_096
_TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_BLANK = "[blank text]"  # what Strands replays an empty reply as


@dataclass(frozen=True, slots=True)
class ModelCall:
    """One call of a model. `reply` has its parts."""

    messages: tuple[Message, ...]
    tools: Tools
    reply: Message
    finish_reason: FinishReason = "stop"
    tokens: TokenRecord | None = None
    usage: Usage | None = None
    well_formed: bool = True


class _Said(NamedTuple):
    reply: Message
    tokens: TokenRecord | None


class Conversation:
    """Keeps a sampler's tokens exact under a caller that passes replies back in its own form.

    Callers serialise arguments anew, and drop reasoning and blank text. A message that still says
    what an earlier reply said is put back as that was sampled. One that was edited stays edited.
    """

    def __init__(self, sampler: Sampler, seed: int | None = None) -> None:
        self._sampler = sampler
        self._seed = seed
        self._said: dict[tuple[Any, ...], _Said] = {}
        self._asked: dict[str, int] = {}

    def restore(self, request: Request) -> Request:
        """The request with earlier replies as they were sampled, and the tokens of the last."""
        messages = [*request.messages]
        earlier = None
        place = ""
        for index, message in enumerate(messages):
            if parts := message.parts:
                keys = _keys(parts, place)[-1:] if parts.reasoning else _keys(parts, place)
                if said := next(filter(None, map(self._said.get, keys)), None):
                    # With the caller's ids, to which the results refer.
                    ids = (call.id for call in parts.calls)
                    messages[index] = _with_ids(said.reply, ids)
                    earlier = said.tokens
            place = _place_after(place, messages[index])
        return replace(request, messages=tuple(messages), earlier=earlier)

    def remember(self, exchange: ModelCall) -> None:
        """Know this reply again, when a later request passes it back."""
        assert exchange.reply.parts is not None
        for key in _keys(exchange.reply.parts, reduce(_place_after, exchange.messages, "")):
            self._said.pop(key, None)
            self._said[key] = _Said(exchange.reply, exchange.tokens)
        _trim(self._said)

    async def stream(self, request: Request) -> AsyncGenerator[Parts | ModelCall, None]:
        """Each further piece of the reply's reasoning and text, and then the whole exchange."""
        request = self._seeded(self.restore(request))
        sent = Parts()

        async def sample(tell: Any) -> Reply:
            return await self._sampler.sample(replace(request, on_text=tell))

        async with aclosing(streamed(sample)) as news:
            async for item in news:
                exchange = self._exchange(request, item, sent) if isinstance(item, Reply) else None
                known = exchange.reply.parts if exchange else settled(_before(item, request.stop))
                assert known is not None
                if (piece := _beyond(sent, known)) != Parts():
                    sent = Parts(sent.text + piece.text, sent.reasoning + piece.reasoning)
                    yield piece
                if exchange:
                    yield exchange

    def _seeded(self, request: Request) -> Request:
        """By the prompt, not the order of calls, which differs where agents work side by side."""
        if self._seed is None:
            return request
        prompt = digest(request.messages)
        times = self._asked[prompt] = self._asked.get(prompt, 0) + 1
        _trim(self._asked)
        return replace(request, seed=derive_seed(self._seed, prompt, times))

    def _exchange(self, request: Request, reply: Reply, sent: Parts) -> ModelCall:
        text = _before(reply.text, request.stop, is_whole=True)
        may_call = bool(request.tools) and reply.finish_reason == "stop"
        place = request.seed, len(request.messages), text
        ids = (f"call_{derive_seed(*place, number):016x}" for number in itertools.count())
        parts = take_apart(text, ids if may_call else None)
        if not (parts.text.startswith(sent.text) and parts.reasoning.startswith(sent.reasoning)):
            rest = f"\n{parts.text}".rstrip()  # what was streamed can't be taken back
            parts = replace(parts, text=sent.text + rest, reasoning=sent.reasoning)
        tokens = reply.tokens
        exchange = ModelCall(
            request.messages,
            request.tools,
            Message("assistant", reply.text, parts=parts),
            reply.finish_reason,
            tokens,
            tokens.usage if tokens else reply.usage,
            well_formed=not request.tools or parse_calls(text).well_formed,
        )
        self.remember(exchange)
        return exchange


def _place_after(place: str, message: Message) -> str:
    """A hash of all the messages so far."""
    return digest([Message("user", place), message])


def _keys(parts: Parts, place: str) -> list[tuple[Any, ...]]:
    """Ways to know a reply again: by its calls' ids, by its place, and by its reasoning.

    Its words alone are not enough, as another turn may have said them for other reasons.
    """
    calls = [
        (c.name * bool(_TOOL_NAME.fullmatch(c.name)), load_json(c.arguments or "{}"))
        for c in parts.calls
    ]
    says = parts.text.strip().replace(_BLANK, ""), json.dumps(calls, sort_keys=True)
    says = says[0], says[1].replace('"INVALID_TOOL_NAME"', '""')  # Strands' name for a bad one
    by_ids = [(*says, "ids", *(call.id for call in parts.calls))] * bool(calls)
    return [*by_ids, (*says, "place", place), (*says, "reasoning", parts.reasoning.strip())]


def _with_ids(reply: Message, ids: Any) -> Message:
    assert reply.parts is not None
    calls = tuple(replace(call, id=next(ids)) for call in reply.parts.calls)
    return replace(reply, parts=replace(reply.parts, calls=calls))


def _before(text: str, stops: Sequence[str], is_whole: bool = False) -> str:
    """Up to the first stop. The end of a reply that goes on may be the start of one."""
    held = 0 if is_whole else max(map(len, stops), default=1) - 1
    return text[: min([max(len(text) - held, 0), *(text.find(s) for s in stops if s in text)])]


def _beyond(sent: Parts, known: Parts) -> Parts:
    pairs = (sent.text, known.text), (sent.reasoning, known.reasoning)
    text, reasoning = (now[len(had) :] * now.startswith(had) for had, now in pairs)
    return Parts(text, reasoning)


def _trim(memory: dict[Any, Any]) -> None:
    while len(memory) > _REMEMBERED:
        del memory[next(iter(memory))]

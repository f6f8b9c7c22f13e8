"""Responses of OpenAI's Responses API, which are lists of items."""

import itertools
import secrets
import time
from collections.abc import Callable, Generator, Iterator

from envhub.agents import Message, Parts, Usage
from envhub.agents.hosted.conversation import ModelCall
from envhub.agents.records.codec import Json
from envhub.agents.records.messages import ToolCall
from envhub.integrations.server.apis.protocol import ReplyWriter
from envhub.integrations.server.responses import RequestError

_REASONING = "reasoning_text"
_TEXT = "output_text"


class ResponseWriter(ReplyWriter):
    """Builds a response item by item, and yields the event of each change.

    An event holds the item itself, so it must be encoded before the next one is taken.

    Args:
        head: The fields that repeat the request.
        keep: Called with the response's id, the prompt and the reply, before the response ends.
    """

    def __init__(self, head: Json, keep: Callable[[str, tuple[Message, ...], Message], None]):
        self._keep = keep
        self._items: list[Json] = []
        self._part: Json | None = None  # the text that is growing, in the last item
        self._numbers = itertools.count()
        self._response: Json = head | {
            "id": _new_id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "output": self._items,
        }

    def whole(self, call: ModelCall) -> Json:
        *_, last = itertools.chain(self.piece(call.parts), self.end(call))
        return dict(last["response"])

    def start(self) -> Iterator[Json]:
        yield _event("created", response=self._response)
        yield _event("in_progress", response=self._response)

    def piece(self, piece: Parts) -> Iterator[Json]:
        for part_type, text in ((_REASONING, piece.reasoning), (_TEXT, piece.text)):
            if text:
                part = yield from self._open(part_type)
                part["text"] += text
                yield self._part_event(f"{part_type}.delta", delta=text, logprobs=[])

    def end(self, call: ModelCall) -> Iterator[Json]:
        self._keep(self._response["id"], call.messages, call.reply)
        if not (self._items or call.parts.calls):
            yield from self._open(_TEXT)
        is_cut = call.finish_reason == "length" and not call.parts.calls
        status = "incomplete" if is_cut else "completed"
        yield from self._close(status)
        for made in call.parts.calls:
            yield from self._call(made)
        details = {"reason": "max_output_tokens"} if is_cut else None
        self._response |= {"status": status, "incomplete_details": details, "usage": _usage(call)}
        yield _event(status, response=self._response)

    def error(self, error: RequestError) -> Json:
        # The client raises only if the event has an `error`.
        return {"type": "error", "code": error.code, "message": str(error)} | error.body

    def encode(self, event: Json) -> str:
        return super().encode(event | {"sequence_number": next(self._numbers)})

    def _open(self, part_type: str) -> Generator[Json, None, Json]:
        """Start an item with a text of this type, unless one is open. Returns the text's part."""
        if self._part and self._part["type"] == part_type:
            return self._part
        yield from self._close("completed")
        part: Json = {"type": part_type, "text": ""}
        if part_type == _TEXT:
            item: Json = {"id": _new_id("msg"), "type": "message", "role": "assistant"}
            part["annotations"] = []
        else:
            item = {"id": _new_id("rs"), "type": "reasoning", "summary": []}
        yield self._add(item | {"content": []})
        self._items[-1]["content"].append(part)
        self._part = part
        yield self._part_event("content_part.added", part=part)
        return part

    def _close(self, status: str) -> Iterator[Json]:
        if part := self._part:
            yield self._part_event(f"{part['type']}.done", text=part["text"], logprobs=[])
            yield self._part_event("content_part.done", part=part)
            yield self._finish(status)
        self._part = None

    def _call(self, call: ToolCall) -> Iterator[Json]:
        item = {"id": _new_id("fc"), "type": "function_call", "call_id": call.id, "name": call.name}
        yield self._add(item | {"arguments": ""})
        self._items[-1]["arguments"] = call.arguments
        yield self._item_event("function_call_arguments.delta", delta=call.arguments)
        yield self._item_event("function_call_arguments.done", arguments=call.arguments)
        yield self._finish("completed")

    def _add(self, item: Json) -> Json:
        self._items.append(item | {"status": "in_progress"})
        return _event("output_item.added", output_index=len(self._items) - 1, item=self._items[-1])

    def _finish(self, status: str) -> Json:
        self._items[-1]["status"] = status
        return _event("output_item.done", output_index=len(self._items) - 1, item=self._items[-1])

    def _item_event(self, name: str, **fields: object) -> Json:
        index = len(self._items) - 1
        return _event(name, output_index=index, item_id=self._items[index]["id"], **fields)

    def _part_event(self, name: str, **fields: object) -> Json:
        return self._item_event(name, content_index=0, **fields)


def _event(name: str, **fields: object) -> Json:
    return {"type": f"response.{name}", **fields}


def _new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


def _usage(call: ModelCall) -> Json:
    usage = call.usage or Usage(0, 0)
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }

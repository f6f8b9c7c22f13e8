"""Messages in the form that most chat templates take, for a file that names no model."""

import itertools
from collections.abc import Iterator, Sequence

from envhub.agents.records.codec import Json
from envhub.agents.records.messages import Message, Parts, Tools
from envhub.agents.sampling.inline_tools import results_as_users
from envhub.agents.sampling.markup import PLAIN, THINK
from envhub.agents.sampling.reply_parts import message_from_parts, parts_of
from envhub.integrations.exports.turns import plain_text, typed_calls


class CommonTemplate:
    """Writes messages by transformers' conventions.

    Args:
        images: Give each message's content as a list of parts, as a vision model's needs it.
    """

    takes_several_calls = True

    def __init__(self, images: bool) -> None:
        self._images = images

    def write(
        self, messages: Sequence[Message], tools: Tools, options: Json
    ) -> tuple[list[Json], Tools]:
        """The messages and the tools for a chat template."""
        # A prompt that asks for the tags needs them even from a template that has no reasoning.
        keeps_tags = any(THINK.open in m.content for m in messages if m.role in ("system", "user"))
        ids = (f"call{number:05}" for number in itertools.count())  # Mistral demands 9 characters
        entries = list[Json]()
        reply = Message("assistant", "")
        calls = list[Json]()
        for role, run in itertools.groupby(messages, lambda message: message.role):
            if role == "assistant":
                for reply in run:
                    entries.append(self._reply(reply, keeps_tags, ids))
                calls = entries[-1].get("tool_calls", [])
            elif role == "tool" and calls:
                entries += self._results(list(run), parts_of(reply), calls)
            else:  # some templates fail on a result that answers no call
                entries += map(self._entry, results_as_users(list(run)))
        return entries, tools

    def _reply(self, message: Message, keeps_tags: bool, ids: Iterator[str]) -> Json:
        parts = parts_of(message)
        calls = typed_calls(parts)
        reasoning = "" if keeps_tags else parts.reasoning
        if calls:
            prose = Parts(parts.text, parts.reasoning if keeps_tags else "")
            text = message_from_parts(prose).content
        elif keeps_tags or not (parts.reasoning or parts.reasoned):
            text = plain_text(message)
        else:
            text = PLAIN.split(plain_text(message)).answer.strip()
        entry = self._entry(Message("assistant", text))
        if reasoning:
            entry["reasoning_content"] = reasoning
            # gpt-oss reads this key, and refuses reasoning beside both text and calls.
            entry["thinking"] = "" if calls and text else reasoning
        if calls:
            listed = ({"id": next(ids), "type": "function", "function": call} for call in calls)
            entry["tool_calls"] = list(listed)
        return entry

    def _results(self, results: list[Message], reply: Parts, calls: list[Json]) -> Iterator[Json]:
        """Each result with the id and the name of its call: the one that it names, or the next."""
        places = {call.id: place for place, call in enumerate(reply.calls) if call.id}
        for number, result in enumerate(results):
            call = calls[min(places.get(result.call_id, number), len(calls) - 1)]
            answers = {"tool_call_id": call["id"], "name": call["function"]["name"]}
            yield self._entry(result) | answers

    def _entry(self, message: Message) -> Json:
        if not self._images:
            return {"role": message.role, "content": message.content}
        images = [{"type": "image"}] * len(message.images)
        text = {"type": "text", "text": message.content}
        return {"role": message.role, "content": [*images, text]}

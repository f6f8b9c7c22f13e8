"""Messages fitted to one model's chat template, as our own trainer gives them to it."""

import json
from collections.abc import Sequence
from pathlib import Path

from envhub.agents.records.codec import Json
from envhub.agents.records.messages import Message, Parts, Tools
from envhub.agents.records.model_calls import shared_length
from envhub.agents.sampling.reply_parts import message_from_parts, parts_of
from envhub.errors import ModelError, describe
from envhub.integrations.transformers import Policy
from envhub.integrations.transformers.templates.chat_template import ChatTemplate
from envhub.integrations.transformers.templates.jinja import JinjaTemplate


class ModelTemplate:
    """Writes messages as one model's template takes them. Only the tokenizer is loaded.

    Args:
        model: A folder, or an id on the Hugging Face Hub.
        images: Give each message's content as a list of parts, as a vision model's needs it.
    """

    def __init__(self, model: str, images: bool) -> None:
        from transformers import AutoTokenizer

        if problem := Policy.why_not_a_model(model):
            raise ModelError(problem)
        folder = Path(model).expanduser()
        source = str(folder) if folder.exists() else model
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        except Exception as error:
            raise ModelError(f"can't load the tokenizer of {source}: {describe(error)}") from error
        if not self._tokenizer.chat_template:
            raise ModelError(f"{source} has no chat template, and TRL needs one")
        self._images = images
        self._templates = dict[str, ChatTemplate]()
        dialect = self._under({}).dialect
        self.takes_several_calls = dialect.takes_several_calls or not dialect.takes_calls

    def write(
        self, messages: Sequence[Message], tools: Tools, options: Json
    ) -> tuple[list[Json], Tools]:
        """The messages and the tools for the template.

        Some templates drop a reply's reasoning once another reply follows. TRL would start the
        loss at that place, so such a prompt is written without reasoning.
        """
        writer = self._under(options).writer
        own = writer.chat(messages, tools)
        *prompt, reply = messages
        plain = [*map(_without_reasoning, prompt)]
        if plain == prompt or not (unmatched := _unmatched_end(writer.template, *own)):
            return own
        short = writer.chat([*plain, reply], tools)
        return short if _unmatched_end(writer.template, *short) < unmatched else own

    def _under(self, options: Json) -> ChatTemplate:
        key = json.dumps(options, sort_keys=True)
        if key not in self._templates:
            template = JinjaTemplate(self._tokenizer, options, self._images)
            stops = [token for token in [self._tokenizer.eos_token] if token]
            self._templates[key] = ChatTemplate(template, stops)
        return self._templates[key]


def _unmatched_end(template: JinjaTemplate, entries: list[Json], tools: Tools) -> int:
    """How many characters at the end of the last reply's prompt the whole chat does not repeat."""
    prompt = template.apply(entries[:-1], tools, open_reply=True)
    return len(prompt) - shared_length(prompt, template.apply(entries, tools))


def _without_reasoning(message: Message) -> Message:
    if message.role != "assistant" or not (parts := parts_of(message)).reasoning:
        return message
    return message_from_parts(Parts(parts.text, calls=parts.calls))

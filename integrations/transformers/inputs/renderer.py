"""Messages to token ids, and sampled ids back to a message."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from transformers import PreTrainedTokenizerBase

from envhub.agents import TokenRecord
from envhub.agents.records.messages import Message, Tools
from envhub.agents.sampling.sampler import Request
from envhub.errors import ConfigError
from envhub.integrations.transformers.inputs.vision import MODEL_TYPES, Vision
from envhub.integrations.transformers.templates.chat_template import ChatTemplate
from envhub.integrations.transformers.templates.jinja import JinjaTemplate
from envhub.integrations.transformers.templates.vocabulary import Escaper, TokenizerVocabulary

Options = Mapping[str, Any] | None
"""An agent's `chat_template_kwargs`."""

_OPENING_TOKENS = 48  # enough for an empty block of reasoning, even a byte at a time


class Renderer(TokenizerVocabulary):
    """Applies a tokenizer's chat template, and keeps the ids that a model has sampled.

    Raises:
        ModelError: The template writes replies that can't be read back.
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        stop_ids: Iterable[int] = (),
        vision: Vision | None = None,
    ) -> None:
        self._vision = vision
        # A sampled placeholder ends the reply, since no image could go with it.
        given = (*stop_ids, tokenizer.eos_token_id, vision.token if vision else None)
        known = {int(token) for token in given if token is not None}
        added = {token.content: index for index, token in tokenizer.added_tokens_decoder.items()}
        stops = {token for token, index in added.items() if index in known}

        def probed(options: str) -> ChatTemplate:
            return ChatTemplate(JinjaTemplate(tokenizer, json.loads(options), bool(vision)), stops)

        self._templates = lru_cache(32)(probed)
        template = self.template(None)
        ends = (added[token] for token in template.stops)
        super().__init__(tokenizer, added[template.dialect.end], [*known, *ends])
        self._escape = Escaper(self.special.values())

    def template(self, options: Options) -> ChatTemplate:
        """The chat template under these options."""
        return self._templates(json.dumps(dict(options), sort_keys=True) if options else "{}")

    def options(self, request: Request) -> Options:
        """The request's options for the template, with those that its `reasoning_effort` sets."""
        effort = request.reasoning_effort
        if effort is None:
            return request.chat_template_kwargs
        implied: dict[str, Any] = {"enable_thinking": effort != "none"}
        if effort != "none":
            implied["reasoning_effort"] = effort
        source = str(self.tokenizer.chat_template)
        known = {
            name: value for name, value in implied.items() if re.search(rf"\b{name}\b", source)
        }
        return known | dict(request.chat_template_kwargs or {})

    def render(
        self,
        messages: Sequence[Message],
        earlier: TokenRecord | None = None,
        tools: Tools = (),
        options: Options = None,
    ) -> tuple[int, ...]:
        """The ids of the prompt for the next reply.

        If the prompt's text extends the turn `earlier`, that turn keeps its sampled ids, although
        the tokenizer might split its text differently, and the template might space its calls
        differently. Otherwise all the text is tokenized again.
        """
        images = [image for m in messages for image in m.images]
        vision = self._vision
        if images and not vision:
            raise ConfigError(
                "this model can't take images: set the environment's observation_mode to "
                f"text, or use a model of the type {', '.join(MODEL_TYPES)}"
            )
        kept = earlier.ids if earlier else ()
        if vision:
            kept = vision.collapse(kept, earlier.images if earlier else ())
        texts = self.template(options).prompts(messages, tools)
        own = next(texts)
        ids = self._extended(kept, chain([own], texts)) if kept else None
        ids = ids or tuple(self.encode(own))
        return vision.expand(ids, images) if vision else ids

    def opening(self, prompt: Sequence[int], options: Options = None) -> str:
        """The end of a prompt that opens the reply's reasoning, or that has closed it already."""
        return self.template(options).dialect.markup.opening(self.decode(prompt[-_OPENING_TOKENS:]))

    def read(
        self, ids: Sequence[int], opening: str, tools: Tools = (), options: Options = None
    ) -> Message:
        """A sampled reply with its parts. Calls are split off only if `tools` were offered."""
        end = self.decode(ids[-1:]) if ids and ids[-1] in self.stop_ids else ""
        return self.template(options).read(self.reply_text(ids), end, opening, tools or None)

    def target(
        self, prompt: tuple[int, ...], reply: Message, tools: Tools = (), options: Options = None
    ) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The ids of a prompt, and the ids that a model would sample to give `reply` to it.

        The prompt changes only if it has closed the reasoning that the template shows in `reply`.
        """
        own = self.opening(prompt, options)
        opening, text, end = self.template(options).speller.spell(reply, own, tools or None)
        if opening != own:
            length = next(
                n for n in range(1, len(prompt)) if self.decode(prompt[-n:]).endswith(own)
            )
            start = self.decode(prompt[-length:]).removesuffix(own)
            prompt = (*prompt[:-length], *self.encode(start + opening))
        # After the prompt's last token, since some tokenizers put a space at the start of a text.
        last = self.decode(prompt[-1:])
        before = self.encode(last)
        both = self.encode(last + text + end)
        if both[: len(before)] == before:
            return prompt, tuple(both[len(before) :])
        return prompt, tuple(self.encode(text + end))

    def encode_plain(self, text: str) -> list[int]:
        """The ids of `text`, among which is no special token."""
        return self.encode(self._escape(text))

    def _extended(self, ids: tuple[int, ...], texts: Iterable[str]) -> tuple[int, ...] | None:
        """The ids of the first of `texts` that starts with the text of `ids`."""
        prefix = self.decode(ids)
        text = next((text for text in texts if text.startswith(prefix)), None)
        if text is None:
            return None
        # The closing token goes through the tokenizer again, as it can affect what follows.
        closing = self.special.get(ids[-1], "")
        kept = ids[:-1] if closing else ids
        return (*kept, *self.encode(closing + text[len(prefix) :]))

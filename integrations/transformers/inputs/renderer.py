"""Messages to token ids, and sampled ids back to text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from transformers import PreTrainedTokenizerBase

from envhub.agents import TokenRecord
from envhub.agents.records.messages import Message, Tools
from envhub.agents.sampling.tool_calls import inline_tools
from envhub.errors import ConfigError, ModelError, describe
from envhub.integrations.transformers.inputs.vision import MODEL_TYPES, Vision

_PLAIN_TEMPLATE = (  # for a model that has no chat template
    "{% for m in messages %}"
    "{{ m.role + ':\n' + m.content + (eos_token if m.role == 'assistant' else '') + '\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ 'assistant:\n' }}{% endif %}"
)
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_ZERO_WIDTH_SPACE = "\u200b"


class Renderer:
    """Applies a tokenizer's chat template.

    Attributes:
        end_of_turn: The token with which the template closes a reply.
        stop_ids: The tokens that end a reply.
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        stop_ids: Iterable[int] = (),
        vision: Vision | None = None,
        end_of_turn: int | None = None,
    ) -> None:
        self._tokenizer = tokenizer
        self._vision = vision
        # A sampled placeholder ends the reply, since no image could go with it.
        stop_ids = [*stop_ids, *([vision.token] if vision else [])]
        added = tokenizer.added_tokens_decoder.items()
        self._special = {index: token.content for index, token in added if token.special}
        texts = [re.escape(text) for text in self._special.values() if len(text) > 1]
        self._special_text = re.compile("|".join(texts) or "(?!)")
        self.end_of_turn = self._find_end_of_turn() if end_of_turn is None else end_of_turn
        self.stop_ids = frozenset({self.end_of_turn, tokenizer.eos_token_id, *stop_ids} - {None})

    def render(
        self, messages: Sequence[Message], earlier: TokenRecord | None = None, tools: Tools = ()
    ) -> tuple[int, ...]:
        """The ids of the prompt for the next reply.

        If the prompt's text extends the turn `earlier`, that turn keeps its sampled ids, although
        the tokenizer might split its text differently. Otherwise all the text is tokenized again.
        """
        images = [image for m in messages for image in m.images]
        vision = self._vision
        if images and not vision:
            raise ConfigError(
                "this model can't take images: set the environment's observation_mode to "
                f"text, or use a model of the type {', '.join(MODEL_TYPES)}"
            )
        if (tools or any(m.role == "tool" for m in messages)) and not self.takes_tools:
            messages = inline_tools(messages, tools)
            tools = ()
        text = self._apply_template(messages, open_reply=True, tools=tools)
        prefix = earlier.ids if earlier else ()
        if not vision:
            return self._extend(prefix, text)
        prefix = vision.collapse(prefix, earlier.images if earlier else ())
        return vision.expand(self._extend(prefix, text), images)

    def _extend(self, ids: tuple[int, ...], text: str) -> tuple[int, ...]:
        """The ids of `text`, starting with `ids` if it starts with their text."""
        prefix = self._decode(ids) if ids else ""
        if ids and text.startswith(prefix):
            # The closing token goes through the tokenizer again, as it can affect what follows.
            closing = self._special.get(ids[-1], "")
            kept = ids[:-1] if closing else ids
            return (*kept, *self._encode(closing + text[len(prefix) :]))
        return tuple(self._encode(text))

    @cached_property
    def takes_tools(self) -> bool:
        """Whether the template shows both tools and their results. If not, they go in as text."""
        parameters = {"type": "object", "properties": {}, "required": []}
        tool = {"name": "TOOL_NAME", "description": "?", "parameters": parameters}
        chat = [Message("user", "?"), Message("assistant", "!"), *[Message("tool", "RESULT")] * 2]
        try:
            text = self._apply_template(chat, open_reply=True, tools=[tool])
        except ModelError:
            return False
        return "TOOL_NAME" in text and "RESULT" in text

    def reply_text(self, ids: Sequence[int]) -> str:
        """The text of a reply, without the token that ended it."""
        return self._decode(ids[:-1] if ids and ids[-1] in self.stop_ids else ids)

    def encode_plain(self, text: str) -> list[int]:
        """The ids of `text`, among which is no special token."""
        return self._encode(self._escape(text))

    def token_texts(self) -> list[str]:
        """The text of each token by its id. It is empty for special and stop tokens."""
        texts = self._tokenizer.batch_decode([[index] for index in range(len(self._tokenizer))])
        unusable = self.stop_ids | self._special.keys()
        return ["" if index in unusable else text for index, text in enumerate(texts)]

    def _escape(self, text: str) -> str:
        """Break up any special token that `text` spells out, so that it can't forge a turn."""
        text = self._special_text.sub(lambda m: m[0][0] + _ZERO_WIDTH_SPACE + m[0][1:], text)
        return text if text.isascii() else _SURROGATE.sub("\ufffd", text)

    def _escape_all(self, value: Any) -> Any:
        """Escape every string in a tool's definition, which a server may have written."""
        if isinstance(value, Mapping):
            return {self._escape_all(key): self._escape_all(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._escape_all(item) for item in value]
        return self._escape(value) if isinstance(value, str) else value

    def _content(self, message: Message) -> Any:
        """The message's text or, since a vision model's template may require it, its parts."""
        text = self._escape(message.content)
        if not self._vision:
            return text
        return [*[{"type": "image"}] * len(message.images), {"type": "text", "text": text}]

    def _apply_template(
        self, messages: Sequence[Message], open_reply: bool, tools: Tools = ()
    ) -> str:
        functions: Any = [{"type": "function", "function": self._escape_all(t)} for t in tools]
        try:
            text = self._tokenizer.apply_chat_template(
                [{"role": m.role, "content": self._content(m)} for m in messages],
                chat_template=None if self._tokenizer.chat_template else _PLAIN_TEMPLATE,
                tools=functions or None,
                add_generation_prompt=open_reply,
                tokenize=False,
            )
        except Exception as error:
            hint = " An empty system_prompt may help." if messages[0].role == "system" else ""
            raise ModelError(
                f"the model's chat template failed: {describe(error)}.{hint}"
            ) from error
        return str(text)

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))

    def _find_end_of_turn(self) -> int:
        chat = [Message("user", "?"), Message("assistant", "ANSWER")]
        closing = self._apply_template(chat, open_reply=False).rpartition("ANSWER")[2]
        special = (token for token in self._encode(closing) if token in self._special)
        token = next(special, self._tokenizer.eos_token_id)
        if token is None:
            raise ModelError("the tokenizer has no token that ends a reply: set its eos_token")
        return int(token)

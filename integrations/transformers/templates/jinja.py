"""Running a tokenizer's chat template, with a user's options."""

import inspect
import json
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

from transformers import PreTrainedTokenizerBase

from envhub.agents.records.messages import Tools
from envhub.errors import ConfigError, ModelError, describe, suggestion

Entry = dict[str, Any]
"""A message in the form that chat templates take."""

_PLAIN_TEMPLATE = (  # for a model that has no chat template
    "{% for m in messages %}"
    "{{ m.role + ':\n' + m.content + (eos_token if m.role == 'assistant' else '') + '\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ 'assistant:\n' }}{% endif %}"
)
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")  # a template reads one of them

_log = logging.getLogger(__name__)


class JinjaTemplate:
    """A chat template with its options. Nothing that it is given is escaped here.

    Args:
        options: Variables for the template, such as `enable_thinking`.
        takes_images: Give each message's content as a list of parts, as a vision model's needs it.

    Attributes:
        name: The template in words, for errors.
        source: Its code.
    """

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, options: Mapping[str, Any], takes_images: bool
    ) -> None:
        self.tokenizer = tokenizer
        self._options = options
        self._takes_images = takes_images
        self.name = f"the chat template of {tokenizer.name_or_path or 'the model'}"
        self.source = str(tokenizer.chat_template or _plain_template(tokenizer))
        for option in options:
            self._check(option)

    def entry(self, role: str, text: str, images: int = 0, reasoning: str | None = None) -> Entry:
        """A message for the template."""
        entry: Entry = {"role": role, "content": text}
        if self._takes_images:
            entry["content"] = [*[{"type": "image"}] * images, {"type": "text", "text": text}]
        return entry if reasoning is None else entry | dict.fromkeys(_REASONING_KEYS, reasoning)

    def apply(self, entries: Sequence[Entry], tools: Tools = (), open_reply: bool = False) -> str:
        """The text of a chat. With `open_reply`, it is the prompt for the next reply."""
        functions: Any = [{"type": "function", "function": tool} for tool in tools]
        try:
            text = self.tokenizer.apply_chat_template(
                list(entries),
                chat_template=None if self.tokenizer.chat_template else self.source,
                tools=functions or None,
                add_generation_prompt=open_reply,
                tokenize=False,
                **self._options,
            )
        except Exception as error:
            raise ModelError(f"{self.name} failed: {describe(error)}") from error
        return str(text)

    def _check(self, option: str) -> None:
        """Refuse a typo. An option of another model's is let through, as a dataset may bring it."""
        ours = inspect.signature(self.tokenizer.apply_chat_template).parameters
        if option in {
            *ours,
            "messages",
            "conversations",
            *self.tokenizer.SPECIAL_TOKENS_ATTRIBUTES,
        }:
            raise ConfigError(f"chat_template_kwargs can't set {option!r}, which is not an option")
        if option in re.findall(r"\w+", self.source):
            return
        problem = f"chat_template_kwargs: {self.name} has no option {option!r}."
        tested = re.findall(r"(?<![\w.])(\w+) is (?:not |un)?defined", self.source)
        if hint := suggestion(option, tested):
            raise ConfigError(problem + hint)
        _log.warning("%s It is ignored.", problem)


def _plain_template(tokenizer: PreTrainedTokenizerBase) -> str:
    """The plain template, with a start token if the tokenizer would give any text one."""
    has_start = tokenizer.encode("text")[:1] == [tokenizer.bos_token_id]
    return ("{{ bos_token }}" if has_start else "") + _PLAIN_TEMPLATE


def call_entry(call_id: str, name: str, arguments: Mapping[str, Any], as_object: bool) -> Entry:
    """One item of a message's `tool_calls`, with its arguments as an object or as JSON text."""
    given = arguments if as_object else json.dumps(arguments, ensure_ascii=False)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": given}}

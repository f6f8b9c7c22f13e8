"""Tools as part of the prompt's text, for a model whose chat template has none."""

import json
from collections.abc import Sequence
from dataclasses import replace

from envhub.agents.records.messages import Message, Tools

_TOOLS_PROMPT = """You have these tools:
<tools>
{}
</tools>
To call one, write:
<tool_call>
{{"name": "its name", "arguments": {{"an argument": "its value"}}}}
</tool_call>"""


def inline_tools(messages: Sequence[Message], tools: Tools) -> tuple[Message, ...]:
    """The same chat with the tools in its first message, and their results in user messages."""
    return tuple(with_tool_list(results_as_users(messages), tools))


def with_tool_list(messages: Sequence[Message], tools: Tools) -> Sequence[Message]:
    """The same chat with the tools in its first message."""
    if not tools:
        return messages
    first, *later = messages
    listed = _TOOLS_PROMPT.format("\n".join(json.dumps(t, ensure_ascii=False) for t in tools))
    texts = (first.content, listed) if first.role == "system" else (listed, first.content)
    return [replace(first, content="\n\n".join(texts)), *later]


def results_as_users(messages: Sequence[Message]) -> list[Message]:
    """The same chat with each run of tool results in a user message."""
    plain: list[Message] = []
    for previous, message in zip((None, *messages), messages, strict=False):
        if message.role == "tool":
            text = f"<tool_response>\n{message.content}\n</tool_response>"
            message = Message("user", text, message.images)
        if previous and previous.role == "tool" and message.role == "user":
            message = merged(plain.pop(), message, "\n")
        plain.append(message)
    return plain


def merged(first: Message, second: Message, gap: str) -> Message:
    """Two messages as one user message, with `gap` between their texts."""
    return Message("user", first.content + gap + second.content, first.images + second.images)

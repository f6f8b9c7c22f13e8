"""Reply formats: how a model is asked to state its actions, and how they are parsed."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from envhub.actions import ActionSchema
from envhub.agents.prompting.history import PromptHistory, reply_of
from envhub.agents.records.episodes import Turn
from envhub.agents.records.messages import Message, Parts, Tools
from envhub.agents.sampling.inline_tools import inline_tools
from envhub.agents.sampling.markup import with_calls
from envhub.agents.sampling.reply_parts import parts_of
from envhub.agents.sampling.tool_calls import as_call, write_call
from envhub.errors import ConfigError
from envhub.tools.calls import Call, load_json
from envhub.tools.conversations.speech import SPEECH

ACTION_SEPARATOR = "||"

Parsed = tuple[Sequence[str], bool]

_CHINESE = re.compile(r"[\u4e00-\u9fff]")
_REACT_LABEL = re.compile(
    r"^[ \t*]*(thought|action input|action|observation|final answer)(?: \d{1,4})?\**:\**",
    re.IGNORECASE | re.MULTILINE,
)


class Menu(NamedTuple):
    """What a reply may contain.

    Attributes:
        tools: The environment's kinds of action.
        max_actions: How many actions one reply may name.
        screen: The width and height of screenshots, in a GUI.
    """

    tools: Sequence[ActionSchema] = ()
    max_actions: int = 1
    screen: tuple[int, int] | None = None

    @property
    def final(self) -> ActionSchema | None:
        """The tool that submits a final answer, if there is one."""
        return next((tool for tool in self.tools if tool.final), None)

    @property
    def has_user(self) -> bool:
        """Whether the task is a conversation, in which plain text goes to a user."""
        return SPEECH in self.tools

    @property
    def functions(self) -> list[ActionSchema]:
        """The kinds of action that a model calls as tools."""
        return [tool for tool in self.tools if tool != SPEECH]

    def answer(self, text: str) -> str:
        """The action that submits `text` as the final answer, or says it to the user."""
        tool = SPEECH if self.has_user else self.final
        return tool.action(**dict.fromkeys(tool.arguments, text)) if tool else text

    def action(self, call: Call) -> str:
        """The action for a tool call. A call that fits no tool is left for the environment."""
        tool = next((tool for tool in self.functions if tool.name == call.name), None)
        try:
            if tool and not isinstance(call.arguments, str):
                return tool.action(**call.arguments)
            if tool and len(tool.arguments) == 1:
                return tool.action(**dict.fromkeys(tool.arguments, call.arguments))
        except ConfigError:
            pass
        return str(call)

    def split(self, text: str) -> list[str]:
        """The actions in `text`. If several are allowed, `||` outside brackets separates them."""
        actions = list[str]()
        depth = 0
        for piece in text.split(ACTION_SEPARATOR) if self.max_actions > 1 else [text]:
            actions.append(f"{actions.pop()}{ACTION_SEPARATOR}{piece}" if depth > 0 else piece)
            depth = max(depth + piece.count("[") - piece.count("]"), 0)
        return [action.strip() for action in actions]

    def __str__(self) -> str:
        if self.max_actions == 1:
            return "one action"
        return f"up to {self.max_actions} actions, with {ACTION_SEPARATOR} between them,"


def joined(actions: Sequence[str]) -> str:
    """Several actions as one text, with `||` between them."""
    return f" {ACTION_SEPARATOR} ".join(actions)


class ReplyFormat(ABC):
    """How a model is asked to state its actions, and how they are parsed from its reply.

    A subclass implements `instructions`, `parse` and `write`. The other members are optional, and
    change the layout of the prompt.

    Attributes:
        default_system_prompt: The start of the system prompt, for an agent that sets none.
        needs_tool_guide: Whether `{guide}` describes the tools, in an environment of tools.
    """

    default_system_prompt: ClassVar[str] = "{guide}\n{format}"
    needs_tool_guide: ClassVar[bool] = True

    @abstractmethod
    def instructions(self, menu: Menu) -> str:
        """The text that explains the format to the model, as `{format}` in the system prompt."""

    @abstractmethod
    def parse(self, reply: str, menu: Menu) -> Parsed:
        """The reply's actions, as far as they can be read, and whether it was well formed."""

    @abstractmethod
    def write(self, actions: Sequence[str], menu: Menu) -> str:
        """The shortest well-formed reply that names the actions."""

    def parse_message(self, reply: Message, menu: Menu) -> Parsed:
        """What `parse` finds in a sampled reply. One that ended in its reasoning has no action."""
        return ([""], False) if parts_of(reply).cut_off else self.parse(reply.content, menu)

    def default_turn_prompt(self, list_actions: bool) -> str:
        """The template for an observation, for an agent that sets none."""
        listing = "\n\nAdmissible actions:\n{actions}" if list_actions else ""
        return "{observation}" + listing

    def lay_out(self, history: PromptHistory, menu: Menu) -> list[Message]:
        """The messages after the system message. By default, observations and replies in turn."""
        return history.dialogue(lambda turn, text: self.feedback(turn, text, menu), (self, menu))

    def states_task(self, history: PromptHistory) -> bool:
        """Whether those messages state the task, so that the system prompt need not."""
        first = history.turns[0] if history.turns else history.session
        return first.observation == history.session.info["instruction"]

    def feedback(self, turn: Turn, shown: str, menu: Menu) -> list[Message]:
        """The messages that follow a turn, given the text that shows the next observation."""
        return [Message("user", shown)]

    def offer_tools(
        self, messages: tuple[Message, ...], menu: Menu
    ) -> tuple[tuple[Message, ...], Tools]:
        """The request's messages and its tool definitions. By default it has no definitions."""
        return messages, ()

    def expressible(self, actions: Sequence[str], menu: Menu) -> tuple[Sequence[str], Menu]:
        """The admissible actions that a constrained reply may name, and the menu for them."""
        return actions, menu


class PartsFormat(ReplyFormat):
    """A reply format that finds its actions in a reply's `Parts`, and never sees the markup."""

    @abstractmethod
    def parse_parts(self, parts: Parts, menu: Menu) -> Parsed:
        """The actions in a reply's parts, and whether it was well formed."""

    def parse(self, reply: str, menu: Menu) -> Parsed:
        return self.parse_parts(parts_of(Message("assistant", reply)), menu)

    def parse_message(self, reply: Message, menu: Menu) -> Parsed:
        if type(self).parse is not PartsFormat.parse:  # a subclass wants the text
            return super().parse_message(reply, menu)
        return self.parse_parts(parts_of(reply), menu)


@dataclass(frozen=True)
class BareAction(PartsFormat):
    """The reply is the action alone, after any reasoning.

    The action takes one line, but may continue if that line leaves a bracket open.
    """

    def instructions(self, menu: Menu) -> str:
        return f"Reply with {menu} and nothing else."

    def parse_parts(self, parts: Parts, menu: Menu) -> Parsed:
        action, excess = _first_action(parts.text)
        return menu.split(action), not (excess or parts.cut_off)

    def write(self, actions: Sequence[str], menu: Menu) -> str:
        return joined(actions)


@dataclass(frozen=True)
class TaggedAction(PartsFormat):
    """The action is in `<action>` tags.

    Attributes:
        think: Ask for reasoning in `<think>` tags first. A constrained reply leaves them empty.
        lowercase: Play the action in lower case.
        allow_trailing_text: A reply with text after its first action is well formed too.
        allow_chinese: If false, a reply with a Chinese character is not well formed. Its action is
            still played. This lets a penalty act on a model that mixes languages.
    """

    think: bool = True
    lowercase: bool = False
    allow_trailing_text: bool = False
    allow_chinese: bool = True

    def instructions(self, menu: Menu) -> str:
        start = "Reason inside <think> </think> tags. Then give" if self.think else "Give"
        return f"{start} {menu} inside <action> </action> tags."

    def parse_parts(self, parts: Parts, menu: Menu) -> Parsed:
        _, opened, rest = parts.text.partition("<action>")
        action, closed, excess = (rest if opened else parts.text).partition("</action>")
        reasoned = not self.think or bool(parts.reasoned)
        well_formed = reasoned and bool(opened and closed)
        if excess.strip() and not self.allow_trailing_text:
            well_formed = False
        if not self.allow_chinese and _CHINESE.search(parts.reasoning + parts.text):
            well_formed = False
        return menu.split(action.lower() if self.lowercase else action), well_formed

    def write(self, actions: Sequence[str], menu: Menu) -> str:
        return f"{'<think></think>' if self.think else ''}<action>{joined(actions)}</action>"


@dataclass(frozen=True)
class ReAct(PartsFormat):
    """The reply has `Thought:` and then `Action:`, as in ReAct (Yao et al. 2023).

    `Action Input:` and `Final Answer:` are understood too.
    """

    def instructions(self, menu: Menu) -> str:
        return f'Write "Thought:" and reason. Then write "Action:" with {menu} after it.'

    def parse_parts(self, parts: Parts, menu: Menu) -> Parsed:
        pieces = _REACT_LABEL.split(parts.text)
        labels = [label.lower() for label in pieces[1::2]]
        bodies = [body.strip() for body in pieces[2::2]]
        at = next((n for n, name in enumerate(labels) if name in ("action", "final answer")), None)
        if at is None:
            return [_first_action(parts.text)[0]], False
        used = 1
        excess = ""
        if labels[at] == "final answer":
            actions = [menu.answer(bodies[at])]
        elif labels[at + 1 : at + 2] == ["action input"]:
            parsed = load_json(bodies[at + 1])
            used = 2
            arguments = parsed if isinstance(parsed, dict | str) else bodies[at + 1]
            actions = [menu.action(Call(bodies[at], arguments))]
        else:
            action, excess = _first_action(bodies[at])
            actions = menu.split(action)
        return actions, "thought" in labels[:at] and len(labels) == at + used and not excess

    def write(self, actions: Sequence[str], menu: Menu) -> str:
        return f"Thought:\nAction: {joined(actions)}"


@dataclass(frozen=True)
class ToolCalls(PartsFormat):
    """The reply makes native tool calls. A plain reply is the answer, or goes to the user.

    Attributes:
        native: Pass the tools to the chat template or the endpoint. They are written into the
            prompt if this is false, or if a local model's template takes none.
    """

    native: bool = True
    needs_tool_guide = False

    def instructions(self, menu: Menu) -> str:
        if not menu.tools:
            raise ConfigError("ToolCalls needs an environment that lists its `tools`")
        calls = "one tool" if menu.max_actions == 1 else f"up to {menu.max_actions} tools"
        if menu.has_user:
            return (
                "In each reply, either call tools or write to the user." if menu.functions else ""
            )
        return f"Call {calls} in each reply."

    def parse_parts(self, parts: Parts, menu: Menu) -> Parsed:
        parts = with_calls(parts, _schemas(menu))
        if parts.calls:
            return [menu.action(as_call(call)) for call in parts.calls], not parts.malformed
        if menu.has_user:
            return [menu.answer(parts.text)], not parts.malformed
        if parts.text and menu.final and not parts.malformed:
            return [menu.answer(parts.text)], True
        return [parts.text], False

    def write(self, actions: Sequence[str], menu: Menu) -> str:
        return "\n".join(self._write(action, menu) for action in actions)

    def feedback(self, turn: Turn, shown: str, menu: Menu) -> list[Message]:
        if not (count := len(parts_of(reply_of(turn), ()).calls)):
            return [Message("user", shown)]
        texts = [*turn.results] or ["See below."] * (min(count, menu.max_actions) - 1) + [shown]
        texts += ["Not run: too many calls."] * (count - len(texts))
        return [Message("tool", text) for text in texts]

    def offer_tools(
        self, messages: tuple[Message, ...], menu: Menu
    ) -> tuple[tuple[Message, ...], Tools]:
        tools = _schemas(menu)
        return (messages, tools) if self.native else (inline_tools(messages, tools), ())

    def _write(self, action: str, menu: Menu) -> str:
        for tool in menu.tools:
            if (arguments := tool.arguments_of(action)) is not None:
                return arguments["text"] if tool == SPEECH else write_call(tool.name, arguments)
        raise ConfigError(f"the action {action!r} fits none of the environment's tools")


@dataclass(frozen=True)
class PlainAnswer(PartsFormat):
    """The whole reply, after any reasoning, is the answer. No tool is offered."""

    needs_tool_guide = False

    def instructions(self, menu: Menu) -> str:
        return "Reply with your answer."

    def parse_parts(self, parts: Parts, menu: Menu) -> Parsed:
        return ["" if parts.cut_off else menu.answer(parts.text)], bool(parts.text)

    def write(self, actions: Sequence[str], menu: Menu) -> str:
        arguments = menu.final.arguments_of(actions[0]) if menu.final else None
        return "".join(map(str, arguments.values())) if arguments else actions[0]

    def expressible(self, actions: Sequence[str], menu: Menu) -> tuple[Sequence[str], Menu]:
        if menu.final:
            return [menu.final.pattern], menu._replace(max_actions=1)
        return actions, menu


def _schemas(menu: Menu) -> Tools:
    return tuple(tool.json_schema() for tool in menu.functions)


def _first_action(text: str) -> tuple[str, str]:
    """The first line and the rest. A bracket that the line leaves open runs to the last one."""
    line = text.partition("\n")[0]
    end = len(line)
    for opening, closing in (("[", "]"), ("{", "}")):
        if line.count(opening) > line.count(closing):
            end = max(end, text.rfind(closing) + 1)
    return text[:end].strip(), text[end:].strip()

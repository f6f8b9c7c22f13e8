"""How a reply names its actions."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from envhub.actions import ActionSchema
from envhub.agents.records.episodes import Turn
from envhub.agents.records.messages import Message
from envhub.agents.sampling.sampler import after_reasoning
from envhub.agents.sampling.tool_calls import parse_calls, write_call
from envhub.errors import ConfigError
from envhub.tools.calls import Call, load_json

ACTION_SEPARATOR = "||"

Parsed = tuple[Sequence[str], bool]

_REACT_LABEL = re.compile(
    r"^[ \t*]*(thought|action input|action|observation|final answer)(?: \d{1,4})?\**:\**",
    re.IGNORECASE | re.MULTILINE,
)


class Menu(NamedTuple):
    """What a reply may name: which kinds of action, how many, and on what size of screen."""

    tools: Sequence[ActionSchema] = ()
    max_actions: int = 1
    screen: tuple[int, int] | None = None

    @property
    def final(self) -> ActionSchema | None:
        return next((tool for tool in self.tools if tool.final), None)

    def answer(self, text: str) -> str:
        """The action that hands `text` in."""
        final = self.final
        return final.action(**dict.fromkeys(final.arguments, text)) if final else text

    def action(self, call: Call) -> str:
        """A call that fits no tool stays as it is, for the environment to refuse."""
        tool = next((tool for tool in self.tools if tool.name == call.name), None)
        try:
            if tool and not isinstance(call.arguments, str):
                return tool.action(**call.arguments)
            if tool and len(tool.arguments) == 1:
                return tool.action(**dict.fromkeys(tool.arguments, call.arguments))
        except ConfigError:
            pass
        return str(call)

    def split(self, text: str) -> list[str]:
        """At each `||` outside square brackets, if several actions are allowed."""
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
    return f" {ACTION_SEPARATOR} ".join(actions)


class ReplyFormat(ABC):
    """Subclass it, and name the subclass as an agent's `reply_format`."""

    @abstractmethod
    def instructions(self, menu: Menu) -> str:
        """What to tell the model about the format."""

    @abstractmethod
    def parse(self, reply: str, menu: Menu) -> Parsed:
        """The actions, as well as they can be made out, and whether the reply was well formed."""

    @abstractmethod
    def write(self, actions: Sequence[str], menu: Menu) -> str:
        """The shortest well-formed reply that names the actions."""

    def feedback(self, turn: Turn, shown: str, menu: Menu) -> list[Message]:
        """The messages that follow a turn, given the text that shows the next observation."""
        return [Message("user", shown)]


@dataclass(frozen=True)
class BareAction(ReplyFormat):
    """The reply is the action: one line, or more inside brackets. Reasoning may come first."""

    def instructions(self, menu: Menu) -> str:
        return f"Reply with {menu} and nothing else."

    def parse(self, reply: str, menu: Menu) -> Parsed:
        action, excess = _first_action(after_reasoning(reply))
        return menu.split(action), not excess

    def write(self, actions: Sequence[str], menu: Menu) -> str:
        return joined(actions)


@dataclass(frozen=True)
class TaggedAction(ReplyFormat):
    """The action is in `<action>` tags. A well-formed reply has nothing after them.

    Args:
        think: Ask for reasoning in `<think>` tags first. A constrained reply leaves them empty.
    """

    think: bool = True

    def instructions(self, menu: Menu) -> str:
        start = "Reason inside <think> </think> tags. Then give" if self.think else "Give"
        return f"{start} {menu} inside <action> </action> tags."

    def parse(self, reply: str, menu: Menu) -> Parsed:
        reasoning, thought, answer = reply.rpartition("</think>")
        _, opened, rest = answer.partition("<action>")
        action, closed, excess = (rest if opened else answer).partition("</action>")
        reasoned = not self.think or bool(thought and "<think>" in reasoning)
        return menu.split(action), reasoned and bool(opened and closed) and not excess.strip()

    def write(self, actions: Sequence[str], menu: Menu) -> str:
        return f"{'<think></think>' if self.think else ''}<action>{joined(actions)}</action>"


@dataclass(frozen=True)
class ReAct(ReplyFormat):
    """`Thought:` and `Action:` (Yao et al. 2023). `Action Input:` and `Final Answer:` work too."""

    def instructions(self, menu: Menu) -> str:
        return f'Write "Thought:" and reason. Then write "Action:" with {menu} after it.'

    def parse(self, reply: str, menu: Menu) -> Parsed:
        text = after_reasoning(reply)
        pieces = _REACT_LABEL.split(text)
        labels = [label.lower() for label in pieces[1::2]]
        bodies = [*map(str.strip, pieces[2::2])]
        at = next((n for n, name in enumerate(labels) if name in ("action", "final answer")), None)
        if at is None:
            return [_first_action(text)[0]], False
        used = 1
        excess = ""
        if labels[at] == "final answer":
            actions = [menu.answer(bodies[at])]
        elif labels[at + 1 : at + 2] == ["action input"]:
            given = load_json(bodies[at + 1])
            used = 2
            arguments = given if isinstance(given, dict | str) else bodies[at + 1]
            actions = [menu.action(Call(bodies[at], arguments))]
        else:
            action, excess = _first_action(bodies[at])
            actions = menu.split(action)
        return actions, "thought" in labels[:at] and len(labels) == at + used and not excess

    def write(self, actions: Sequence[str], menu: Menu) -> str:
        return f"Thought:\nAction: {joined(actions)}"


@dataclass(frozen=True)
class ToolCalls(ReplyFormat):
    """The model's own tool calls. Where there is an answer to hand in, a plain reply is that.

    Args:
        native: Pass the tools to the chat template or the endpoint. They are written into the
            prompt if this is false, or if a local model's template takes none.
    """

    native: bool = True

    def instructions(self, menu: Menu) -> str:
        if not menu.tools:
            raise ConfigError("ToolCalls needs an environment that lists its `tools`")
        calls = "one tool" if menu.max_actions == 1 else f"up to {menu.max_actions} tools"
        return f"Call {calls} in each reply."

    def parse(self, reply: str, menu: Menu) -> Parsed:
        prose, calls, well_formed = parse_calls(reply)
        if calls:
            return [*map(menu.action, calls)], well_formed
        if well_formed and prose and menu.final:
            return [menu.answer(prose)], True
        return [after_reasoning(reply)], False

    def write(self, actions: Sequence[str], menu: Menu) -> str:
        return "\n".join(self._write(action, menu) for action in actions)

    def feedback(self, turn: Turn, shown: str, menu: Menu) -> list[Message]:
        if not (count := len(parse_calls(turn.reply).calls)):
            return [Message("user", shown)]
        texts = [*turn.results] or ["See below."] * (min(count, menu.max_actions) - 1) + [shown]
        texts += ["Not run: too many calls."] * (count - len(texts))
        return [Message("tool", text) for text in texts]

    def _write(self, action: str, menu: Menu) -> str:
        for tool in menu.tools:
            if (arguments := tool.arguments_of(action)) is not None:
                return write_call(tool.name, arguments)
        raise ConfigError(f"the action {action!r} fits none of the environment's tools")


@dataclass(frozen=True)
class PlainAnswer(ReplyFormat):
    """The whole reply, after any reasoning, is the answer. No tool is offered."""

    def instructions(self, menu: Menu) -> str:
        return "Reply with your answer."

    def parse(self, reply: str, menu: Menu) -> Parsed:
        text = after_reasoning(reply)
        return [menu.answer(text)], bool(text)

    def write(self, actions: Sequence[str], menu: Menu) -> str:
        arguments = menu.final.arguments_of(actions[0]) if menu.final else None
        return "".join(map(str, arguments.values())) if arguments else actions[0]


def _first_action(text: str) -> tuple[str, str]:
    """The first line and the rest. A bracket that the line leaves open runs to the last one."""
    end = len(line := text.partition("\n")[0])
    for opening, closing in (("[", "]"), ("{", "}")):
        if line.count(opening) > line.count(closing):
            end = max(end, text.rfind(closing) + 1)
    return text[:end].strip(), text[end:].strip()

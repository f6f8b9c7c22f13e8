"""How a model is prompted, and how its replies are sampled."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from envhub.actions import NOT_IN_FREE_TEXT, ActionSchema, rewrite_patterns
from envhub.agents.prompting.formats import BareAction, Menu, PlainAnswer, ReplyFormat, ToolCalls
from envhub.agents.prompting.memory import FullHistory, Memory, Recall, Window
from envhub.agents.prompting.mobile_use import MobileUse
from envhub.agents.records.episodes import Turn
from envhub.agents.records.messages import Message
from envhub.agents.records.model_calls import Constraint
from envhub.agents.runtime.session import PromptContext, Session
from envhub.agents.sampling.sampler import MAX_TOKENS, TEMPERATURE, Request, check_sampling
from envhub.agents.sampling.tool_calls import inline_tools
from envhub.errors import ConfigError, check_count
from envhub.gui.menu import GuiTool
from envhub.gui.responses import response_in
from envhub.templates import check_template

_Present = Session | PromptContext

_MAX_CHOICES = 10_000
_SCREENSHOTS = 3
_BARE = BareAction()
_PROMPT_FIELDS = {
    "system_prompt": ("guide", "format", "instruction", "apps", "functions"),
    "turn_prompt": ("observation", "actions", "instruction"),
}


class _Dialogue(NamedTuple):
    """The messages for some turns and the `present` observation, and all that they depend on."""

    setting: object
    turns: list[Turn]
    present: tuple[str, Sequence[str]]
    messages: list[Message]

    def leads_to(self, setting: object, turns: list[Turn]) -> bool:
        answered = turns and (turns[-1].observation, turns[-1].actions)
        return (setting, answered) == (self.setting, self.present) and turns[:-1] == self.turns


@dataclass(frozen=True, kw_only=True)
class Agent:
    """Turns an episode so far into a request. It holds no model and no state.

    Args:
        system_prompt: A template with any of `{guide}`, `{format}` and `{instruction}`. If it is
            empty, there is no system message. By default all three, but the instruction only
            once; `MobileUse` has its own. For a GUI there are also `{apps}` and `{functions}`.
        turn_prompt: A template with any of `{observation}`, `{actions}` and `{instruction}`. By
            default the first two, and only the observation where that is a tool's result, or where
            the environment needs no list of actions.
        unchanged_text: Shown in place of a turn's prompt if that is the same as the one before.
        reply_format: How a reply names its action. By default, `BareAction`.
        memory: What the prompt holds of the past. By default, all of the episode.
        history: Short for a `Window` of this many turns.
        screenshots: How many of the latest a prompt keeps, the current one included. By default, 3.
        max_actions: How many actions a reply may name.
        constrain: Sample only replies that name an admissible action.
        temperature: The sampling temperature; 0 takes the likeliest token. By default 1 for a
            local model, and an endpoint's own.
        max_tokens: The limit on a reply. With `constrain`, it cuts only free text short. By default
            256 for a local model, and an endpoint's own.
        max_prompt_tokens: A longer prompt ends the episode. By default the model's own limit.
    """

    system_prompt: str | None = None
    turn_prompt: str | None = None
    unchanged_text: str | None = None
    reply_format: ReplyFormat | None = None
    memory: Memory | None = None
    history: int | None = None
    screenshots: int | None = None
    max_actions: int = 1
    constrain: bool = False
    temperature: float | None = None
    max_tokens: int | None = None
    max_prompt_tokens: int | None = None

    def __post_init__(self) -> None:
        for name, known in _PROMPT_FIELDS.items():
            check_template(name, getattr(self, name) or "", known)
        check_sampling(self.max_tokens, self.temperature)
        check_count("max_actions", self.max_actions)
        if self.screenshots is not None:
            check_count("screenshots", self.screenshots, 0)
        if self.history is not None:
            check_count("history", self.history, 0)
            if self.memory:
                raise ConfigError("history is short for a memory: set one of the two to null")
        if self.max_prompt_tokens is not None:
            check_count("max_prompt_tokens", self.max_prompt_tokens)

    @property
    def recollection(self) -> Memory:
        """The memory that the settings stand for."""
        return self.memory or (FullHistory() if self.history is None else Window(self.history))

    @property
    def sampling(self) -> dict[str, Any]:
        """`max_tokens` and `temperature`, as arguments of a `Request`."""
        return {"max_tokens": self.max_tokens, "temperature": self.temperature}

    @property
    def local_temperature(self) -> float:
        """The temperature at which a local model samples."""
        return TEMPERATURE if self.temperature is None else self.temperature

    @property
    def local_max_tokens(self) -> int:
        """The limit on a local model's reply."""
        return self.max_tokens or MAX_TOKENS

    def request(
        self, session: _Present, turns: Sequence[Turn], seed: int, recall: Recall
    ) -> Request:
        """The request for the session's current observation, with what is recalled of `turns`."""
        menu = Menu(session.tools, self.max_actions, session.screen)
        form = self._format
        messages = self._messages(session, recall, menu)
        tools: tuple[dict[str, Any], ...] = ()
        if isinstance(form, ToolCalls):
            tools = tuple(tool.json_schema() for tool in menu.tools)
            if not form.native:
                messages = inline_tools(messages, tools)
                tools = ()
        choices = self._choices(session.info["actions"], menu) if self.constrain else ()
        in_json = any(isinstance(tool, GuiTool) for tool in menu.tools)
        banned = NOT_IN_FREE_TEXT + '"\\' * in_json
        return Request(
            messages=messages,
            tools=tools,
            **self.sampling,
            max_prompt_tokens=self.max_prompt_tokens,
            constraint=Constraint(choices, self.local_max_tokens, banned) if choices else None,
            seed=seed,
            earlier=(recall.asides or turns)[-1].tokens if turns else None,
            task=session.task,
            role=session.role,
        )

    def parse(
        self, reply: str, tools: Sequence[ActionSchema] = (), screen: tuple[int, int] | None = None
    ) -> tuple[tuple[str, ...], bool]:
        """The actions that a reply names, at least one, and whether it was well formed."""
        actions, well_formed = self._format.parse(reply, Menu(tools, self.max_actions, screen))
        well_formed &= all(actions) and 0 < len(actions) <= self.max_actions
        return tuple([*filter(None, actions)][: self.max_actions] or [""]), well_formed

    @property
    def _format(self) -> ReplyFormat:
        return self.reply_format or _BARE

    def _messages(self, session: _Present, recall: Recall, menu: Menu) -> tuple[Message, ...]:
        form = self._format
        turns = recall.turns
        instruction = session.info["instruction"]
        opening = turns[0].observation if turns else session.observation
        system = self._system(session, menu, isinstance(form, MobileUse) or opening == instruction)
        messages = [Message("system", system)] if system else []
        note = f"{recall.note}\n\n" if recall.note else ""
        if isinstance(form, MobileUse):
            observations = [*(turn.observation for turn in turns), session.observation]
            views = self._views(session, turns)
            replies = [turn.reply for turn in turns]
            return (*messages, *form.conversation(note + instruction, observations, views, replies))
        first, *later = self._dialogue(session, [*turns], menu)
        return (*messages, replace(first, content=note + first.content) if note else first, *later)

    def _dialogue(self, session: _Present, turns: list[Turn], menu: Menu) -> list[Message]:
        """It extends the last turn's where it can, or an episode would take quadratic time."""
        setting = (self, menu, session.info["instruction"])
        last = session.notes.get(_Dialogue)
        if last and not session.image and last.leads_to(setting, turns):
            new = turns[-1:]
            views = self._views(session, ())
            messages = [*last.messages]
        else:
            first, *views = self._views(session, turns)
            new = turns
            messages = [first]
        for turn, view in zip(new, views, strict=True):
            said = Message("assistant", turn.reply)
            messages.append(turn.chat.reply if turn.chat and turn.chat.reply == said else said)
            shown = view.content
            if self.unchanged_text is not None and not session.image:
                is_same = shown == self._show(session, turn.observation, turn.actions)
                shown = self.unchanged_text if is_same else shown
            messages += self._format.feedback(turn, shown, menu)
            if view.images:
                messages[-1] = replace(messages[-1], images=view.images)
        if not session.image:  # a screenshot leaves the prompt after some turns
            present = session.observation, session.info["actions"]
            session.notes[_Dialogue] = _Dialogue(setting, turns, present, messages)
        return messages

    def _views(self, session: _Present, turns: Sequence[Turn]) -> list[Message]:
        """What shows each observation. Only the latest keep their screenshots."""
        observations = [*(turn.observation for turn in turns), session.observation]
        actions = [*(turn.actions for turn in turns), session.info["actions"]]
        images = [*(turn.image for turn in turns), session.image]
        views = []
        room = _SCREENSHOTS if self.screenshots is None else self.screenshots
        for observation, listed, image in [*zip(observations, actions, images, strict=True)][::-1]:
            is_replaced = isinstance(self._format, MobileUse) and response_in(observation)
            shown = (image,) if image and room and not is_replaced else ()
            views.append(Message("user", self._show(session, observation, listed), shown))
            room -= len(shown)
        return views[::-1]

    def _system(self, session: _Present, menu: Menu, is_told: bool) -> str:
        template = self.system_prompt
        guide = session.guide
        if template is None:
            template = "{format}" if isinstance(self._format, MobileUse) else "{guide}\n{format}"
            template += "\nThe apps: {apps}" * bool(session.apps)
            template += "\nThe tools:\n{functions}" * bool(session.functions)
            template += "\n\nYour task: {instruction}" * (not is_told)
        if session.returns_results and not isinstance(self._format, ToolCalls | PlainAnswer):
            guide = "\n".join([guide, "The actions are:", *map(_describe, menu.tools)])
            if any(len(t.arguments) > max(t.pattern.count("<"), 1) for t in menu.tools):
                guide += '\nFor optional arguments, write {"name": "...", "arguments": {...}}.'
        elif self.turn_prompt is None and not session.needs_action_list and menu.tools:
            guide += "\nThe commands are: " + ", ".join(tool.pattern for tool in menu.tools) + "."
        return template.format(
            guide=guide,
            format=self._format.instructions(menu),
            instruction=session.info["instruction"],
            apps=", ".join(session.apps),
            functions="\n".join(session.functions),
        ).strip()

    def _show(self, session: _Present, observation: str, actions: Sequence[str]) -> str:
        template = self.turn_prompt
        if template is None:
            is_listed = session.needs_action_list and not session.returns_results
            listing = "\n\nAdmissible actions:\n{actions}" * is_listed
            template = "" if isinstance(self._format, MobileUse) else "{observation}" + listing
        return template.format(
            observation=observation,
            actions="\n".join(actions) or "any text",
            instruction=session.info["instruction"],
        )

    def _choices(self, actions: Sequence[str], menu: Menu) -> tuple[str, ...]:
        """A reply for every row of up to `max_actions` of the actions that are admissible now."""
        if isinstance(self._format, PlainAnswer) and menu.final:
            actions = [menu.final.pattern]
            menu = menu._replace(max_actions=1)
        lengths = range(1, menu.max_actions + 1) if actions else ()
        rows = (row for n in lengths for row in itertools.product(actions, repeat=n))
        found = [*itertools.islice(rows, max(_MAX_CHOICES, len(actions)) + 1)]
        if len(found) > max(_MAX_CHOICES, len(actions)):
            raise ConfigError(
                f"max_actions={self.max_actions} of {len(actions)} admissible actions make over "
                f"{_MAX_CHOICES:,} replies to constrain to: lower it, or turn constrain off"
            )
        write = partial(self._format.write, menu=menu)
        return tuple(rewrite_patterns(row, write) for row in found)


def _describe(tool: ActionSchema) -> str:
    arguments = [f"{name}: {text}" for name, text in tool.arguments.items() if text]
    return " ".join([tool.pattern, "-", tool.description, *arguments]).rstrip(" -")

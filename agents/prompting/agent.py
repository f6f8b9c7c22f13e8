"""How a model is prompted, and how its replies are sampled."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from envhub.actions import NOT_IN_FREE_TEXT, ActionSchema, rewrite_patterns
from envhub.agents.prompting.formats import BareAction, Menu, ReplyFormat, ToolCalls
from envhub.agents.prompting.history import PromptHistory, shows_history
from envhub.agents.prompting.memory import FullHistory, Memory, Moment, Window
from envhub.agents.prompting.recall import Recall, Trimmer, warn_of_trimming
from envhub.agents.records.episodes import Turn, moves_among
from envhub.agents.records.messages import Message
from envhub.agents.records.model_calls import Constraint
from envhub.agents.runtime.episode_context import current_episode
from envhub.agents.runtime.session import PromptContext, Session
from envhub.agents.sampling.sampler import MAX_TOKENS, TEMPERATURE, Reply, Request, Sampler
from envhub.errors import ConfigError
from envhub.gui.menu import GuiTool
from envhub.tools.calls import MAX_CALLS
from envhub.validation import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    check_template,
    validated,
)

_MAX_CHOICES = 10_000
_SCREENSHOTS = 3
_PROMPT_FIELDS = {
    "system_prompt": ("guide", "format", "instruction", "apps", "functions"),
    "turn_prompt": ("observation", "actions", "instruction", "step", "history"),
    "history_prompt": ("observation", "action", "step"),
}
_HISTORY_PROMPT = "Step {step}: {observation}\nYour action: {action}"
_DROPPED = "how many of the episode's first turns its prompts have lost"  # a key of `notes`


@dataclass(frozen=True, kw_only=True)
@validated
class Agent:
    """How a model is prompted and sampled. An agent holds no model and no state.

    Attributes:
        system_prompt: A template with any of `{guide}`, `{format}` and `{instruction}`, and in a
            GUI `{apps}` and `{functions}`. If it is empty, there is no system message. The default
            depends on the reply format, and shows the instruction only once.
        turn_prompt: A template with any of `{observation}`, `{actions}`, `{instruction}`, `{step}`
            and `{history}`. The default shows the observation, and the admissible actions if the
            environment needs them. With `{history}`, the prompt is one user message, and earlier
            turns stand in that place, without their replies.
        history_prompt: The template for each turn in `{history}`, with any of `{step}`,
            `{observation}` and `{action}`. The default shows all three.
        unchanged_text: Replaces a turn's prompt if that is the same as the previous turn's.
        reply_format: How a reply states its action. By default `BareAction`, and in a
            conversation with a user `ToolCalls`.
        memory: How much of the past the prompt contains. By default, the whole episode.
        history: Short for a `Window` memory of this many turns.
        screenshots: How many of the latest screenshots a prompt keeps. By default, 3.
        max_actions: How many actions a reply may contain. By default 1, and in a conversation
            without `constrain` 16.
        constrain: Sample only replies that name an admissible action.
        temperature: The sampling temperature; 0 takes the most likely token. By default 1 for a
            local model, and an endpoint's own.
        max_tokens: The limit on a reply. With `constrain`, it cuts only free text short. By default
            256 for a local model, and an endpoint's own.
        max_prompt_tokens: The limit on a prompt. By default, the model's own limit.
        trim_history: A prompt that is too long loses its oldest turns. If this is false, or if the
            prompt is too long even with no history, it ends the episode.
        chat_template_kwargs: Options of the model's chat template, such as `enable_thinking`.
    """

    system_prompt: str | None = None
    turn_prompt: str | None = None
    history_prompt: str | None = None
    unchanged_text: str | None = None
    reply_format: ReplyFormat | None = None
    memory: Memory | None = None
    history: NonNegativeInt | None = None
    screenshots: NonNegativeInt | None = None
    max_actions: PositiveInt | None = None
    constrain: bool = False
    temperature: NonNegativeFloat | None = None
    max_tokens: PositiveInt | None = None
    max_prompt_tokens: PositiveInt | None = None
    trim_history: bool = True
    chat_template_kwargs: dict[str, Any] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        for name, known in _PROMPT_FIELDS.items():
            check_template(name, getattr(self, name) or "", known)
        try:
            json.dumps(self.chat_template_kwargs)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"chat_template_kwargs must be JSON data: {error}") from error
        if self.history is not None and self.memory:
            raise ConfigError("history is short for a memory: set one of the two to null")
        if self.unchanged_text is not None and self._is_one_message:
            raise ConfigError("unchanged_text needs a chat: it has no use with {history}")

    @cached_property
    def effective_memory(self) -> Memory:
        """The memory that `memory` or `history` stands for."""
        return self.memory or (FullHistory() if self.history is None else Window(self.history))

    def format_for(self, tools: Sequence[ActionSchema]) -> ReplyFormat:
        """`reply_format`, or its default for an environment with these kinds of action."""
        return self.reply_format or (ToolCalls() if Menu(tools).has_user else BareAction())

    def menu(self, tools: Sequence[ActionSchema], screen: tuple[int, int] | None = None) -> Menu:
        """What a reply may contain, in an environment with these kinds of action."""
        is_free = Menu(tools).has_user and not self.constrain
        calls_natively = is_free and isinstance(self.format_for(tools), ToolCalls)
        default = MAX_CALLS if calls_natively else 1
        return Menu(tools, self.max_actions or default, screen)

    @property
    def sampling(self) -> dict[str, Any]:
        """`max_tokens`, `temperature` and any template options, as arguments of a `Request`."""
        settings: dict[str, Any] = {"max_tokens": self.max_tokens, "temperature": self.temperature}
        if self.chat_template_kwargs:
            settings["chat_template_kwargs"] = self.chat_template_kwargs
        return settings

    @property
    def local_temperature(self) -> float:
        """The temperature at which a local model samples."""
        return TEMPERATURE if self.temperature is None else self.temperature

    @property
    def local_max_tokens(self) -> int:
        """The limit on a local model's reply."""
        return self.max_tokens or MAX_TOKENS

    async def prepare(
        self, session: Session, turns: Sequence[Turn], seed: int, sampler: Sampler
    ) -> tuple[Request, Recall]:
        """The next request, and what the memory recalled for it. The memory may use `sampler`."""
        trimmer, shown = await self._recall(session, turns, seed, sampler)
        return trimmer.request(shown), trimmer.recall

    async def sample(
        self, session: Session, turns: Sequence[Turn], seed: int, sampler: Sampler
    ) -> tuple[Request, Reply, Recall]:
        """The next reply, with the request that it answers and what the memory recalled."""
        trimmer, shown = await self._recall(session, turns, seed, sampler)
        if not self.trim_history:
            request = trimmer.request(shown)
            return request, await current_episode().sample(sampler, request), trimmer.recall
        fitted = await trimmer.sample(sampler, shown)
        if fitted.shown < shown:
            warn_of_trimming()
            session.notes[_DROPPED] = len(moves_among(turns)) - fitted.shown
        return fitted.request, fitted.reply, trimmer.recall

    def request(
        self, session: Session | PromptContext, turns: Sequence[Turn], seed: int, recall: Recall
    ) -> Request:
        """The request for the session's current observation, with what is recalled of `turns`."""
        menu = self.menu(session.tools, session.screen)
        reply_format = self.format_for(session.tools)
        history = PromptHistory(
            session,
            list(recall.turns),
            len(moves_among(turns)) + 1,
            f"{recall.note}\n\n" if recall.note else "",
            self._turn_template(session),
            self.unchanged_text,
            _SCREENSHOTS if self.screenshots is None else self.screenshots,
        )
        system = self._system_text(history, menu)
        messages = [Message("system", system)] if system else []
        if self._is_one_message:
            messages.append(history.as_one_message(self.history_prompt or _HISTORY_PROMPT))
        else:
            messages += reply_format.lay_out(history, menu)
        prompt, tools = reply_format.offer_tools(tuple(messages), menu)
        return Request(
            messages=prompt,
            tools=tuple(tools),
            **self.sampling,
            max_prompt_tokens=self.max_prompt_tokens,
            constraint=self._constraint(session.info["actions"], menu) if self.constrain else None,
            seed=seed,
            earlier=(recall.asides or turns)[-1].tokens if turns else None,
            task=session.task,
            role=session.role,
        )

    def parse(
        self,
        reply: str | Message,
        tools: Sequence[ActionSchema] = (),
        screen: tuple[int, int] | None = None,
    ) -> tuple[tuple[str, ...], bool]:
        """The actions that a reply names, at least one, and whether it was well formed."""
        menu = self.menu(tools, screen)
        message = Message("assistant", reply) if isinstance(reply, str) else reply
        actions, well_formed = self.format_for(tools).parse_message(message, menu)
        well_formed &= all(actions) and 0 < len(actions) <= menu.max_actions
        named = tuple(action for action in actions if action)
        return named[: menu.max_actions] or ("",), well_formed

    @cached_property
    def _is_one_message(self) -> bool:
        return shows_history(self.turn_prompt or "")

    async def _recall(
        self, session: Session, turns: Sequence[Turn], seed: int, sampler: Sampler
    ) -> tuple[Trimmer, int]:
        """What the memory recalls, and how many of its turns no earlier prompt has lost."""
        write = partial(self.request, session, turns)
        moment = Moment(session, turns, seed, sampler, write, self.trim_history)
        recall = await self.effective_memory.recall(moment)
        shown = len(recall.turns)
        if dropped := session.notes.get(_DROPPED):
            shown = max(min(shown, len(moment.moves) - dropped), 0)
        return Trimmer(recall, partial(write, seed), session.info["instruction"]), shown

    def _system_text(self, history: PromptHistory, menu: Menu) -> str:
        session = history.session
        guide = session.guide
        lists_no_actions = not (session.needs_action_list or session.returns_results)
        reply_format = self.format_for(session.tools)
        if session.returns_results and reply_format.needs_tool_guide:
            guide = "\n".join([guide, "The actions are:", *map(_describe, menu.tools)])
            if any(len(t.arguments) > max(t.pattern.count("<"), 1) for t in menu.tools):
                guide += '\nFor optional arguments, write {"name": "...", "arguments": {...}}.'
        elif self.turn_prompt is None and menu.tools and lists_no_actions:
            guide += "\nThe commands are: " + ", ".join(tool.pattern for tool in menu.tools) + "."
        text = self._system_template(history).format(
            guide=guide,
            format=reply_format.instructions(menu),
            instruction=session.info["instruction"],
            apps=", ".join(session.apps),
            functions="\n".join(session.functions),
        )
        return text.strip()

    def _system_template(self, history: PromptHistory) -> str:
        if self.system_prompt is not None:
            return self.system_prompt
        session = history.session
        reply_format = self.format_for(session.tools)
        template = reply_format.default_system_prompt
        if session.apps:
            template += "\nThe apps: {apps}"
        if session.functions:
            template += "\nThe tools:\n{functions}"
        if self._is_one_message or not reply_format.states_task(history):
            template += "\n\nYour task: {instruction}"
        return template

    def _turn_template(self, session: Session | PromptContext) -> str:
        if self.turn_prompt is not None:
            return self.turn_prompt
        list_actions = session.needs_action_list and not session.returns_results
        return self.format_for(session.tools).default_turn_prompt(list_actions)

    def _constraint(self, actions: Sequence[str], menu: Menu) -> Constraint | None:
        """The constraint to replies that name up to `max_actions` of the admissible actions."""
        reply_format = self.format_for(menu.tools)
        actions, menu = reply_format.expressible(actions, menu)
        if not actions:
            return None
        lengths = range(1, menu.max_actions + 1)
        sequences = (row for n in lengths for row in itertools.product(actions, repeat=n))
        limit = max(_MAX_CHOICES, len(actions))
        rows = list(itertools.islice(sequences, limit + 1))
        if len(rows) > limit:
            raise ConfigError(
                f"max_actions={self.max_actions} of {len(actions)} admissible actions make over "
                f"{_MAX_CHOICES:,} replies to constrain to: lower it, or turn constrain off"
            )
        write = partial(reply_format.write, menu=menu)
        choices = tuple(rewrite_patterns(row, write) for row in rows)
        banned = NOT_IN_FREE_TEXT
        if any(isinstance(tool, GuiTool) for tool in menu.tools):  # its slots are inside JSON
            banned += '"\\'
        if menu.has_user:  # or a message could spell a call that is not admissible
            banned += '"\\<'
        return Constraint(choices, self.local_max_tokens, banned)


def _describe(tool: ActionSchema) -> str:
    arguments = [f"{name}: {text}" for name, text in tool.arguments.items() if text]
    return " ".join([tool.pattern, "-", tool.description, *arguments]).rstrip(" -")

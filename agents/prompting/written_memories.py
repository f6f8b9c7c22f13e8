"""Memories that the model writes itself. Each writing is an aside, which RL trains on."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from envhub.agents.prompting.history import reply_of
from envhub.agents.prompting.memory import Memory, Moment
from envhub.agents.prompting.recall import Recall, warn_of_crowded_memory
from envhub.agents.records.episodes import Turn, moves_among
from envhub.agents.sampling.reply_parts import parts_of
from envhub.agents.sampling.sampler import PromptTooLong
from envhub.validation import PositiveInt, check_template, validated

_TURNS_OF_ROOM = 2  # the next turn may be longer than those so far


@dataclass(frozen=True, kw_only=True)
class WrittenMemory(Memory):
    """A memory in which a text that the model writes replaces all that came before it.

    A text that ends inside its reasoning replaces nothing. If the prompt has no room for the
    previous text, the model does not write, and that text stays.
    """

    max_tokens: PositiveInt | None = None
    prompt: str = "Do not act now. Sum up what you have done and found, for your own later use."
    note: str = "Your summary of what came before: {summary}"

    def __post_init__(self) -> None:
        check_template("note", self.note, ("summary",))

    @abstractmethod
    def _is_due(self, moment: Moment, recall: Recall) -> bool:
        """Whether the model is to write now, in place of acting on `recall`."""

    async def recall(self, moment: Moment) -> Recall:
        turns = moment.turns
        usable = (n for n in reversed(range(len(turns))) if _is_usable_aside(turns[n]))
        if (latest := next(usable, None)) is None:
            recall = Recall(moment.moves)
        else:
            recall = self._since(turns[latest], moves_among(turns[latest:]))
        if not self._is_due(moment, recall):
            return recall
        try:
            written = await moment.ask(recall, self.prompt, self.max_tokens, keep_note=True)
        except PromptTooLong:
            if not moment.trim_history:
                raise
            warn_of_crowded_memory("the model could not write its memory, which stays as it was")
            return recall
        if _is_usable_aside(written):
            recall = Recall([], self._show(written))
        return recall._replace(asides=(written,))

    def _since(self, written: Turn, moves: Sequence[Turn]) -> Recall:
        """What is shown of the model's latest text and the moves after it."""
        return Recall(moves, self._show(written))

    def _show(self, written: Turn) -> str:
        return self.note.format(summary=parts_of(reply_of(written)).text)


@dataclass(frozen=True, kw_only=True)
@validated
class RunningSummary(WrittenMemory):
    """The memory that shows a summary written by the model, and the turns since then.

    Each summary is recorded as a turn, and is trained on. A summary that ends inside its reasoning
    replaces nothing.

    Attributes:
        every: After this many turns, a new summary replaces them and the previous summary.
        max_tokens: The limit on a summary. By default 128 for a local model, and an endpoint's own.
        prompt: The text that asks for a summary.
        note: The template that shows it, with `{summary}`.
    """

    every: PositiveInt = 8

    def _is_due(self, moment: Moment, recall: Recall) -> bool:
        latest = moment.turns[-self.every :]
        return len(moves_among(latest)) == self.every


@dataclass(frozen=True, kw_only=True)
@validated
class TokenSummary(WrittenMemory):
    """Like `RunningSummary`, but the model writes a summary when the prompt has grown too long.

    Attributes:
        tokens: If the next prompt would have more tokens, a summary first replaces its history.
            It does so earlier if the prompt nears the limit at which it would be trimmed.
    """

    tokens: PositiveInt = 2048

    def _is_due(self, moment: Moment, recall: Recall) -> bool:
        if not recall.turns:
            return False
        length = moment.count_tokens(recall)
        if length > self.tokens:
            return True
        per_turn = (length - moment.count_tokens(recall._replace(turns=[]))) / len(recall.turns)
        return moment.spare_tokens(recall, self.prompt, self.max_tokens) < _TURNS_OF_ROOM * per_turn


@dataclass(frozen=True, kw_only=True)
@validated
class RewrittenMemory(WrittenMemory):
    """The memory that the model rewrites before every action, as in MEM1 (Zhou et al. 2025).

    It rewrites from its memory, its last action and the new observation, and then acts on the new
    memory and that observation. So prompts don't grow, however long the episode is.

    Attributes:
        max_tokens: The memory's limit. By default 128 for a local model, and an endpoint's own.
        prompt: The text that asks for the new memory.
        note: The template that shows it, with `{summary}`.
        last_action: The template that shows the last action, with `{action}`.
    """

    prompt: str = (
        "Do not act now. Rewrite your memory, with all that you still need of it and of what you "
        "see now. It is all that you will have of the past."
    )
    note: str = "Your memory: {summary}"
    last_action: str = "Your last action: {action}"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_template("last_action", self.last_action, ("action",))

    def _is_due(self, moment: Moment, recall: Recall) -> bool:
        return True

    def _since(self, written: Turn, moves: Sequence[Turn]) -> Recall:
        """The memory stands for the first move's observation, so only its action is shown."""
        actions = (self.last_action.format(action=move.action) for move in moves[:1])
        return Recall(moves[1:], "\n".join([self._show(written), *actions]))


def _is_usable_aside(turn: Turn) -> bool:
    return turn.aside and not parts_of(reply_of(turn)).cut_off

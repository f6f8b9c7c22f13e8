"""The records that every layer shares. All are immutable."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, get_args

from envhub.actions import NOT_IN_FREE_TEXT
from envhub.agents.messages import Message, Tools
from envhub.images import Image

FinishReason = Literal["stop", "length"]

Termination = Literal["done", "turn_limit", "prompt_limit", "budget", "timeout", "fault"]
"""Why an episode ended. The last two are failures of infrastructure, not of the agent."""

Shortfall = Literal["turn_limit", "prompt_limit", "length"]
CUT_SHORT: tuple[Shortfall, ...] = get_args(Shortfall)
"""The endings for which compact filtering drops an episode."""


@dataclass(frozen=True, slots=True)
class Task:
    """A task of an environment. With `seed`, which goes to `reset`, it fixes the start state."""

    env: str
    id: str
    seed: int = 0


@dataclass(frozen=True, slots=True)
class Constraint:
    """A reply must be one of `choices`. A `<slot>` in one is free text, cut to fit `max_tokens`.

    Attributes:
        banned: The characters that free text can't have.
    """

    choices: tuple[str, ...]
    max_tokens: int
    banned: str = NOT_IN_FREE_TEXT


@dataclass(frozen=True, slots=True, kw_only=True)
class TokenRecord:
    """Exactly what a sampler saw and did in one turn.

    The prompt is the first `kept` tokens of an earlier turn (its prompt, then its response),
    followed by `suffix`, so an episode's size is linear in its length.

    Attributes:
        response_ids: The sampled tokens, with the end-of-turn token if it was sampled.
        logprobs: One per sampled token, after the temperature and the constraint.
        policy_version: How many updates the sampler's weights had seen.
        adapter: Which role's adapter sampled it, where each has one.
        images: All the prompt's pictures, in order. Ids alone don't tell them apart.
    """

    earlier: "TokenRecord | None" = field(default=None, compare=False, repr=False)
    kept: int = 0
    suffix: tuple[int, ...]
    response_ids: tuple[int, ...]
    logprobs: tuple[float, ...]
    temperature: float = 1.0
    constraint: Constraint | None = None
    policy_version: int = 0
    adapter: str = ""
    images: tuple[Image, ...] = ()

    @property
    def prompt_ids(self) -> tuple[int, ...]:
        return _whole_prompt(self, lambda record: record.suffix + record.response_ids)

    @property
    def ids(self) -> tuple[int, ...]:
        """The prompt, then the response."""
        return self.prompt_ids + self.response_ids


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens of one call, as the model's provider counted them."""

    input_tokens: int
    output_tokens: int


@dataclass(frozen=True, slots=True, kw_only=True)
class ChatRecord:
    """The messages and tools that a model was given in one turn, and its reply.

    As with tokens, the prompt is the first `kept` messages of an earlier turn, then `suffix`.
    """

    earlier: "ChatRecord | None" = field(default=None, compare=False, repr=False)
    kept: int = 0
    suffix: tuple[Message, ...]
    tools: Tools = ()
    reply: Message
    usage: Usage | None = None
    # Its messages, until the next record takes them. That saves a walk through all before it.
    _cache: dict[str, tuple[Message, ...]] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    @classmethod
    def of(
        cls,
        earlier: "ChatRecord | None",
        prompt: tuple[Message, ...],
        tools: Tools,
        reply: Message,
        usage: Usage | None = None,
    ) -> Self:
        """The record that shares all it can with `earlier`."""
        before = (earlier._cache.pop("messages", ()) or earlier.messages) if earlier else ()
        kept = shared_length(before, prompt)
        tools = earlier.tools if earlier and earlier.tools == tuple(tools) else tuple(tools)
        record = cls(
            earlier=earlier, kept=kept, suffix=prompt[kept:], tools=tools, reply=reply, usage=usage
        )
        record._cache["messages"] = (*prompt, reply)
        return record

    @property
    def prompt(self) -> tuple[Message, ...]:
        return _whole_prompt(self, lambda record: (*record.suffix, record.reply))

    @property
    def messages(self) -> tuple[Message, ...]:
        """The prompt, then the reply."""
        return (*self.prompt, self.reply)


def _whole_prompt(last: Any, own: Callable[[Any], tuple[Any, ...]]) -> tuple[Any, ...]:
    """`own` gives what a record adds to those before it."""
    pieces, missing, record = [last.suffix], last.kept, last.earlier
    while missing and record:
        if missing > record.kept:
            pieces.append(own(record)[: missing - record.kept])
            missing = record.kept
        record = record.earlier
    whole: list[Any] = []
    for piece in reversed(pieces):
        whole += piece
    return tuple(whole)


@dataclass(frozen=True, slots=True, kw_only=True)
class Turn:
    """One observation, the agent's answer to it, and the reward for that.

    Attributes:
        image: The observation's screenshot, in a GUI.
        anchor: The state before the action, for GiGPO's step groups.
        actions: The admissible actions at that state.
        action: What was played. Several actions in one turn have `||` between them.
        well_formed: Whether the reply had the format that the agent was asked for.
        valid: Whether the environment admitted the action.
        tokens: None where the player has no tokens: a script, a person or an endpoint.
        chat: None where no model played.
        results: What each of several calls returned, in an environment of tools.
        aside: Whether the reply was no move, but a note to itself, such as a summary.
        node: In a tree of episodes, a number that the copies of one sampled turn share.
        clock: In a game, how many rounds came before it.
        advantage: The mean over its tokens, if RL trained on it.
    """

    observation: str
    image: Image | None = None
    anchor: str
    actions: tuple[str, ...] = ()
    reply: str
    action: str
    reward: float
    finish_reason: FinishReason = "stop"
    well_formed: bool = True
    valid: bool = True
    tokens: TokenRecord | None = None
    chat: ChatRecord | None = None
    results: tuple[str, ...] = ()
    aside: bool = False
    node: int | None = None
    clock: int | None = None
    advantage: float | None = None


@dataclass(frozen=True, slots=True)
class Trajectory:
    """One named agent's turns, and the state after the last.

    Attributes:
        player: In a game, who had the seat, unless that was the policy.
        score: In a game, this agent's own, and so is `success`.
    """

    turns: tuple[Turn, ...]
    agent: str = "agent"
    last_anchor: str = ""
    player: str = ""
    score: float | None = None
    success: bool | None = None

    @property
    def reward(self) -> float:
        """The undiscounted sum of the turns' rewards."""
        return sum((turn.reward for turn in self.turns), 0.0)


@dataclass(frozen=True, slots=True, kw_only=True)
class Episode:
    """One run of a task.

    Attributes:
        seed: The root of the players' randomness. It also tells a group's episodes apart.
        score: The environment's verdict, from 0 to 1. None if it faulted or nobody scored it.
        source: Which data the task came from.
        task_type: The kind of task, where the environment has several.
        error: What went wrong, after a fault, a timeout or the prompt limit.
        parent: For a branch, the seed of the episode that it left before turn `fork_turn`.
        look_ahead: The search that chose it among futures that it had tried out, if any.
        model_calls: What that search spent.
    """

    task: Task
    seed: int = 0
    trajectories: tuple[Trajectory, ...] = ()
    termination: Termination
    score: float | None = None
    success: bool = False
    source: str = ""
    task_type: str = ""
    instruction: str = ""
    last_observation: str = ""
    error: str | None = None
    parent: int | None = None
    fork_turn: int | None = None
    look_ahead: str = ""
    model_calls: int | None = None

    @property
    def faulted(self) -> bool:
        """Whether infrastructure ended it. Such an episode is never scored or trained on."""
        return self.termination in ("timeout", "fault")

    @property
    def own(self) -> tuple[Trajectory, ...]:
        """The trajectories that are no opponent's."""
        return tuple(trajectory for trajectory in self.trajectories if not trajectory.player)

    @property
    def own_turns(self) -> tuple[Turn, ...]:
        return tuple(turn for trajectory in self.own for turn in trajectory.turns)

    @property
    def endings(self) -> set[str]:
        """Why it ended, and why each reply of its own did."""
        return {self.termination, *(turn.finish_reason for turn in self.own_turns)}

    @property
    def turns(self) -> tuple[Turn, ...]:
        """Every trajectory's turns."""
        return tuple(turn for trajectory in self.trajectories for turn in trajectory.turns)


@dataclass(frozen=True, slots=True)
class Group:
    """The episodes of one task, from one start state."""

    task: Task
    episodes: tuple[Episode, ...]

    @property
    def trajectories(self) -> tuple[Trajectory, ...]:
        """Every episode's trajectories."""
        return tuple(t for episode in self.episodes for t in episode.trajectories)

    def by_agent(self) -> "dict[str, Group]":
        """For each named agent, the group with only its trajectories."""

        def only(agent: str, episode: Episode) -> Episode:
            own = tuple(t for t in episode.trajectories if t.agent == agent)
            return replace(episode, trajectories=own)

        return {
            agent: Group(self.task, tuple(o for e in self.episodes if (o := only(agent, e)).turns))
            for agent in dict.fromkeys(t.agent for t in self.trajectories)
        }

    @property
    def copies(self) -> list[list[int]]:
        """For each turn of each trajectory, how many trajectories hold that same sampled turn."""
        trajectories = self.trajectories
        counts = Counter(turn.node for t in trajectories for turn in t.turns)
        counts[None] = 1
        return [[counts[turn.node] for turn in t.turns] for t in trajectories]


def moves_among(turns: Iterable[Turn]) -> list[Turn]:
    """Those that are no asides."""
    return [turn for turn in turns if not turn.aside]


def shared_length(first: Sequence[Any], second: Sequence[Any]) -> int:
    """The length of the longest common prefix."""
    low, high = 0, min(len(first), len(second))
    if first[:high] == second[:high]:
        return high
    while low < high:  # bisection leaves the comparing to slices, which do it in C
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low

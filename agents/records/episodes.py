"""The immutable records of episodes, from a single turn up to a group."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from envhub.agents.records.model_calls import ChatRecord, TokenRecord
from envhub.images import Image

FinishReason = Literal["stop", "length"]

Termination = Literal[
    "done", "turn_limit", "prompt_limit", "budget", "error", "unreadable", "timeout", "fault"
]
"""Why an episode ended."""

Outcome = Literal["scored", "failed", "fault"]
"""Whether an episode was judged, ended by the agent's own doing, or ended by infrastructure."""


def outcome_of(termination: str, score: float | None) -> Outcome:
    """The outcome of an episode with this termination and score.

    A `timeout` with a score is the agent's failure. Without a score, the environment hung.
    """
    if termination not in ("error", "unreadable", "timeout", "fault"):
        return "scored"
    return "fault" if score is None or termination == "fault" else "failed"


TruncationReason = Literal["turn_limit", "prompt_limit", "length"]
TRUNCATION_REASONS: tuple[TruncationReason, ...] = get_args(TruncationReason)
"""The endings for which compact filtering drops an episode."""


@dataclass(frozen=True, slots=True)
class Task:
    """One task of an environment, with a fixed start state.

    Attributes:
        env: The environment's id, or the `name` of its `EnvPool`.
        id: The task's id within the environment.
        seed: The seed for the environment's `reset`.
    """

    env: str
    id: str
    seed: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Turn:
    """One observation, the agent's reply to it, and the reward for that reply.

    Attributes:
        observation: The text that the environment showed.
        image: The observation's screenshot, in a GUI.
        anchor: Identifies the state before the action, for GiGPO's step groups.
        actions: The admissible actions in that state.
        reply: The player's whole reply.
        action: The action parsed from the reply. Several actions have `||` between them.
        reward: The reward for this turn.
        finish_reason: `length` if the token limit cut the reply off, and otherwise `stop`.
        well_formed: Whether the reply had the format that the agent was asked for.
        valid: Whether the environment accepted the action.
        tokens: The exact tokens. None for a script, a person or an endpoint.
        chat: The prompt and the reply, if a model played or a demonstration was recorded.
        results: The result of each call, if the turn made several tool calls.
        aside: Whether the reply was a note, such as a summary, instead of an action.
        node: In a tree of episodes, a number that all copies of one sampled turn share.
        clock: In a game, how many rounds came before this turn. In a recorded conversation, how
            many invocations did.
        advantage: The mean advantage of its tokens, if RL trained on it.
        expert_reply: What the expert would have replied, if it was asked. SFT uses this as the
            target. It is empty if the expert was stuck.
        info: The keys that the environment added to its `info` after this turn's action, as JSON
            data. The first turn also has those of `reset`. No prompt shows them.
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
    expert_reply: str | None = None
    info: dict[str, Any] = field(default_factory=dict, hash=False)

    @property
    def is_corrected(self) -> bool:
        """Whether the expert's label differs from the reply that was made."""
        return self.expert_reply not in (None, self.reply)


@dataclass(frozen=True, slots=True)
class Trajectory:
    """The turns of one named agent in an episode.

    Attributes:
        turns: The turns, in order.
        agent: The agent's name, or its role in a game.
        last_anchor: Identifies the state after the last turn.
        player: Names an opponent or a second model. It is empty for the policy.
        score: In a game, this agent's own score.
        success: In a game, whether this agent succeeded.
        reward_terms: In a training run, the total of each of the config's `rewards`, by name.
    """

    turns: tuple[Turn, ...]
    agent: str = "agent"
    last_anchor: str = ""
    player: str = ""
    score: float | None = None
    success: bool | None = None
    reward_terms: dict[str, float] = field(default_factory=dict, hash=False)

    @property
    def reward(self) -> float:
        """The undiscounted sum of the turns' rewards."""
        return sum((turn.reward for turn in self.turns), 0.0)


@dataclass(frozen=True, slots=True, kw_only=True)
class Episode:
    """One attempt at a task, with a trajectory for each agent.

    Attributes:
        task: The task that was played.
        seed: The root of the players' randomness. It also tells a group's episodes apart.
        termination: Why the episode ended.
        score: The result, from 0 to 1. None if the episode faulted or nobody scored it.
        success: Whether the task was solved.
        source: Which data the task came from.
        task_type: The kind of task, if the environment has several.
        instruction: The task in words.
        submission: What the environment took as the result of the work, such as a patch.
        error: What went wrong, after a failure, a fault or the prompt limit.
        traceback: The traceback behind a failure, unless that is known to be no bug.
        parent: For a branch, the seed of the episode that it split from.
        fork_turn: For a branch, the index of the first turn that it does not share.
        look_ahead: The name of the search that chose this episode, if any.
        model_calls: How many model calls that search made.
        settings: The agent's and the environment's settings, as JSON. A model that is trained on
            the episode inherits them.
        job: A digest of the `envhub rollout` command that played it, by which that resumes.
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
    submission: str | None = None
    error: str | None = None
    traceback: str = ""
    parent: int | None = None
    fork_turn: int | None = None
    look_ahead: str = ""
    model_calls: int | None = None
    settings: str = ""
    job: str = field(default="", compare=False)

    @property
    def faulted(self) -> bool:
        """Whether infrastructure ended it. It counts as unsolved, and is never trained on."""
        return outcome_of(self.termination, self.score) == "fault"

    @property
    def failed(self) -> bool:
        """Whether the agent's own doing ended it. It scores 0, and is trained on."""
        return outcome_of(self.termination, self.score) == "failed"

    @property
    def own(self) -> tuple[Trajectory, ...]:
        """The policy's trajectories, without those of opponents."""
        return tuple(trajectory for trajectory in self.trajectories if not trajectory.player)

    @property
    def own_turns(self) -> tuple[Turn, ...]:
        """The turns of the policy's trajectories."""
        return tuple(turn for trajectory in self.own for turn in trajectory.turns)

    @property
    def endings(self) -> set[str]:
        """The termination, and the finish reason of each of the policy's replies."""
        return {self.termination, *(turn.finish_reason for turn in self.own_turns)}

    @property
    def turns(self) -> tuple[Turn, ...]:
        """Every trajectory's turns."""
        return tuple(turn for trajectory in self.trajectories for turn in trajectory.turns)

    def score_of(self, trajectory: Trajectory) -> float | None:
        """The trajectory's own score in a game, and otherwise the episode's."""
        return self.score if trajectory.score is None else trajectory.score


@dataclass(frozen=True, slots=True)
class Group:
    """The episodes of one task from one start state, which an advantage estimator compares."""

    task: Task
    episodes: tuple[Episode, ...]

    @property
    def trajectories(self) -> tuple[Trajectory, ...]:
        """Every episode's trajectories."""
        return tuple(t for episode in self.episodes for t in episode.trajectories)

    def by_agent(self) -> "dict[str, Group]":
        """For each named agent, the group with only that agent's trajectories."""
        groups = {}
        for agent in dict.fromkeys(t.agent for t in self.trajectories):
            episodes = (
                replace(e, trajectories=tuple(t for t in e.trajectories if t.agent == agent))
                for e in self.episodes
            )
            groups[agent] = Group(self.task, tuple(e for e in episodes if e.turns))
        return groups

    @property
    def copies(self) -> list[list[int]]:
        """For each turn of each trajectory, how many trajectories hold that same sampled turn."""
        trajectories = self.trajectories
        counts = Counter(turn.node for t in trajectories for turn in t.turns)
        counts[None] = 1
        return [[counts[turn.node] for turn in t.turns] for t in trajectories]


def moves_among(turns: Iterable[Turn]) -> list[Turn]:
    """The turns that acted in the environment, without asides."""
    return [turn for turn in turns if not turn.aside]

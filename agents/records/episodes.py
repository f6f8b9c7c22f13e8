"""The records of episodes, which every layer shares. All are immutable."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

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
    """A `timeout` with a score is the agent's, and one without is that of an environment's call."""
    if termination not in ("error", "unreadable", "timeout", "fault"):
        return "scored"
    return "fault" if score is None or termination == "fault" else "failed"


Shortfall = Literal["turn_limit", "prompt_limit", "length"]
CUT_SHORT: tuple[Shortfall, ...] = get_args(Shortfall)
"""The endings for which compact filtering drops an episode."""


@dataclass(frozen=True, slots=True)
class Task:
    """A task of an environment. With `seed`, which goes to `reset`, it fixes the start state."""

    env: str
    id: str
    seed: int = 0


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
        chat: The prompt and the reply, where a model played or a demonstration was recorded.
        results: What each of several calls returned, in an environment of tools.
        aside: Whether the reply was no move, but a note to itself, such as a summary.
        node: In a tree of episodes, a number that the copies of one sampled turn share.
        clock: In a game, how many rounds came before it.
        advantage: The mean over its tokens, if RL trained on it.
        expert_reply: What the expert would have replied, if it was asked. SFT learns that.
            It is empty where the expert was stuck.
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

    @property
    def is_corrected(self) -> bool:
        """Whether the expert's label says that the reply made is not the one to learn."""
        return self.expert_reply not in (None, self.reply)


@dataclass(frozen=True, slots=True)
class Trajectory:
    """One named agent's turns, and the state after the last.

    Attributes:
        player: Who played it, unless that was the policy: an opponent, or a second model.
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
        error: What went wrong, after a failure, a fault or the prompt limit.
        traceback: Of the exception that failed it, unless that is known to be no bug.
        parent: For a branch, the seed of the episode that it left before turn `fork_turn`.
        look_ahead: The search that chose it among futures that it had tried out, if any.
        model_calls: What that search spent.
        settings: The agent's and the environment's, as the JSON of `PlaySettings`. A model that
            learns from the episode takes them over.
        job: A digest of the `envhub rollout` command that played it, which can then resume.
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

    def score_of(self, trajectory: Trajectory) -> float | None:
        """In a game the seat's own, and otherwise the episode's."""
        return self.score if trajectory.score is None else trajectory.score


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

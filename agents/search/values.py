"""How promising a state is that has not ended."""

import re
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean

from envhub.agents.players.player import ModelPlayer
from envhub.agents.records.messages import Message
from envhub.agents.records.model_calls import Constraint
from envhub.agents.records.views import as_text
from envhub.agents.runtime.episode_context import ask
from envhub.agents.sampling.event_loops import together
from envhub.agents.sampling.sampler import PromptTooLong, Request, after_reasoning
from envhub.agents.search.tree import SearchNode, SearchTree
from envhub.errors import ConfigError, check_count
from envhub.templates import check_template

_RATINGS = tuple("0123456789")


class Value(ABC):
    """Subclass it, and name the subclass as a search's `value`."""

    @abstractmethod
    async def __call__(self, node: SearchNode, tree: SearchTree) -> float:
        """From 0 to 1. `node.play` has `session`, `turns` and `score`; all else is internal."""


@dataclass(frozen=True)
class ScoreValue(Value):
    """The environment's score so far. It costs no call."""

    async def __call__(self, node: SearchNode, tree: SearchTree) -> float:
        return node.play.score


@dataclass(frozen=True, kw_only=True)
class RolloutValue(Value):
    """The mean score that the player reaches from there. A rollout that succeeds is a solution.

    Args:
        rollouts: How many are played.
        turns: Each stops after this many. By default, at the episode's end.
    """

    rollouts: int = 1
    turns: int | None = None

    def __post_init__(self) -> None:
        check_count("rollouts", self.rollouts)
        if self.turns is not None:
            check_count("a rollout's turns", self.turns)

    async def __call__(self, node: SearchNode, tree: SearchTree) -> float:
        ends = await together(tree.rollout(node, self.turns) for _ in range(self.rollouts))
        return fmean(end.play.score for end in ends)


@dataclass(frozen=True, kw_only=True)
class ModelValue(Value):
    """The model's own rating, from 0 to 9. With no rating, a state is taken to be middling.

    Args:
        prompt: A template with `{instruction}` and `{episode}`.
        samples: How many ratings are averaged.
    """

    prompt: str = (
        "The task:\n{instruction}\n\nWhat has happened so far:\n{episode}\n\n"
        "How likely is success from here? Reply with one digit, from 0 (hopeless) to 9 (certain)."
    )
    samples: int = 1

    def __post_init__(self) -> None:
        check_template("the value's prompt", self.prompt, ("instruction", "episode"))
        check_count("the value's samples", self.samples)

    async def __call__(self, node: SearchNode, tree: SearchTree) -> float:
        if not isinstance(player := tree.player, ModelPlayer):
            raise ConfigError("ModelValue asks the model, and the player is a script")
        episode = node.play.episode(node.seed)
        agent = player.agent
        ratings = list[int]()
        text = self.prompt.format(instruction=episode.instruction, episode=as_text(episode))
        constraint = Constraint(_RATINGS, agent.local_max_tokens) if agent.constrain else None
        for _ in range(self.samples):
            request = Request(
                messages=(Message("user", text),),
                **agent.sampling,
                constraint=constraint,
                seed=node.next_seed(),
                task=episode.task,
            )
            with suppress(PromptTooLong):
                reply = after_reasoning((await ask(player.sampler, request)).text)
                ratings += map(int, re.findall(r"\b[0-9]\b", reply)[:1])
        return fmean(ratings) / 9 if ratings else 0.5

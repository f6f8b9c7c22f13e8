"""Value functions, which estimate how promising an unfinished state is."""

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
from envhub.agents.sampling.sampler import PromptTooLong, Request
from envhub.agents.search.tree import SearchNode, SearchTree
from envhub.errors import ConfigError
from envhub.validation import PositiveInt, check_template, validated

_RATINGS = tuple("0123456789")


class Value(ABC):
    """A search's value function. Subclass it, and pass an instance as the search's `value`."""

    @abstractmethod
    async def __call__(self, node: SearchNode, tree: SearchTree) -> float:
        """The node's value from 0 to 1. Read only `node.play`'s `session`, `turns` and `score`."""


@dataclass(frozen=True)
class ScoreValue(Value):
    """Values a state by the environment's score so far. It costs no model call."""

    async def __call__(self, node: SearchNode, tree: SearchTree) -> float:
        return node.play.score


@dataclass(frozen=True, kw_only=True)
@validated
class RolloutValue(Value):
    """Values a state by the mean score that the player reaches from there.

    A rollout that succeeds counts as a solution of the search.

    Attributes:
        rollouts: How many rollouts are played.
        turns: The limit on each rollout's turns. By default it runs to the episode's end.
    """

    rollouts: PositiveInt = 1
    turns: PositiveInt | None = None

    async def __call__(self, node: SearchNode, tree: SearchTree) -> float:
        ends = await together(tree.rollout(node, self.turns) for _ in range(self.rollouts))
        return fmean(end.play.score for end in ends)


@dataclass(frozen=True, kw_only=True)
@validated
class ModelValue(Value):
    """Values a state by the model's own rating from 0 to 9. With no rating, the value is 0.5.

    Attributes:
        prompt: A template with `{instruction}` and `{episode}`.
        samples: How many ratings are averaged.
    """

    prompt: str = (
        "The task:\n{instruction}\n\nWhat has happened so far:\n{episode}\n\n"
        "How likely is success from here? Reply with one digit, from 0 (hopeless) to 9 (certain)."
    )
    samples: PositiveInt = 1

    def __post_init__(self) -> None:
        check_template("the value's prompt", self.prompt, ("instruction", "episode"))

    async def __call__(self, node: SearchNode, tree: SearchTree) -> float:
        player = tree.player
        if not isinstance(player, ModelPlayer):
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
                reply = await ask(player.sampler, request)
                if digit := re.search(r"\b[0-9]\b", reply.answer):
                    ratings.append(int(digit[0]))
        return fmean(ratings) / 9 if ratings else 0.5

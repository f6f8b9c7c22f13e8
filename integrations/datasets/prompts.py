"""Prompts for steps that recorded none, and shorter ones for steps that did."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from envhub.agents.prompting.agent import Agent
from envhub.agents.prompting.memory import Recall, Window
from envhub.agents.records.episodes import Turn
from envhub.agents.records.messages import Message
from envhub.agents.runtime.session import PromptContext
from envhub.contract import Info
from envhub.integrations.datasets.recordings import Sample


def window_of(agent: Agent) -> int | None:
    """How many earlier turns its prompts show. None stands for all."""
    memory = agent.recollection
    return memory.turns if isinstance(memory, Window) else None


def opening(instruction: str) -> PromptContext:
    """A situation with nothing but its task."""
    info = Info(
        task="",
        source="",
        instruction=instruction,
        actions=(),
        valid=True,
        score=0.0,
        success=False,
        anchor="",
    )
    return PromptContext(observation="", info=info)


def rebuild(agent: Agent, setting: PromptContext, turns: Sequence[Turn]) -> Iterator[Sample]:
    """For each turn, what the agent would have been sent. `setting` has all that turns lack."""
    window = window_of(agent)
    for number, turn in enumerate(turns):
        info = setting.info.copy()
        info["actions"] = turn.actions
        now = replace(setting, observation=turn.observation, image=turn.image, info=info)
        shown = turns[0 if window is None else max(number - window, 0) : number]
        request = agent.request(now, (), 0, Recall(shown))
        yield Sample(request.messages, Message("assistant", turn.reply), request.tools)


def windowed(prompt: tuple[Message, ...], window: int | None, kept: int) -> tuple[Message, ...]:
    """The first `kept` messages, and the last `window` replies with what led to and came of each.

    A result whose call is gone becomes a user's message.
    """
    replies = [place for place, message in enumerate(prompt) if message.role == "assistant"]
    if window is None or len(replies) <= window:
        return prompt
    rest = [*prompt[replies[-window - 1] + 1 :]]
    count = next((n for n, message in enumerate(rest) if message.role != "tool"), len(rest))
    if results := rest[:count]:
        texts = [f"({n}) " * (count > 1) + r.content for n, r in enumerate(results, 1)]
        rest[:count] = [Message("user", "\n\n".join(texts), sum((r.images for r in results), ()))]
    return (*prompt[: min(kept, replies[0])], *rest)


def with_pictures(prompt: tuple[Message, ...], most: int) -> tuple[Message, ...]:
    """With only the latest pictures. A message that had nothing else goes with them."""
    kept = list[Message]()
    for message in reversed(prompt):
        if len(message.images) > most:
            message = replace(message, images=message.images[len(message.images) - most :])
            if not (message.content or message.images or message.role == "tool"):
                continue
        most -= len(message.images)
        kept.append(message)
    return tuple(reversed(kept))

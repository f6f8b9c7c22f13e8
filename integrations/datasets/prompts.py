"""Prompts for steps that recorded none, and shorter ones for steps that did."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from envhub.agents import Agent, Message, Recall, Turn, Window
from envhub.agents.runtime.session import PromptContext
from envhub.contract import Info
from envhub.integrations.datasets.recordings import Sample


def window_of(agent: Agent) -> int | None:
    """How many earlier turns the agent's prompts show, or None for all."""
    memory = agent.effective_memory
    return memory.turns if isinstance(memory, Window) else None


def task_context(instruction: str) -> PromptContext:
    """A prompt context that has nothing but the task's instruction."""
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


def build_samples(agent: Agent, context: PromptContext, turns: Sequence[Turn]) -> Iterator[Sample]:
    """For each turn, what the agent would have been sent. `context` supplies what turns lack."""
    window = window_of(agent)
    for number, turn in enumerate(turns):
        info = context.info.copy()
        info["actions"] = turn.actions
        current = replace(context, observation=turn.observation, image=turn.image, info=info)
        shown = turns[0 if window is None else max(number - window, 0) : number]
        request = agent.request(current, turns[:number], 0, Recall(shown))
        yield Sample(request.messages, Message("assistant", turn.reply), request.tools)


def windowed(prompt: tuple[Message, ...], window: int, kept: int) -> tuple[Message, ...]:
    """The first `kept` messages, and the last `window` replies with the messages around them.

    A tool result whose call is cut off becomes a user message.
    """
    replies = [place for place, message in enumerate(prompt) if message.role == "assistant"]
    if len(replies) <= window:
        return prompt
    rest = [*prompt[replies[-window - 1] + 1 :]]
    count = next((n for n, message in enumerate(rest) if message.role != "tool"), len(rest))
    if results := rest[:count]:
        texts = [f"({n}) {r.content}" if count > 1 else r.content for n, r in enumerate(results, 1)]
        rest[:count] = [Message("user", "\n\n".join(texts), sum((r.images for r in results), ()))]
    return (*prompt[: min(kept, replies[0])], *rest)


def with_latest_images(prompt: tuple[Message, ...], limit: int) -> tuple[Message, ...]:
    """The prompt with only its last `limit` images. A message that is left empty is dropped."""
    kept = list[Message]()
    for message in reversed(prompt):
        if len(message.images) > limit:
            message = replace(message, images=message.images[len(message.images) - limit :])
            if not (message.content or message.images or message.role == "tool"):
                continue
        limit -= len(message.images)
        kept.append(message)
    return tuple(reversed(kept))

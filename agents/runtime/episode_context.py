"""The rollout engine's state for the episode that the current asyncio task is playing."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from envhub.agents.records.episodes import Episode
from envhub.agents.records.messages import digest
from envhub.agents.sampling.sampler import Reply, Request, Sampler
from envhub.errors import EnvHubError, Fault, describe


@dataclass
class EpisodeContext:
    """The state of one episode, over all the attempts at it.

    Attributes:
        so_far: Returns the episode up to now. A workflow sets it, so that an episode keeps its
            turns if an error or the time limit ends it.
        deadline: The time limit of the current attempt.
    """

    so_far: Callable[[], Episode] | None = None
    deadline: asyncio.Timeout | None = None
    _earlier: dict[tuple[int, str], Reply] = field(default_factory=dict)
    _asked: list[tuple[Request, Reply]] = field(default_factory=list)

    async def sample(self, sampler: Sampler, request: Request) -> Reply:
        """The model's reply. A request that an earlier attempt made gets the same reply again.

        An endpoint may ignore the seed, and a retry would then give the agent a second chance.
        """
        key = _key(request) if self._earlier else None
        if key is not None and key in self._earlier:
            return self._earlier[key]
        reply = await ask(sampler, request)
        if reply.tokens is None:
            self._asked.append((request, reply))
        return reply

    def start_again(self) -> None:
        """Begin another attempt."""
        self._earlier |= {_key(request): reply for request, reply in self._asked}
        self._asked.clear()
        self.so_far = None


async def ask(sampler: Sampler, request: Request) -> Reply:
    """A fresh reply. What a sampler raises by accident is a `Fault`, and not the agent's doing."""
    try:
        return await sampler.sample(request)
    except EnvHubError:
        raise
    except Exception as error:
        raise Fault(f"the sampler raised {describe(error)}") from error


_current = ContextVar[EpisodeContext | None]("the episode under way", default=None)


def current_episode() -> EpisodeContext:
    """The running episode's context. Outside the engine, a new one that nothing reads."""
    return _current.get() or EpisodeContext()


@contextmanager
def tracked() -> Iterator[EpisodeContext]:
    """Give the block a new `EpisodeContext`."""
    episode = EpisodeContext()
    token = _current.set(episode)
    try:
        yield episode
    finally:
        _current.reset(token)


@contextmanager
def deadline_paused() -> Iterator[None]:
    """Stop the current episode's clock during the block, as while it queues for an environment."""
    deadline = current_episode().deadline
    loop = asyncio.get_running_loop()
    if deadline is None or (when := deadline.when()) is None or deadline.expired():
        yield
        return
    remaining = when - loop.time()
    deadline.reschedule(None)
    try:
        yield
    finally:
        deadline.reschedule(loop.time() + remaining)


def _key(request: Request) -> tuple[int, str]:
    return request.seed, digest(request.messages)

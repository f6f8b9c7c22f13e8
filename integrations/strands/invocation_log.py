"""Storing invocations: each joins the episode of its conversation, or starts an episode."""

import logging
import uuid
import weakref
from dataclasses import replace
from functools import cache, partial
from typing import Any

from envhub.agents import Episode, EpisodeStore
from envhub.agents.hosted.transcript import with_reward
from envhub.agents.hosted.workflow import HostedEnv
from envhub.agents.runtime.failures import ended_by
from envhub.agents.sampling.seeds import derive_seed
from envhub.agents.storage.history_index import HistoryIndex, Link
from envhub.errors import ConfigError, describe
from envhub.integrations.strands.histories import marks_of_end, marks_within, speakers_of
from envhub.integrations.strands.tracker import Invocation

MAX_TURNS = 500
"""An episode with this many turns is not continued, as each invocation writes all of it again."""


class InvocationLog:
    """A recorder's episodes in its store. Threads and processes may share one file.

    Args:
        name: The name that the episodes have instead of an environment's id.
        conversations: If false, each invocation is an episode of its own.

    Attributes:
        names: The name of each agent's conversation, for agents that were given one.
    """

    def __init__(self, store: EpisodeStore, name: str, conversations: bool) -> None:
        self._store = store
        self._name = name
        self._conversations = conversations
        self.names = weakref.WeakKeyDictionary[Any, str]()
        self._env_marks = weakref.WeakKeyDictionary[HostedEnv, str]()
        self._ended_envs = weakref.WeakSet[HostedEnv]()

    def add(self, invocation: Invocation) -> int | None:
        """Store an invocation, and return its episode's id. An empty invocation starts none."""
        if not self._conversations:
            number = self._start(self._episode_of(invocation, invocation.hosted_env))
        else:
            number = self._store.transact(lambda: self._add_to_conversation(invocation))
        if number is not None and (env := invocation.hosted_env):
            env.after_reply[self] = partial(self._note_end, number, invocation, env)
        return number

    def reward(self, number: int, value: float, task: str | None) -> None:
        """Set an episode's reward, after which no invocation continues it."""

        def write() -> None:
            if not (entry := self._store.get(number)):
                raise ConfigError(f"no episode has the id {number}")
            self._store.replace(number, with_reward(entry.episode, value, task))
            HistoryIndex(self._store).close(number)

        self._store.transact(write)

    def _note_end(self, number: int, invocation: Invocation, env: HostedEnv) -> None:
        """Store the score, if the reply that ended the invocation went on to end the episode."""
        if env.is_over:
            self._store.replace(number, self._episode_of(invocation, env))
            self._ended_envs.add(env)

    def _add_to_conversation(self, invocation: Invocation) -> int | None:
        index = HistoryIndex(self._store)
        env = None if invocation.hosted_env in self._ended_envs else invocation.hosted_env
        link = self._find(index, invocation, env)
        entry = self._store.get(link.episode) if link else None
        if link and link.is_ambiguous:
            _warn_of_ambiguity()
            link = link._replace(is_open=False)  # a guess could misplace a customer's reward
        number: int | None
        if entry and link and link.is_open and _can_go_on(entry.episode, env):
            number = entry.id
            self._extend(number, entry.episode, invocation, env)
        else:
            episode = self._episode_of(invocation, env)
            number = self._start(_following(entry.episode, episode) if entry else episode)
        if number is None:
            return None
        is_answered = _is_answered(invocation)
        if is_answered:  # otherwise a retry may start from the history before this invocation
            index.close(number)
        index.open(number, self._marks_after(invocation, env, is_answered))
        if env and env.is_over:
            self._ended_envs.add(env)
        return number

    def _find(
        self, index: HistoryIndex, invocation: Invocation, env: HostedEnv | None
    ) -> Link | None:
        """Where the invocation goes on from."""
        if mark := self._fixed_mark(invocation, env):
            return index.find([mark])
        starts = (invocation.histories.get(agent, ()) for agent in speakers_of(invocation.root))
        links = (index.find(map(self._named, marks_within(start))) for start in starts)
        return max(filter(None, links), key=lambda link: (link.is_open, link.episode), default=None)

    def _marks_after(
        self, invocation: Invocation, env: HostedEnv | None, is_answered: bool
    ) -> list[str]:
        if mark := self._fixed_mark(invocation, env):
            return [mark]
        return [
            self._named(mark)
            for agent in speakers_of(invocation.root)
            if agent in invocation.histories
            for mark in marks_of_end(invocation.histories[agent], agent.messages, is_answered)
        ]

    def _fixed_mark(self, invocation: Invocation, env: HostedEnv | None) -> str | None:
        """The mark of an environment's episode or a named conversation, in place of a history."""
        if env:
            return self._env_marks.setdefault(env, uuid.uuid4().hex)
        name = self.names.get(invocation.root)
        return None if name is None else self._named(f"named {name!a}")

    def _named(self, mark: str) -> str:
        """A mark that recorders with other names don't share."""
        return f"{self._name!a} {mark}"

    def _start(self, episode: Episode) -> int | None:
        if not (episode.turns or episode.failed or episode.faulted):
            return None
        return self._store.add([episode], phase="recorded")[0]

    def _extend(
        self, number: int, earlier: Episode, invocation: Invocation, env: HostedEnv | None
    ) -> None:
        """Add an invocation to an episode, which now ends as the invocation did."""
        invocation.transcript.continue_from(earlier)
        episode = self._episode_of(invocation, env)
        task = earlier.task if earlier.turns else episode.task
        self._store.replace(number, replace(episode, task=task))

    def _episode_of(self, invocation: Invocation, env: HostedEnv | None) -> Episode:
        transcript = invocation.transcript
        episode = env.episode(transcript) if env else transcript.episode(self._name)
        if not (env and env.is_over):  # the next invocation may go on with its episode
            episode = replace(episode, termination=invocation.ending, error=None)
            if invocation.ending == "prompt_limit":
                episode = replace(episode, error=describe(next(iter(invocation.errors.values()))))
        failure = env.failure if env and env.failure else invocation.fault
        return ended_by(failure, episode) if failure else episode


@cache
def _warn_of_ambiguity() -> None:
    logging.getLogger(__name__).warning(
        "Several recorded conversations have the same words so far, so each goes on as a new "
        "episode. To keep them whole, name them: recorder.attach(agent, conversation=ID)"
    )


def _can_go_on(episode: Episode, env: HostedEnv | None) -> bool:
    """Whether an episode has room, and no reward. A server on the same store may give one."""
    is_rewarded = episode.score is not None and not (env or episode.failed)
    return len(episode.turns) < MAX_TURNS and not is_rewarded


def _is_answered(invocation: Invocation) -> bool:
    transcript = invocation.transcript
    has_raised = invocation.fault or invocation.ending == "prompt_limit" or transcript.was_cut
    return len(transcript) > 0 and not has_raised


def _following(earlier: Episode, episode: Episode) -> Episode:
    """A later part of a conversation, with the task of `earlier` and a start of its own.

    A split goes by the task, so it keeps the parts together. Groups and pairs also go by the seed.
    """
    if episode.task == earlier.task or not earlier.turns:
        return episode
    return replace(episode, task=replace(earlier.task, seed=derive_seed(episode.task.id)))

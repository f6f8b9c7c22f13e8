"""From the model calls of agents that run their own loop, to an episode."""

import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

from envhub.agents.hosted.continuation import continued
from envhub.agents.hosted.conversation import ModelCall
from envhub.agents.prompting.formats import joined
from envhub.agents.records.episodes import Episode, Task, Termination, Trajectory, Turn
from envhub.agents.records.messages import Message, ToolCall, digest
from envhub.agents.records.model_calls import ChatRecord
from envhub.agents.sampling.tool_calls import as_call
from envhub.errors import ConfigError
from envhub.own_info import merged
from envhub.tools.attempt import FinishedCall
from envhub.validation import FiniteFloat, check

Anchor = Callable[[Sequence[Message]], str]
"""From the messages that a model is shown to their state. GiGPO compares turns of equal state."""


class EnvStep(NamedTuple):
    """What a hosted agent's action did. `info` has the environment's own keys."""

    observation: str
    reward: float
    valid: bool
    info: dict[str, Any]


class Transcript:
    """Collects the model calls of one episode as turns. Several threads may add to it."""

    def __init__(self, anchor: Anchor | None = None) -> None:
        self._anchor = anchor or digest
        self._lock = threading.Lock()
        self._turns: dict[str, list[Turn]] = {}
        # By the id of the reply's record, and the call's: providers reuse ids such as `call_0`.
        self._results: dict[tuple[int, str], Message] = {}
        self._steps: dict[tuple[int, str], EnvStep] = {}
        self._last_mover: str | None = None
        self._callers: dict[tuple[str, str], int] = {}
        self._taken: set[tuple[int, str]] = set()
        self._earlier: tuple[Trajectory, ...] = ()
        self._task = ""
        self.instruction = ""

    def __len__(self) -> int:
        return sum(map(len, self._turns.values()))

    def add(self, agent: str, model_call: ModelCall, aside: bool = False) -> None:
        """Record a model call as the next turn of `agent`."""
        messages = model_call.messages
        parts = model_call.parts
        latest = itertools.takewhile(lambda m: m.role in ("user", "tool"), reversed(messages))
        inputs = list(latest)[::-1]
        actions = [str(as_call(call)) for call in parts.calls] or [parts.text]
        anchor = f"aside at {digest(messages)}" if aside else str(self._anchor(messages))
        with self._lock:
            turns = self._turns.setdefault(agent, [])
            earlier = next((turn.chat for turn in reversed(turns) if turn.aside == aside), None)
            chat = ChatRecord.of(
                earlier, messages, model_call.tools, model_call.reply, model_call.usage
            )
            for message in inputs:
                self.note_result(agent, message)
            self._callers |= {(agent, call.id): id(chat) for call in parts.calls}
            observation = "\n\n".join(message.content for message in inputs)
            if not aside:
                self.instruction = self.instruction or observation
            self._task = self._task or digest(m for m in messages if m.role != "system")
            turn = Turn(
                observation=observation,
                anchor=anchor,
                reply=model_call.reply.content,
                action="" if aside else joined(actions),
                reward=0.0,
                finish_reason=model_call.finish_reason,
                well_formed=model_call.well_formed,
                tokens=model_call.tokens,
                chat=chat,
                aside=aside,
            )
            turns.append(turn)
            if not aside:
                self._last_mover = agent

    def continue_from(self, episode: Episode) -> None:
        """Put an episode's turns before those that are added here, and keep its instruction."""
        self._earlier = episode.trajectories
        self.instruction = episode.instruction or self.instruction

    def note_result(self, agent: str, result: Message) -> None:
        """Record a tool's result. The first version stands, as later prompts may shorten it."""
        if caller := self._callers.get((agent, result.call_id)):
            self._results.setdefault((caller, result.call_id), result)

    def note_step(self, agent: str, call_id: str, step: EnvStep) -> None:
        """Record what a call did that was a step of the environment."""
        if caller := self._callers.get((agent, call_id)):
            self._steps[caller, call_id] = step

    def note_info(self, info: dict[str, Any]) -> bool:
        """Give the latest move, if there is one, the info of a step that was no call."""
        with self._lock:
            if self._last_mover is None:
                return False
            turns = self._turns[self._last_mover]
            last = max(index for index, turn in enumerate(turns) if not turn.aside)
            turns[last] = replace(turns[last], info=merged(turns[last].info, info))
            return True

    def take_own_calls(self) -> list[FinishedCall]:
        """Each new call that has its result, and was not a step of an environment."""
        new = [key for key in [*self._results] if key not in self._taken and key not in self._steps]
        if not new:  # as in every step of an agent that has only the environment's tools
            return []
        self._taken.update(new)
        turns = itertools.chain.from_iterable(self._turns.values())
        calls = {(id(turn.chat), call.id): call for turn in turns for call in _calls(turn)}
        results = ((as_call(calls[key]), self._results[key]) for key in new)
        return [FinishedCall(call, result.content, result.failed) for call, result in results]

    @property
    def was_cut(self) -> bool:
        """Whether some agent's last reply ran into the limit on tokens."""
        return any(turns[-1].finish_reason == "length" for turns in self._turns.values())

    def trajectories(self) -> tuple[Trajectory, ...]:
        """Each agent's turns so far, with the results and rewards of their calls."""
        with self._lock:
            added = tuple(
                Trajectory(tuple(map(self._with_results, turns)), agent)
                for agent, turns in self._turns.items()
            )
        return continued(self._earlier, added) if self._earlier else added

    def episode(self, name: str, ending: Termination = "done", error: str | None = None) -> Episode:
        """The episode so far, unscored. Its task id hashes the first non-system messages."""
        return Episode(
            task=Task(name, self._task),
            trajectories=self.trajectories(),
            termination=ending,
            source=name,
            instruction=self.instruction,
            error=error,
        )

    def _with_results(self, turn: Turn) -> Turn:
        keys = [(id(turn.chat), call.id) for call in _calls(turn)]
        results = [self._results[key] for key in keys if key in self._results]
        steps = [self._steps[key] for key in keys if key in self._steps]
        return replace(
            turn,
            reward=sum((step.reward for step in steps), 0.0),
            valid=all(step.valid for step in steps) and not any(r.failed for r in results),
            results=tuple(result.content for result in results),
            info=reduce(merged, [*(step.info for step in steps), turn.info]),
        )


def with_total(trajectories: Iterable[Trajectory], total: float) -> tuple[Trajectory, ...]:
    """The trajectories, each with a return of `total`. The difference goes to its last move."""
    shared = []
    for trajectory in trajectories:
        turns = [*trajectory.turns]
        last = max(range(len(turns)), key=lambda index: (not turns[index].aside, index))
        turns[last] = replace(turns[last], reward=turns[last].reward + total - trajectory.reward)
        shared.append(replace(trajectory, turns=tuple(turns)))
    return tuple(shared)


def with_reward(episode: Episode, reward: float, task: str | None = None) -> Episode:
    """The episode with a user's reward in place of any other. The score is that, from 0 to 1.

    An episode that failed can be given a negative reward, but not a positive one.
    """
    check("the reward", reward, FiniteFloat)
    if episode.faulted:
        raise ConfigError(f"an episode that faulted takes no reward: {episode.error}")
    if episode.failed:
        reward = min(reward, 0.0)
    cleared = (
        replace(t, turns=tuple(replace(turn, reward=0.0) for turn in t.turns))
        for t in episode.trajectories
        if t.turns
    )
    score = min(max(float(reward), 0.0), 1.0)
    trajectories = with_total(cleared, float(reward))
    episode = replace(episode, trajectories=trajectories, score=score, success=score == 1)
    return replace(episode, task=Task(episode.task.env, task)) if task else episode


def _calls(turn: Turn) -> tuple[ToolCall, ...]:
    return turn.chat.reply.parts.calls if turn.chat and turn.chat.reply.parts else ()

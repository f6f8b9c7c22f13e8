"""From the model calls of agents that run their own loop, to an episode."""

import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from envhub.agents.hosted.conversation import ModelCall
from envhub.agents.prompting.formats import joined
from envhub.agents.records.episodes import Episode, Task, Termination, Trajectory, Turn
from envhub.agents.records.messages import Message, Parts, ToolCall, digest
from envhub.agents.records.model_calls import ChatRecord
from envhub.errors import ConfigError, check_range
from envhub.tools.calls import Call, load_json

Anchor = Callable[[Sequence[Message]], str]
"""From the messages that a model is shown to their state. GiGPO compares turns of equal state."""


class Transcript:
    """One episode in the making. Agents in several threads may add to it."""

    def __init__(self, anchor: Anchor | None = None) -> None:
        self._anchor = anchor or digest
        self._lock = threading.Lock()
        self._turns: dict[str, list[Turn]] = {}
        # By the id of the reply's record, and the call's: providers reuse ids such as `call_0`.
        self._results: dict[tuple[int, str], Message] = {}
        self._steps: dict[tuple[int, str], tuple[float, bool]] = {}
        self._callers: dict[tuple[str, str], int] = {}
        self._taken: set[tuple[int, str]] = set()
        self.instruction = self._task = ""

    def __len__(self) -> int:
        return sum(map(len, self._turns.values()))

    def add(self, agent: str, exchange: ModelCall, aside: bool = False) -> None:
        messages = exchange.messages
        parts = exchange.reply.parts or Parts(exchange.reply.content)
        news = [*itertools.takewhile(lambda m: m.role in ("user", "tool"), reversed(messages))][
            ::-1
        ]
        anchor = f"aside at {digest(messages)}" if aside else str(self._anchor(messages))
        with self._lock:
            turns = self._turns.setdefault(agent, [])
            earlier = next((turn.chat for turn in reversed(turns) if turn.aside == aside), None)
            chat = ChatRecord.of(earlier, messages, exchange.tools, exchange.reply, exchange.usage)
            for message in news:
                self.note_result(agent, message)
            self._callers |= {(agent, call.id): id(chat) for call in parts.calls}
            observation = "\n\n".join(message.content for message in news)
            self.instruction = self.instruction or observation * (not aside)
            self._task = self._task or digest(m for m in messages if m.role != "system")
            turn = Turn(
                observation=observation,
                anchor=anchor,
                reply=exchange.reply.content,
                action=""
                if aside
                else joined([*map(str, map(_call, parts.calls))] or [parts.text]),
                reward=0.0,
                finish_reason=exchange.finish_reason,
                well_formed=exchange.well_formed,
                tokens=exchange.tokens,
                chat=chat,
                aside=aside,
            )
            turns.append(turn)

    def note_result(self, agent: str, result: Message) -> None:
        """What a call returned. The first word on it stands, as later prompts may shorten it."""
        if caller := self._callers.get((agent, result.call_id)):
            self._results.setdefault((caller, result.call_id), result)

    def note_step(self, agent: str, call_id: str, reward: float, valid: bool) -> None:
        """What an environment made of a call."""
        if caller := self._callers.get((agent, call_id)):
            self._steps[caller, call_id] = reward, valid

    def take_own_calls(self) -> list[tuple[Call, str]]:
        """Each new call that succeeded and was no step of an environment, with its result."""
        calls = {
            (id(t.chat), c.id): c for ts in self._turns.values() for t in ts for c in _calls(t)
        }
        new = [key for key in [*self._results] if key not in self._taken and key not in self._steps]
        self._taken.update(new)
        return [
            (_call(calls[k]), self._results[k].content) for k in new if not self._results[k].failed
        ]

    @property
    def was_cut(self) -> bool:
        """Whether some agent's last reply ran into the limit on tokens."""
        return any(turns[-1].finish_reason == "length" for turns in self._turns.values())

    def trajectories(self) -> tuple[Trajectory, ...]:
        with self._lock:
            return tuple(
                Trajectory(tuple(map(self._answered, turns)), agent)
                for agent, turns in self._turns.items()
            )

    def episode(self, name: str, ending: Termination = "done", error: str | None = None) -> Episode:
        """Not yet scored. Episodes with one first prompt, bar the system's, are of one task."""
        return Episode(
            task=Task(name, self._task),
            trajectories=self.trajectories(),
            termination=ending,
            source=name,
            instruction=self.instruction,
            error=error,
        )

    def _answered(self, turn: Turn) -> Turn:
        keys = [(id(turn.chat), call.id) for call in _calls(turn)]
        results = [self._results[key] for key in keys if key in self._results]
        steps = [self._steps[key] for key in keys if key in self._steps]
        return replace(
            turn,
            reward=sum((reward for reward, _ in steps), 0.0),
            valid=all(valid for _, valid in steps) and not any(r.failed for r in results),
            results=tuple(result.content for result in results),
        )


def with_total(trajectories: Iterable[Trajectory], total: float) -> tuple[Trajectory, ...]:
    """Each agent earns the episode's `total`: what its own calls did not, on its last move."""
    shared = []
    for trajectory in trajectories:
        turns = [*trajectory.turns]
        last = max(range(len(turns)), key=lambda index: (not turns[index].aside, index))
        turns[last] = replace(turns[last], reward=turns[last].reward + total - trajectory.reward)
        shared.append(replace(trajectory, turns=tuple(turns)))
    return tuple(shared)


def with_reward(episode: Episode, reward: float, task: str | None = None) -> Episode:
    """With a user's verdict in the place of any other. The score is that, held to 0 to 1.

    An episode that failed can be given a cost, but no gain.
    """
    check_range("the reward", reward, float("-inf"))
    if episode.faulted:
        raise ConfigError(f"an episode that faulted takes no reward: {episode.error}")
    if episode.failed:
        reward = min(reward, 0.0)
    unpaid = (
        replace(t, turns=tuple(replace(turn, reward=0.0) for turn in t.turns))
        for t in episode.trajectories
        if t.turns
    )
    score = min(max(float(reward), 0.0), 1.0)
    trajectories = with_total(unpaid, float(reward))
    episode = replace(episode, trajectories=trajectories, score=score, success=score == 1)
    return replace(episode, task=Task(episode.task.env, task)) if task else episode


def _calls(turn: Turn) -> tuple[ToolCall, ...]:
    return turn.chat.reply.parts.calls if turn.chat and turn.chat.reply.parts else ()


def _call(call: ToolCall) -> Call:
    arguments = load_json(call.arguments or "{}")
    return Call(call.name, arguments if isinstance(arguments, dict) else call.arguments)

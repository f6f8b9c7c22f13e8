"""Finding the replies at which a better and a worse episode of one task part ways."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from envhub.agents import Episode, Task, Trajectory
from envhub.agents.records.codec import from_json, to_json
from envhub.agents.records.messages import Message
from envhub.agents.sampling.reply_parts import parts_of
from envhub.integrations.exports.pairs import best_with_worst
from envhub.integrations.exports.turns import Exchange, exchanges, with_calls_apart


class Attempt(NamedTuple):
    """One trajectory of an episode. `number` tells the episode from all others."""

    number: int
    episode: Episode
    trajectory: Trajectory


def pair_attempts(
    episodes: Iterable[Episode], min_gap: float, limit: int | None, folder: Path
) -> Iterator[tuple[Attempt, Attempt]]:
    """The pairs that `PairDataModule` would choose. The episodes wait in a file in `folder`."""
    by_start = defaultdict[tuple[Task, str], list[tuple[float, tuple[int, int]]]](list)
    with tempfile.TemporaryFile("w+b", dir=folder) as waiting:

        def read(offset: int, seat: int) -> Attempt:
            waiting.seek(offset)
            episode = from_json(json.loads(waiting.readline()))
            return Attempt(offset, episode, episode.own[seat])

        for episode in episodes:
            for seat, trajectory in enumerate(episode.own):
                score = episode.score_of(trajectory)
                if trajectory.turns and score is not None:
                    by_start[episode.task, trajectory.agent].append((score, (waiting.tell(), seat)))
            waiting.write(f"{json.dumps(to_json(episode))}\n".encode())
        for scored in by_start.values():
            for better, worse in best_with_worst(scored, min_gap, limit):
                yield read(*better), read(*worse)


def first_difference(better: Trajectory, worse: Trajectory) -> tuple[Exchange, Exchange] | None:
    """The first turns that differ, if they give different replies to the same prompt."""
    for good, bad in zip(exchanges(better), exchanges(worse), strict=False):
        *good_prompt, good_reply = map(_said, with_calls_apart(good.messages, good.tools))
        *bad_prompt, bad_reply = map(_said, with_calls_apart(bad.messages, bad.tools))
        if (good_prompt, [*good.tools]) != (bad_prompt, [*bad.tools]):
            return None
        if good_reply != bad_reply:
            return good, bad
    return None


def _said(message: Message) -> tuple[Any, ...]:
    """What a message says, whatever its markup and the ids of its calls."""
    if message.role != "assistant":
        return message.role, message.content, message.images
    parts = parts_of(message)
    return parts.reasoning, parts.text, [(call.name, call.arguments) for call in parts.calls]

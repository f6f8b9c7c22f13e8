"""An episode as text, messages, steps or tokens."""

from collections.abc import Iterable
from typing import NamedTuple

from envhub.agents.records.episodes import Episode, Trajectory, Turn, moves_among
from envhub.agents.records.messages import Message
from envhub.errors import ConfigError
from envhub.images import Image

NO_TOKENS = (
    "RL needs the token ids and log-probs that the policy sampled, and a script or another "
    "provider's model gives none. Such episodes serve SFT and DPO"
)


class Transition(NamedTuple):
    """A transition, as Gymnasium has them."""

    observation: str
    action: str
    reward: float
    next_observation: str
    terminated: bool
    truncated: bool


class TokenRow(NamedTuple):
    """Tokens; which of them were sampled; their log-probs, with 0 for others; and the pictures."""

    ids: list[int]
    sampled: list[bool]
    logprobs: list[float]
    images: list[Image]


def as_text(episode: Episode) -> str:
    """Each observation and action. With several trajectories, the actions name their agent."""
    is_team = len(episode.trajectories) > 1
    moves = [(t.agent, turn) for t in episode.trajectories for turn in moves_among(t.turns)]
    moves.sort(key=lambda move: move[1].clock or 0)
    lines = [f"{turn.observation}\n{agent * is_team}> {turn.action}" for agent, turn in moves]
    return "\n".join([*lines, episode.error or episode.last_observation])


def as_messages(episode: Episode, trajectory: int = 0) -> list[Message]:
    """Each observation, without the agent's templates, and the reply to it."""
    return [message for turn in _pick(episode, trajectory).turns for message in as_exchange(turn)]


def as_exchange(turn: Turn) -> tuple[Message, Message]:
    seen = Message("user", turn.observation, (turn.image,) if turn.image else ())
    return seen, Message("assistant", turn.reply)


def as_steps(episode: Episode, trajectory: int = 0) -> list[Transition]:
    """Each move. Asides are left out."""
    moves = moves_among(_pick(episode, trajectory).turns)
    after = [*(turn.observation for turn in moves[1:]), episode.last_observation]
    steps = [
        Transition(t.observation, t.action, t.reward, a, False, False)
        for t, a in zip(moves, after, strict=False)
    ]
    done = episode.termination == "done"
    return [
        *steps[:-1],
        *(last._replace(terminated=done, truncated=not done) for last in steps[-1:]),
    ]


def as_tokens(episode: Episode, trajectory: int = 0) -> list[TokenRow]:
    """Turns share a row for as long as each prompt extends the last, as under full history."""
    return [row for row, _ in token_rows(_pick(episode, trajectory).turns)]


def token_rows(turns: Iterable[Turn]) -> list[tuple[TokenRow, list[Turn]]]:
    """The same, each with its turns."""
    rows: list[tuple[TokenRow, list[Turn]]] = []
    for turn in turns:
        if not (record := turn.tokens):
            raise ConfigError(f"this episode has no tokens. {NO_TOKENS}")
        prompt = [*record.prompt_ids]
        last = rows[-1][0] if rows else TokenRow([], [], [], [])
        start = prompt[: len(last.ids)], [*record.images[: len(last.images)]]
        if not rows or start != (last.ids, last.images):
            rows.append((TokenRow([], [], [], []), []))
        (ids, sampled, logprobs, images), own = rows[-1]
        own.append(turn)
        images[:] = record.images
        shown = prompt[len(ids) :]
        ids += [*shown, *record.response_ids]
        sampled += [False] * len(shown) + [True] * len(record.response_ids)
        logprobs += [*[0.0] * len(shown), *record.logprobs]
    return rows


def _pick(episode: Episode, index: int) -> Trajectory:
    return episode.trajectories[index] if episode.trajectories else Trajectory(())

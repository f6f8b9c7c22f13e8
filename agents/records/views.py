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
    """One step of an episode, in Gymnasium's terms."""

    observation: str
    action: str
    reward: float
    next_observation: str
    terminated: bool
    truncated: bool


class TokenRow(NamedTuple):
    """One training sequence. `sampled` marks the model's tokens; the others have log-prob 0."""

    ids: list[int]
    sampled: list[bool]
    logprobs: list[float]
    images: list[Image]


def as_text(episode: Episode) -> str:
    """Every observation and action as one string. With several agents, each action names one."""
    is_team = len(episode.trajectories) > 1
    moves = [(t.agent, turn) for t in episode.trajectories for turn in moves_among(t.turns)]
    moves.sort(key=lambda move: move[1].clock or 0)
    lines = [f"{t.observation}\n{agent if is_team else ''}> {t.action}" for agent, t in moves]
    return "\n".join([*lines, episode.error or episode.last_observation])


def as_messages(episode: Episode, trajectory: int = 0) -> list[Message]:
    """One trajectory's observations and replies as messages, without the prompt templates."""
    return [message for turn in _pick(episode, trajectory).turns for message in as_exchange(turn)]


def as_exchange(turn: Turn) -> tuple[Message, Message]:
    """The turn's observation as a user message, and its reply as an assistant message."""
    seen = Message("user", turn.observation, (turn.image,) if turn.image else ())
    return seen, Message("assistant", turn.reply)


def as_steps(episode: Episode, trajectory: int = 0) -> list[Transition]:
    """One trajectory's steps, as Gymnasium's transitions. Asides are left out."""
    moves = moves_among(_pick(episode, trajectory).turns)
    next_observations = [*(turn.observation for turn in moves[1:]), episode.last_observation]
    steps = [
        Transition(turn.observation, turn.action, turn.reward, observation, False, False)
        for turn, observation in zip(moves, next_observations, strict=False)
    ]
    if steps:
        done = episode.termination == "done"
        steps[-1] = steps[-1]._replace(terminated=done, truncated=not done)
    return steps


def as_tokens(episode: Episode, trajectory: int = 0) -> list[TokenRow]:
    """One trajectory's tokens. Turns share a row as long as each prompt extends that row."""
    return [row for row, _ in token_rows(_pick(episode, trajectory).turns)]


def token_rows(turns: Iterable[Turn]) -> list[tuple[TokenRow, list[Turn]]]:
    """The rows of `as_tokens`, each with the turns that it holds."""
    rows: list[tuple[TokenRow, list[Turn]]] = []
    row = TokenRow([], [], [], [])
    for turn in turns:
        if not (record := turn.tokens):
            raise ConfigError(f"this episode has no tokens. {NO_TOKENS}")
        prompt = list(record.prompt_ids)
        images = list(record.images)
        if not rows or prompt[: len(row.ids)] != row.ids or images[: len(row.images)] != row.images:
            row = TokenRow([], [], [], [])
            rows.append((row, []))
        rows[-1][1].append(turn)
        suffix = prompt[len(row.ids) :]
        row.images[:] = images
        row.ids.extend([*suffix, *record.response_ids])
        row.sampled.extend([False] * len(suffix) + [True] * len(record.response_ids))
        row.logprobs.extend([0.0] * len(suffix) + list(record.logprobs))
    return rows


def _pick(episode: Episode, index: int) -> Trajectory:
    return episode.trajectories[index] if episode.trajectories else Trajectory(())

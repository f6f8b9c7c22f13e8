"""Episodes in the layout of a verl batch: prompts padded on the left, responses on the right."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from envhub.agents.records.views import token_rows
from envhub.agents.sampling.seeds import derive_seed
from envhub.agents.storage.store import StoreEntry
from envhub.errors import DataError

_MAX_CELLS = 1 << 26  # rows times columns; all arrays together then take under 4 GiB


@dataclass(frozen=True)
class VerlRow:
    """The last three arrays are over the response, which may hold observations too."""

    facts: dict[str, Any]
    prompt: Any
    response: Any
    sampled: Any
    logprobs: Any
    rewards: Any


def verl_rows(entry: StoreEntry, by_step: bool) -> Iterator[VerlRow]:
    """A turn's reward is on its last token, and that of other rows' turns on the row's last.

    So each row sums to its trajectory's return, which is what verl's estimators compare.
    """
    episode = entry.episode
    task = entry.episode.task
    for number, trajectory in enumerate(episode.trajectories):
        group = entry.phase, entry.iteration, task.env, task.id, task.seed, trajectory.agent
        names = {"uid": f"{derive_seed(*group):016x}", "traj_uid": f"{entry.id}-{number}"}
        done = 0
        sampled = [turn for turn in trajectory.turns if turn.tokens]
        runs = [[turn] for turn in sampled] if by_step else [sampled]
        for row, turns in (pair for run in runs for pair in token_rows(run)):
            start = row.sampled.index(True)
            rewards = np.zeros(len(row.ids), np.float32)
            for turn in turns:
                rewards[len(turn.tokens.ids) - 1] = turn.reward  # type: ignore[union-attr]
            own = sum(turn.reward for turn in turns)
            rewards[-1] += trajectory.reward - own
            facts = {"data_source": task.env, "agent": trajectory.agent, "anchor": turns[0].anchor}
            yield VerlRow(
                names | facts | {"step": done, "step_reward": own},
                np.array(row.ids[:start], np.int32),
                np.array(row.ids[start:], np.int32),
                np.array(row.sampled[start:]),
                np.array(row.logprobs[start:], np.float32),
                rewards[start:],
            )
            done += len(turns)


def write_verl(rows: Iterable[VerlRow], path: Path, pad_id: int) -> None:
    """As NumPy's `.npz`, which loads without unpickling."""
    kept = list[VerlRow]()
    left = 0
    right = 0
    for row in rows:
        kept.append(row)
        left = max(left, len(row.prompt))
        right = max(right, len(row.response))
        if len(kept) * (left + right) > _MAX_CELLS:
            raise DataError(
                f"a verl batch may have {_MAX_CELLS:,} tokens with its padding: "
                "export fewer episodes at once, as with --iteration"
            )

    def padded(name: str, fill: int, kind: type) -> Any:
        table: Any = np.full((len(kept), left if name == "prompt" else right), fill, kind)
        for line, row in zip(table, kept, strict=True):
            values = getattr(row, name)
            line[slice(left - len(values), None) if name == "prompt" else slice(len(values))] = (
                values
            )
        return table

    ids = np.hstack([padded("prompt", -1, np.int64), padded("response", -1, np.int64)])
    attended = (ids >= 0).astype(np.int64)
    ids[ids < 0] = pad_id
    lengths = attended[:, :left].sum(1, keepdims=True)
    rewards = padded("rewards", 0, np.float32)
    arrays: Any = {
        "prompts": ids[:, :left],
        "responses": ids[:, left:],
        "input_ids": ids,
        "attention_mask": attended,
        "position_ids": np.maximum(np.arange(left + right) - left + lengths, 0),
        "response_mask": padded("sampled", 0, np.int64),
        "rollout_log_probs": padded("logprobs", 0, np.float32),
        "token_level_scores": rewards,
        "token_level_rewards": rewards,
    }
    facts: Any = {
        name: np.array([row.facts[name] for row in kept]) for row in kept[:1] for name in row.facts
    }
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays, **facts)

"""Episodes in the layout of a verl batch: prompts padded on the left, responses on the right."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from envhub.agents.records.views import token_rows
from envhub.agents.sampling.seeds import derive_seed
from envhub.agents.storage.store import StoreEntry
from envhub.errors import DataError

_MAX_CELLS = 1 << 26  # rows times columns; all arrays together then take under 4 GiB


class VerlRow(NamedTuple):
    """One sequence. `sampled`, `logprobs` and `rewards` have a value for each response token."""

    labels: dict[str, Any]
    prompt: Any
    response: Any
    sampled: Any
    logprobs: Any
    rewards: Any


def verl_rows(entry: StoreEntry, by_step: bool) -> Iterator[VerlRow]:
    """An episode's rows. Each sums to its trajectory's return, which verl's estimators compare.

    A turn's reward is on its last token. The rewards of other rows' turns are on the row's last.
    """
    episode = entry.episode
    task = episode.task
    for number, trajectory in enumerate(episode.trajectories):
        group = entry.phase, entry.iteration, task.env, task.id, task.seed, trajectory.agent
        names = {"uid": f"{derive_seed(*group):016x}", "traj_uid": f"{entry.id}-{number}"}
        step = 0
        sampled = [turn for turn in trajectory.turns if turn.tokens]
        runs = [[turn] for turn in sampled] if by_step else [sampled]
        for row, turns in (pair for run in runs for pair in token_rows(run)):
            start = row.sampled.index(True)
            rewards = np.zeros(len(row.ids), np.float32)
            for turn in turns:
                rewards[len(turn.tokens.ids) - 1] = turn.reward  # type: ignore[union-attr]
            step_reward = sum(turn.reward for turn in turns)
            rewards[-1] += trajectory.reward - step_reward
            labels = {"data_source": task.env, "agent": trajectory.agent, "anchor": turns[0].anchor}
            yield VerlRow(
                names | labels | {"step": step, "step_reward": step_reward},
                np.array(row.ids[:start], np.int32),
                np.array(row.ids[start:], np.int32),
                np.array(row.sampled[start:]),
                np.array(row.logprobs[start:], np.float32),
                rewards[start:],
            )
            step += len(turns)


def write_verl(rows: Iterable[VerlRow], path: Path, pad_id: int) -> None:
    """Write the rows as NumPy's `.npz`, which loads without unpickling."""
    batch = list[VerlRow]()
    left = 0
    right = 0
    for row in rows:
        batch.append(row)
        left = max(left, len(row.prompt))
        right = max(right, len(row.response))
        if len(batch) * (left + right) > _MAX_CELLS:
            raise DataError(
                f"a verl batch may have {_MAX_CELLS:,} tokens with its padding: "
                "export fewer episodes at once, as with --iteration"
            )

    def padded(name: str, fill: int, dtype: type) -> Any:
        table: Any = np.full((len(batch), left if name == "prompt" else right), fill, dtype)
        for line, row in zip(table, batch, strict=True):
            values = getattr(row, name)
            start = left - len(values) if name == "prompt" else 0
            line[start : start + len(values)] = values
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
    arrays |= {name: np.array([row.labels[name] for row in batch]) for name in batch[0].labels}
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)

"""Checkpoints on disk: written whole or not at all, and read without running any code.

A checkpoint is a file, or under FSDP and DeepSpeed a folder with a file from each rank. Both load
as the same dict, so a run can resume under any strategy and on any number of ranks.
"""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from envhub.errors import DataError, describe
from envhub.integrations.ranks import Ranks
from envhub.io.files import staged

FORMAT_VERSION = 1


class SafeCheckpointIO(TorchCheckpointIO):
    """Streams a checkpoint to disk atomically, and loads only tensors and plain data.

    Lightning's own class builds the whole file in memory, and can unpickle arbitrary objects.
    """

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        with staged(Path(path), any_kind=True) as draft:
            _write(checkpoint, draft)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if not Path(path).is_dir():
            return _read(Path(path))
        checkpoint = _read(Path(path, _shard(0)))
        for index in range(1, checkpoint.get("shards", 1)):
            shard = _read(Path(path, _shard(index)))
            if shard["global_step"] != checkpoint["global_step"]:
                raise DataError(f"{Path(path, _shard(index))} is from another checkpoint")
            checkpoint["state_dict"] |= shard["state_dict"]
            states = checkpoint.get("optimizer_states", ())
            for state, more in zip(states, shard.get("optimizer_states", ()), strict=True):
                state["state"] |= more["state"]
        return checkpoint


def save_shard(checkpoint: dict[str, Any], path: Any, ranks: Ranks) -> None:
    """Write this rank's share of the weights and optimizer state. All ranks call it together."""
    with ExitStack() as staging:

        def begin() -> str:
            draft = staging.enter_context(staged(Path(path).absolute(), any_kind=True))
            draft.mkdir()
            return str(draft)

        folder = Path(ranks.first(begin))
        ranks.each(
            lambda: _write(checkpoint | {"shards": ranks.count}, folder / _shard(ranks.index))
        )
        ranks.first(staging.close)


def _shard(index: int) -> str:
    return f"shard-{index}.ckpt"


def _write(checkpoint: dict[str, Any], path: Path) -> None:
    try:
        with path.open("wb") as file:
            torch.save(checkpoint | {"envhub_format": FORMAT_VERSION}, file)
            file.flush()
            os.fsync(file.fileno())
    except (OSError, RuntimeError) as error:  # torch hides a full disk behind the latter
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise DataError(f"can't write a checkpoint in {path.parent}: {describe(cause)}") from error


def _read(path: Path) -> dict[str, Any]:
    """Load one file, memory-mapped so that the ranks of a machine share one copy."""
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except Exception as error:
        cause = describe(error).partition(". ")[0]
        raise DataError(f"can't read the checkpoint {path} ({cause})") from error
    if not isinstance(checkpoint, dict) or "state_dict" not in checkpoint:
        raise DataError(f"{path} is not a Lightning checkpoint")
    if (version := checkpoint.get("envhub_format", FORMAT_VERSION)) > FORMAT_VERSION:
        raise DataError(f"{path} has format {version}: upgrade EnvHub to open it")
    return checkpoint

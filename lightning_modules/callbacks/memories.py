"""Keeping each `FileMemory` of a run in step with its checkpoints."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from envhub.agents.prompting.file_memory import FileMemory, read_memory, write_memory
from envhub.components import find
from envhub.io.files import reading, write_text
from envhub.lightning_modules.checkpointing.run_folder import RunFolder
from envhub.lightning_modules.strategies.ddp import ranks_of

_AT_START = Path("checkpoints", "memories-at-start.json")


class MemoryKeeper(Callback):
    """Puts the memories' rows into each checkpoint, and back into their files on a resume.

    Args:
        folder: The run's folder.
        paths: The memories' files.
        restarts: Whether the run was to resume, and has no checkpoint yet. The memories then go
            back to where its last attempt began.
    """

    def __init__(self, folder: RunFolder, paths: list[str], restarts: bool) -> None:
        self._folder = folder
        self._saved = "{}"
        self._before_iteration = ""
        self._paths = {hashlib.sha256(ascii(p).encode()).hexdigest()[:16]: p for p in paths}
        if restarts and (folder.path / _AT_START).exists():
            with reading():
                self._saved = (folder.path / _AT_START).read_text(encoding="utf-8")

    def on_load_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: Any) -> None:
        self._saved = checkpoint.get("memories", "{}")

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._folder.open(trainer.global_step)
        ranks_of(trainer).first(lambda: self._restore(trainer.global_step))

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        """Note the memories' rows, since a stop during the rollouts must save none of theirs."""

        def note() -> None:
            self._before_iteration = self._dump()

        ranks_of(trainer).first(note)

    def on_train_batch_end(self, *_: Any) -> None:
        self._before_iteration = ""

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: Any) -> None:
        if trainer.is_global_zero:
            checkpoint["memories"] = self._before_iteration or self._dump()

    def _dump(self) -> str:
        return json.dumps({key: read_memory(path) for key, path in self._paths.items()})

    def _restore(self, iteration: int) -> None:
        saved = json.loads(self._saved)
        for number, (key, path) in enumerate(self._paths.items(), 1):
            if key not in saved:
                continue
            rows = read_memory(path)
            if rows != [tuple(row) for row in saved[key]]:
                write_memory(self._folder.rewind.place / f"memory-{number}.sqlite", rows)
                write_memory(path, saved[key])
                print(f"The memory {path} is back to what it held at iteration {iteration}")
        if not iteration:
            write_text(self._folder.path / _AT_START, self._dump())


def memories_in(settings: Any) -> Iterator[str]:
    """The file of each `FileMemory` in a config, whichever agent has it."""
    if isinstance(settings, dict):
        arguments = settings.get("init_args")
        if isinstance(arguments, dict) and "path" in arguments and _is_a_memory(settings):
            yield arguments["path"]
        settings = [*settings.values()]
    if isinstance(settings, list):
        for part in settings:
            yield from memories_in(part)


def _is_a_memory(settings: dict[str, Any]) -> bool:
    cls = find(settings["class_path"]) if "class_path" in settings else None
    return isinstance(cls, type) and issubclass(cls, FileMemory)

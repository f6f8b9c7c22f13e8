"""Finding the checkpoints to compare, and telling their weights apart."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envhub.errors import ConfigError, DataError, ModelError, describe
from envhub.extras import require_extra
from envhub.integrations.saved_settings import run_of
from envhub.io.files import clean_up_drafts, file_digest, stamp_of

_NOT_SEARCHED = ("previous", "abandoned", "adapter", "roles")
_MODEL_FILES = (".safetensors", ".json", ".jinja", ".txt", ".model")


@dataclass(frozen=True)
class Checkpoint:
    """A model or a script that is evaluated.

    Attributes:
        model: A folder, a `.ckpt`, or a name at the Hub or at an endpoint. None for a script.
        weights: A digest of its files, or its revision at the Hub. Empty if neither is known.
        run: The folder of the run that it comes from.
        stamp: For a model on disk, its files' sizes and times when `weights` was computed.
    """

    name: str
    model: str | None
    weights: str = ""
    run: Path | None = None
    iteration: int | None = None
    stamp: str = ""

    @property
    def path(self) -> Path:
        return Path(str(self.model))

    def loadable(self, scratch: Path) -> str | None:
        """The model as a sampler can load it. A `.ckpt` is first exported to `scratch`."""
        if not (self.run and _is_ckpt(self.path)):
            return self.model
        from envhub.lightning_modules import export_model  # only the trainer can read its format

        clean_up_drafts(scratch.parent, scratch.name)
        shutil.rmtree(scratch, ignore_errors=True)
        export_model(self.run, scratch, self.path)
        return str(scratch)

    def check_unchanged(self) -> None:
        """Raise if the files have changed since `weights` was computed."""
        if self.stamp and stamp_of(_files_of(self.path)) != self.stamp:
            raise DataError(f"{self.model} changed during the evaluation: run it again")


def find_checkpoints(arguments: Sequence[str], at_endpoint: bool = False) -> list[Checkpoint]:
    """The checkpoints that arguments of the form PATH or NAME=PATH stand for, in order."""
    found: dict[str, Checkpoint] = {}
    for argument in arguments:
        name, _, location = argument.partition("=")
        if not location or os.path.lexists(os.path.expanduser(argument)):  # noqa: PTH111
            name = ""
            location = argument
        for checkpoint in checkpoints_at(location, name, at_endpoint):
            if checkpoint.name in found:
                advice = "give each a name of its own, as NAME=PATH"
                raise ConfigError(f"two checkpoints have the name {checkpoint.name!r}: {advice}")
            found[checkpoint.name] = checkpoint
    return list(found.values())


def checkpoints_at(location: str, name: str, at_endpoint: bool) -> list[Checkpoint]:
    """The checkpoints that one PATH stands for. `name` may be empty."""
    if at_endpoint:
        return [Checkpoint(name or location, location)]
    require_extra("train", "A local model")
    path = Path(location).expanduser()
    if not location or not os.path.exists(path):  # noqa: PTH110 (unlike Path's, it never raises)
        return [Checkpoint(name or location, location, revision_at_hub(location))]
    if _is_ckpt(path) or _is_model(path):
        return [_hashed(_located(name or path.as_posix(), path))]
    if not (found := _search(path, name or path.resolve().name)):
        raise ConfigError(
            f"{path} holds no checkpoint: no folder with config.json and safetensors, and no .ckpt"
        )
    return [replace(found[0], name=name)] if name and len(found) == 1 else found


def _search(folder: Path, prefix: str) -> list[Checkpoint]:
    """The checkpoints in a folder, by run and then by iteration, without duplicates."""
    located = []
    for path in _walk(folder):
        parts = [p for p in path.relative_to(folder).parts if p not in ("models", "checkpoints")]
        located.append(_located("/".join([prefix, *parts]), path))
    exported = {(c.run, c.iteration) for c in located if not _is_ckpt(c.path)}
    located.sort(key=lambda c: (_natural(str(c.run or c.model)), *_place_in_run(c)))
    distinct: dict[str, Checkpoint] = {}
    for checkpoint in located:
        if not (_is_ckpt(checkpoint.path) and (checkpoint.run, checkpoint.iteration) in exported):
            hashed = _hashed(checkpoint)
            distinct.setdefault(f"{hashed.run} {hashed.weights}", hashed)
    return list(distinct.values())


def _place_in_run(checkpoint: Checkpoint) -> tuple[bool, int, list[str]]:
    return checkpoint.iteration is None, checkpoint.iteration or 0, _natural(checkpoint.name)


def _natural(text: str) -> list[str]:
    """A sort key under which 10 comes after 9."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]


def _walk(folder: Path) -> Iterator[Path]:
    try:
        entries = sorted(folder.iterdir()) if folder.is_dir() else []
        is_report = (folder / "evaluation.json").is_file()
        for path in entries:
            is_export = is_report and path.name == "results"
            if path.name.startswith(".") or path.name in _NOT_SEARCHED or is_export:
                continue
            if _is_model(path) or (_is_ckpt(path) and run_of(path)):
                yield path
            elif not path.is_symlink():  # a link could lead in a circle
                yield from _walk(path)
    except OSError as error:
        raise DataError(f"can't search {folder}: {error.strerror}") from error


def _is_ckpt(path: Path) -> bool:
    return path.suffix == ".ckpt" and not _is_model(path)


def _is_model(path: Path) -> bool:
    return (path / "config.json").is_file() and any(path.glob("*.safetensors"))


def _located(name: str, path: Path) -> Checkpoint:
    run = run_of(path)
    iteration = None
    if _is_ckpt(path):
        if run is None:
            raise ConfigError(f"{path} is not in a run's folder, whose config.yaml it needs")
        from envhub.lightning_modules.checkpointing.checkpoint_io import SafeCheckpointIO

        iteration = SafeCheckpointIO().load_checkpoint(path).get("global_step")
    elif numbered := re.fullmatch(r"iteration-(\d+)", path.name):
        iteration = int(numbered[1])
    elif run and path.name == "model":
        iteration = _iterations_of(run)
    return Checkpoint(name, str(path), run=run, iteration=iteration)


def _iterations_of(run: Path) -> int | None:
    try:
        return int(json.loads((run / "summary.json").read_bytes())["iterations"])
    except (OSError, ValueError, LookupError, TypeError):  # the run stopped before writing it
        return None


def _files_of(path: Path) -> list[Path]:
    if _is_ckpt(path):
        return sorted(path.glob("*.ckpt")) if path.is_dir() else [path]
    files = [*path.glob("*"), *path.glob("roles/**/*")]
    return sorted(file for file in files if file.suffix in _MODEL_FILES and file.is_file())


def _hashed(checkpoint: Checkpoint) -> Checkpoint:
    files = _files_of(checkpoint.path)
    stamp = stamp_of(files)
    digest = hashlib.sha256(b"".join(map(file_digest, files)))
    return replace(checkpoint, weights=digest.hexdigest(), stamp=stamp)


def revision_at_hub(name: str) -> str:
    """The name of a model at the Hugging Face Hub, with its latest commit."""
    owner = name.partition("/")[0]
    is_id = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) and not name.endswith(".ckpt")
    if not is_id or Path(owner).is_dir():
        raise ConfigError(f"there is no checkpoint or folder at {name!r}")
    from huggingface_hub import hf_hub_download

    try:
        return f"{name}@{Path(hf_hub_download(name, 'config.json')).parent.name}"
    except Exception as error:
        problem = f"{name} is no folder here, and no model at the Hugging Face Hub"
        raise ModelError(f"{problem}: {describe(error):.300}") from error

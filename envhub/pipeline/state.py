"""Which stages are finished, and with what inputs: a pipeline's `pipeline.json`."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from envhub.errors import DataError, describe
from envhub.integrations.evaluation.reuse import has_unknown_weights
from envhub.io.files import file_digest, reading, stamp_of, write_text
from envhub.pipeline.sources import code_and_data, hub_revisions
from envhub.pipeline.stages import Stage

VERSION = 1
ENDPOINT_RUN = "the run that asked the endpoint"
_PATH_KEYS = (
    *("input", "config", "path", "val_path", "data_dir", "corpus", "tasks"),
    *("policy", "model", "checkpoints"),
)
_ENV_KEYS = ("set", "env_kwargs")
_OUTPUT_KEYS = ("output", "report", "default_root_dir")
_HARMLESS_KEYS = (
    *("checkpoint_every", "enable_progress_bar", "json"),
    *("concurrency", "max_workers", "max_faults"),
)


class PipelineState:
    """The content of `pipeline.json`, and the digests that decide whether a stage is up to date.

    Attributes:
        stages: For each stage that has begun, its `fingerprint`, `sources` and `finished`.
        runs: How often the pipeline has come to its end.
    """

    def __init__(self, root: Path) -> None:
        self.path = root / "pipeline.json"
        self._root = root
        self.stages: dict[str, dict[str, Any]] = {}
        self.runs = 0
        self._digests: dict[str, list[str]] = {}  # by path: its stamp, and its content's digest
        try:
            if self.path.exists():
                saved = json.loads(self.path.read_bytes())
                if saved["version"] > VERSION:
                    raise DataError(f"{self.path} has a newer format: upgrade EnvHub to read it")
                self.stages = {name: dict(stage) for name, stage in saved["stages"].items()}
                self._digests = dict(saved["digests"])
                self.runs = int(saved.get("runs", 0))
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise DataError(f"{self.path} is damaged ({describe(error)}): move it away") from error

    def record(self, stage: Stage, **entry: Any) -> None:
        self.stages[stage.name] = entry
        self.save()

    def save(self) -> None:
        saved = {"version": VERSION, "stages": self.stages, "runs": self.runs}
        write_text(self.path, json.dumps(saved | {"digests": self._digests}, indent=2) + "\n")

    def changes(self, stage: Stage) -> set[str]:
        """What has changed since the stage last began, each as words for a message."""
        entry = self.stages[stage.name]
        if entry.get("fingerprint") != self.fingerprint(stage):
            return {"its inputs or settings"}
        before = entry.get("sources", {})
        return {name for name, now in self.sources(stage).items() if before.get(name, now) != now}

    def fingerprint(self, stage: Stage) -> str:
        """A digest of a stage's settings, and of the content of the files that they name."""
        return _hash([stage.kind, self._facts("", stage.settings)])

    def sources(self, stage: Stage) -> dict[str, object]:
        """What else a stage depends on, as far as that can be found out now.

        Nothing shows whether the weights behind an endpoint have changed. So their result serves
        until the pipeline has come to its end, and no longer.
        """
        files = sorted(map(self._digest, code_and_data(stage)))
        sources: dict[str, object] = {"your code": _hash(files), **hub_revisions(stage)}
        sources["the shared settings"] = _hash(_override_flags(stage))
        if stage.kind in ("rollout", "eval") and has_unknown_weights(stage.episode_settings()):
            sources[ENDPOINT_RUN] = self.runs
        return sources

    def _facts(self, key: str, value: Any) -> Any:
        if isinstance(value, dict):
            ignored = () if key in _ENV_KEYS else (*_OUTPUT_KEYS, *_HARMLESS_KEYS)
            kept = (name for name in value if name not in ignored)
            return {str(name): self._facts(str(name), value[name]) for name in kept}
        if isinstance(value, list):
            return [self._facts(key, item) for item in value]
        if not isinstance(value, str):
            return value
        digests = [self._digest(path) for path in self._files_named(key, value)]
        return [value.replace(f"{self._root}{os.sep}", ""), digests]  # so that the folder can move

    def _files_named(self, key: str, text: str) -> Iterator[Path]:
        """The file or folder that a text names, a dataset's validation file, or a user's module."""
        names = [text] if key in _PATH_KEYS or re.search(r"\w[./]|[./]\w", text) else []
        if key == "checkpoints":
            names.append(text.partition("=")[2])
        if key == "path":
            names.append(re.sub(r"(\.\w+)?$", r".val\1", text, count=1))
        yield from _modules_in(text)
        for name in map(os.path.expanduser, filter(None, names)):
            if os.path.exists(name):  # noqa: PTH110 (unlike Path's, it never raises)
                yield Path(name)

    def _digest(self, path: Path) -> str:
        """A digest of a file or folder. It is read again only if a size or a time has changed."""
        with reading():
            files = list(self._walk(path))
            stamp = stamp_of(files)
            digest = hashlib.sha256()
            if self._digests.get(str(path), [""])[0] != stamp:
                for file in files:
                    digest.update(os.fsencode(file.relative_to(path)) + file_digest(file))
                self._digests[str(path)] = [stamp, digest.hexdigest()]
        return self._digests[str(path)][1]

    def _walk(self, path: Path) -> Iterator[Path]:
        if path.is_file():
            yield path
        seen = {self._root.resolve()} - {path.resolve()}
        for folder, folders, names in os.walk(path, followlinks=True):
            real = Path(folder).resolve()
            if real in seen:
                folders.clear()
                continue
            seen.add(real)
            folders.sort()
            paths = (Path(folder, name) for name in sorted(names) if not _is_temporary(name))
            yield from filter(Path.is_file, paths)


def _override_flags(stage: Stage) -> list[str]:
    """A stage's overrides, written as flags. Stored digests depend on this spelling."""
    flags = []
    for key, value in stage.overrides.items():
        name = key if stage.trains else key.replace("_", "-")
        flags.append(f"--{name}={value if key == 'saved_settings' else json.dumps(value)}")
    return flags


def _hash(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def _is_temporary(name: str) -> bool:
    """Whether a file is hidden, or is the index of a store that somebody has open."""
    return name.startswith(".") or name.endswith("-shm")


def _modules_in(text: str) -> list[Path]:
    """The file in the current folder that `module:name` or `module.name` comes from."""
    module = re.match(r"(?!envhub\.)(\w[\w.]*)[:.][\w/-]+$", text)
    if not module:
        return []
    stem = module[1].replace(".", os.sep)
    names = (f"{stem}.py", f"{stem}/__init__.py")
    return [Path(name) for name in names if os.path.isfile(name)]  # noqa: PTH113

"""Digests of settings together with the content of the files that they name."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from envhub.io.files import file_digest, reading, stamp_of
from envhub.pipeline.sources import code_and_data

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


class Fingerprints:
    """Tells whether settings, or the files behind them, have changed.

    Args:
        root: The folder of the results, which may move.
        digests: An earlier object's `digests`, so that unchanged files are not read again.
    """

    def __init__(self, root: Path, digests: dict[str, list[str]]) -> None:
        self._root = root
        self.digests = digests  # by path: its stamp, and its content's digest

    def of_settings(self, kind: str, settings: dict[str, Any]) -> str:
        """A digest of the settings, and of the content of the files that they name."""
        return short_hash([kind, self._facts("", settings)])

    def of_code(self, settings: dict[str, Any]) -> str:
        """A digest of the user's modules that the settings name, and of all that those read."""
        return short_hash(sorted(map(self._digest, code_and_data(settings))))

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
            if self.digests.get(str(path), [""])[0] != stamp:
                for file in files:
                    digest.update(os.fsencode(file.relative_to(path)) + file_digest(file))
                self.digests[str(path)] = [stamp, digest.hexdigest()]
        return self.digests[str(path)][1]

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


def short_hash(facts: object) -> str:
    """A digest of plain data, whatever the order of its keys."""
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

"""Digests of all that a held-out score depends on, apart from the weights.

Two scores of a run are compared only if both digests agree.
"""

import hashlib
import itertools
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import yaml

from envhub.agents.runtime.task_digests import digest_tasks
from envhub.agents.sampling.event_loops import run_to_end
from envhub.agents.sampling.sampler import MAX_TOKENS, TEMPERATURE
from envhub.io.files import file_digest
from envhub.lightning_modules.data.samples import HeldOut
from envhub.lightning_modules.data.tasks import TaskBatch
from envhub.provenance import texts_in, user_files

_DATA_KEYS = ("env", "env_kwargs", "envs", "tasks", "reward", "val_tasks")
_MODEL_KEYS = ("agent", "val_temperature", "workflow", "val_workflow")
_NEWER = {  # the keys that runs of format 1 lack, with their defaults
    **dict.fromkeys(("unchanged_text", "train_split", "val_split", "api_key_env", "temperature")),
    **dict.fromkeys(("chat_template_kwargs", "history_prompt")),
    "trim_history": True,
    "allow_chinese": True,
    "lowercase": False,
    "allow_trailing_text": False,
}
_MAX_FILES = 50_000
_MAX_BYTES_READ = 1 << 28


def settings_digest(config: dict[str, Any]) -> str:
    """A digest of the settings that a held-out score depends on."""
    data, model = _sections(config)
    if agent := model.get("agent"):  # a local model's defaults, which stored runs spell out
        defaults = {"temperature": TEMPERATURE, "max_tokens": MAX_TOKENS}
        unset = {key: value for key, value in defaults.items() if agent.get(key) is None}
        model = model | {"agent": agent | unset}
    relevant = [  # stored digests depend on this order
        config["seed_everything"],
        *map(data.get, _DATA_KEYS),
        *map(model.get, _MODEL_KEYS),
        *map(data.get, ("path", "val_path", "val_size", "min_score", "min_gap", "pairs_per_task")),
        *map(model.get, ("beta", "sft_weight", "max_tokens")),
    ]
    if data.get("val_split", "val") != "val":
        relevant.append(data["val_split"])
    if data.get("protocols"):
        relevant.append(data["protocols"])
    return hashlib.sha256(yaml.safe_dump(_without_unset(relevant)).encode()).hexdigest()[:12]


def files_digest(config: dict[str, Any], tasks: TaskBatch | None, samples: HeldOut | None) -> str:
    """A digest of the held-out rows and samples, and of the user's code and data.

    It is empty if there are none. In a task file only held-out rows count, so others may change.
    """
    data, model = _sections(config)
    for_tasks = list(texts_in([data.get(key) for key in _DATA_KEYS]))
    code = user_files([*for_tasks, *texts_in([model.get(key) for key in _MODEL_KEYS])])
    named = [Path(text).expanduser() for text in for_tasks if _is_a_path(text)]
    facts = list[object]()
    covered = set[Path]()
    if tasks and (code or named):
        for name, pool in tasks.envs.items():
            held_out = [task for task in tasks.tasks if task.env == name]
            rows = run_to_end(digest_tasks(pool, held_out))
            facts += [sorted(task.id for task in held_out), rows.digest]
            covered |= {file.resolve() for file in rows.files}
    facts += sorted(fact for path in {*code, *named} for fact in _file_facts(path, covered))
    if samples:
        facts += _sample_facts(samples)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:12] if facts else ""


def _sections(config: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    data = config["data"].get("init_args", {})
    model = config["model"].get("init_args", {})
    if "path" in data and not data.get("env"):  # it plays no tasks
        return data | {"val_tasks": None}, model | {"agent": None}
    return data, model


def _without_unset(value: Any) -> Any:
    """The settings without the unset keys that runs of format 1 lack, so their digests stay."""
    if isinstance(value, dict):
        kept = {k: v for k, v in value.items() if k not in _NEWER or v is not _NEWER[k]}
        return {key: _without_unset(item) for key, item in kept.items()}
    return [_without_unset(item) for item in value] if isinstance(value, list) else value


def _is_a_path(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111 (these never raise)


def _file_facts(path: Path, covered: Collection[Path]) -> Iterator[str]:
    """Each file's content, or its name and size where there is too much to read at each start."""
    found = itertools.islice(_files_in(path), _MAX_FILES) if path.is_dir() else [path]
    sizes = {f: f.stat().st_size for f in found if f.is_file() and f.resolve() not in covered}
    is_small = sum(sizes.values()) <= _MAX_BYTES_READ
    for file, size in sizes.items():
        can_read = is_small and os.access(file, os.R_OK)
        yield f"{file.relative_to(path)} {file_digest(file).hex() if can_read else size}"


def _files_in(folder: Path) -> Iterator[Path]:
    for top, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__")))
        yield from (Path(top, name) for name in sorted(names) if not name.startswith("."))


def _sample_facts(samples: HeldOut) -> Iterator[str]:
    episodes = (e for batch in samples.batches() for example in batch for e in example)
    for sample in itertools.chain.from_iterable(episodes):
        images = [image.digest for message in sample.prompt for image in message.images]
        messages = [(m.role, m.content) for m in (*sample.prompt, sample.reply)]
        yield hashlib.sha256(ascii([messages, sample.tools, images]).encode()).hexdigest()

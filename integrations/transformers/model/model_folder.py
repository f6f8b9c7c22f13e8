"""Keeping a user's own files when a saved model is replaced."""

import os
import re
import shutil
from pathlib import Path

_ADAPTER = r"adapter_config\.json|adapter_model\.safetensors"
_MODEL_FILES = re.compile(
    r"model(-\d+-of-\d+)?\.safetensors|model\.safetensors\.index\.json"
    r"|(generation_|tokenizer_|(video_)?preprocessor_|processor_)?config\.json"
    r"|(tokenizer|special_tokens_map|added_tokens|vocab|chat_template|envhub)\.json"
    r"|(vocab|merges)\.txt|tokenizer\.model|chat_template\.jinja"
    r"|additional_chat_templates(/[^/]+\.jinja)?"
    rf"|adapter(/({_ADAPTER}|README\.md))?|roles(/order\.json|/[^/]+/({_ADAPTER}))?"
)


def keep_other_files(folder: Path, draft: Path) -> None:
    """Add to `draft`, which will replace `folder`, each file there that is not the model's."""
    for top, folders, files in os.walk(folder, onerror=_raise):
        for name in (*folders, *files):
            source = Path(top, name)
            relative = source.relative_to(folder)
            target = draft / relative
            is_folder = source.is_dir() and not source.is_symlink()
            if _MODEL_FILES.fullmatch(relative.as_posix()) or os.path.lexists(target):
                continue
            if is_folder and any(source.iterdir()):  # it is made once a file in it is kept
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            if is_folder:
                target.mkdir()
            else:
                _link(source, target)


def _link(source: Path, target: Path) -> None:
    """Hard-link a file, so that a program that has it open can keep writing, or else copy it."""
    try:
        os.link(source, target, follow_symlinks=False)
    except (OSError, NotImplementedError):
        shutil.copy2(source, target, follow_symlinks=False)


def _raise(error: OSError) -> None:
    raise error

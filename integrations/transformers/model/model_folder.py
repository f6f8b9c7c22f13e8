"""Which files in a saved model's folder are the model's, and keeping all the others."""

import os
import re
import shutil
from pathlib import Path

_ADAPTER = r"adapter_config\.json|adapter_model\.safetensors"
_MODELS_OWN = re.compile(
    r"model(-\d+-of-\d+)?\.safetensors|model\.safetensors\.index\.json"
    r"|(generation_|tokenizer_|(video_)?preprocessor_|processor_)?config\.json"
    r"|(tokenizer|special_tokens_map|added_tokens|vocab|chat_template|envhub)\.json"
    r"|(vocab|merges)\.txt|tokenizer\.model|chat_template\.jinja"
    r"|additional_chat_templates(/[^/]+\.jinja)?"
    rf"|adapter(/({_ADAPTER}|README\.md))?|roles(/order\.json|/[^/]+/({_ADAPTER}))?"
)


def keep_other_files(folder: Path, draft: Path) -> None:
    """Give `draft`, which is to replace `folder`, all in it that is not of the earlier model."""
    for top, folders, files in os.walk(folder, onerror=_fail):
        for name in (*folders, *files):
            source = Path(top, name)
            place = source.relative_to(folder)
            target = draft / place
            is_folder = source.is_dir() and not source.is_symlink()
            if _MODELS_OWN.fullmatch(place.as_posix()) or os.path.lexists(target):
                continue
            if is_folder and any(source.iterdir()):  # it is made once a file in it is kept
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            if is_folder:
                target.mkdir()
            else:
                _link(source, target)


def _link(source: Path, target: Path) -> None:
    """A hard link takes no room, and a program that has the file open goes on writing to it."""
    try:
        os.link(source, target, follow_symlinks=False)
    except (OSError, NotImplementedError):
        shutil.copy2(source, target, follow_symlinks=False)


def _fail(error: OSError) -> None:
    raise error

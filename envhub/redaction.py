"""Keeping keys, and values that came from the environment, out of what is stored."""

import os
import re
from collections.abc import Callable, Iterable
from typing import Any

from envhub.errors import ConfigError

_LISTING = "ENVHUB_CONFIG_VARIABLES"  # in the environment, so that a pipeline's stages know too
_REFERENCE = re.compile(r"\$\{\s*oc\.env:\s*['\"]?(\w+)['\"]?\s*(?:,\s*([^{}]*?)\s*)?\}")
_SECRET_NAME = re.compile(r"(key|token|secret|password|authorization)$", re.IGNORECASE)
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_MIN_EMBEDDED = 8  # a shorter value may be a part of another text by chance


def note_variables(texts: Iterable[str]) -> None:
    """Remember the variables that these texts of a config name, for `unresolved`."""
    names = {name for text in texts for name in re.findall(r"oc\.env:\s*['\"]?(\w+)", text)}
    if names:
        os.environ[_LISTING] = " ".join(sorted({*names, *os.environ.get(_LISTING, "").split()}))


def unnoted_variables(text: str) -> list[str]:
    """The variables that a text refers to, and that no config of the user's has named."""
    noted = os.environ.get(_LISTING, "").split()
    return [name for name, _ in _REFERENCE.findall(text) if name not in noted]


def unresolved(settings: Any) -> Any:
    """The settings with `${oc.env:NAME}` back in place of each noted variable's value."""
    names = {os.environ.get(name, ""): name for name in os.environ.get(_LISTING, "").split()}
    patterns = [
        re.escape(value) if len(value) >= _MIN_EMBEDDED else rf"\A{re.escape(value)}\Z"
        for value in sorted(filter(None, names), key=len, reverse=True)
    ]
    if not patterns:
        return settings
    values = re.compile("|".join(patterns))
    return _map_texts(
        settings, lambda text: values.sub(lambda found: f"${{oc.env:{names[found[0]]}}}", text)
    )


def resolved(settings: Any) -> Any:
    """The settings with each `${oc.env:NAME}` replaced by the variable's value."""

    def value_of(reference: re.Match[str]) -> str:
        name, default = reference.groups()
        if (value := os.environ.get(name, default)) is None:
            raise ConfigError(f"a saved setting comes from the variable {name}, which is not set")
        note_variables([reference[0]])
        return value

    return _map_texts(settings, lambda text: _REFERENCE.sub(value_of, text))


def storable(settings: Any) -> Any:
    """`unresolved`, and without the logins in URLs or any setting that is named like a key."""

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {k: cleaned(v) for k, v in value.items() if not _is_secret(str(k), v)}
        if isinstance(value, list):
            return [*map(cleaned, value)]
        return _LOGIN.sub("", value) if isinstance(value, str) else value

    return cleaned(unresolved(settings))


def _is_secret(name: str, value: object) -> bool:
    is_text = isinstance(value, str) and not _REFERENCE.fullmatch(value)
    return is_text and bool(_SECRET_NAME.search(name))


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value

"""Keeping keys, and values that came from the environment, out of what is stored."""

import os
import re
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import quote

from envhub.errors import ConfigError

_LISTING = "ENVHUB_CONFIG_VARIABLES"  # in the environment, so that a pipeline's stages know too
_REFERENCE = re.compile(r"\$\{\s*oc\.env:\s*['\"]?(\w+)['\"]?\s*(?:,\s*([^{}]*?)\s*)?\}")
_SECRET_NAME = re.compile(r"(key|token|secret|password|authorization)$", re.IGNORECASE)
_SURELY_SECRET_NAME = re.compile(
    r"(passw(or)?d|passphrase|credential|(api|access|auth)[_-]?(key|token))s?$", re.IGNORECASE
)
_SECRET_MAPPING_NAME = re.compile(r"(headers|auth)$", re.IGNORECASE)
_ADDRESS_NAMES = ("url", "base_url", "endpoint")  # saved settings never supply these
_LOGIN = re.compile(r"(?<=://)(?:[^/\s]*|(?:[^/\s:\[]+:(?!\d+[/?#])|:)[^\s@]*)@")
_UNCLEAR_LOGIN = re.compile(r"(?<=://)[^\s/?#]*[/?#][^\s@]*@\S*")  # in a path, or in a password?
_CREDENTIAL_WORDS = "key|token(?!iz)|secret|passw|passphrase|pwd|auth|credential|cookie"
_CREDENTIAL = re.compile(_CREDENTIAL_WORDS, re.IGNORECASE)
_VALUE = r"""(?:'(?:\\.|[^'\\])*'|"[^"]*"|\{[^}]*\}|\S+)"""
_ASSIGNED = re.compile(rf"((?:{_CREDENTIAL_WORDS})\w{{0,40}} *= *){_VALUE}", re.IGNORECASE)
_CONNECTION = re.compile(r"\w+(=|://)[^\n]*")  # a whole setting, and not a prompt that quotes one
_CONNECTION_SECRET = re.compile(
    r"(?<![^ ;?&])(?:passw(?:or)?d|pwd|(?:api|access|auth|client)?[_-]?(?:key|token|secret))="
    r"""(?!\$\{)(?:'(?:\\.|[^'\\])*'|"[^"]*"|\{[^}]*\}|[^\s;&]*)[ ;&]?""",
    re.IGNORECASE,
)
_OPAQUE = re.compile(r"(headers|^env|^environment|^variables|^args|^command)$", re.IGNORECASE)
_URL_QUERY = re.compile(r"(://[^\s?#]*)[?#]\S*")
_DEFAULT = re.compile(r"(\$\{\s*oc\.env:\s*['\"]?\w+['\"]?)\s*,[^{}]*\}")
_HIDDEN = "<hidden>"
_SHORTEST = 4  # hiding each `1` in a message would garble it
_SHORTEST_WITHIN_A_WORD = 8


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
    """Text, or plain data, with `${oc.env:NAME}` in place of each noted variable's value."""
    names = {
        form: name
        for name in os.environ.get(_LISTING, "").split()
        for form in _forms_of(os.environ.get(name, "").strip())
    }
    if not names:
        return settings
    values = re.compile("|".join(map(_pattern_of, sorted(names, key=len, reverse=True))))
    return _map_texts(
        settings, lambda text: values.sub(lambda found: f"${{oc.env:{names[found[0]]}}}", text)
    )


def resolved(settings: Any) -> Any:
    """The settings with each `${oc.env:NAME}` replaced by the variable's value."""

    def value_of(reference: re.Match[str]) -> str:
        name, default = reference.groups()
        value = os.environ.get(name, default)
        if value is None:
            raise ConfigError(f"a saved setting comes from the variable {name}, which is not set")
        note_variables([reference[0]])
        return value

    return _map_texts(settings, lambda text: _REFERENCE.sub(value_of, text))


def storable(settings: Any) -> Any:
    """Settings fit to store: `unresolved`, and without what is plainly a credential.

    A model is played from them, so a value that only may be a secret stays.
    """

    def cleaned(value: Any, name: object = None) -> Any:
        if isinstance(value, dict):
            return {k: cleaned(v, k) for k, v in value.items() if not _is_secret(str(k), v)}
        if isinstance(value, list):
            return [cleaned(item, name) for item in value]
        if not isinstance(value, str):
            return value
        text = _LOGIN.sub("", value)
        if name in _ADDRESS_NAMES:
            text = _URL_QUERY.sub(r"\1", text)
        return _CONNECTION_SECRET.sub("", text) if _CONNECTION.fullmatch(text) else text

    return cleaned(unresolved(settings))


def shareable(settings: Any, is_secret: bool = False) -> Any:
    """Settings fit to send to a service. It hides more than `storable`, as nothing runs from them.

    Hidden are values under a name that suggests a credential, what a program or a server is handed,
    a URL's login and query, a text's `password=...`, and a variable's value and default.
    """
    if isinstance(settings, dict):
        return {k: shareable(v, is_secret or _may_be_secret(k, v)) for k, v in settings.items()}
    if isinstance(settings, list):
        return [shareable(item, is_secret) for item in settings]
    if isinstance(settings, str):
        settings = _DEFAULT.sub(r"\1}", unresolved(settings))
        if _REFERENCE.fullmatch(settings):
            return settings
        settings = _LOGIN.sub("", _UNCLEAR_LOGIN.sub(_HIDDEN, settings))
        settings = _ASSIGNED.sub(rf"\1{_HIDDEN}", _URL_QUERY.sub(r"\1", settings))
    return _HIDDEN if is_secret and not isinstance(settings, bool | None) else settings


def _may_be_secret(name: object, value: object) -> bool:
    if isinstance(value, int | float):  # a count, such as max_tokens
        name = str(name).lower().replace("tokens", "")
    is_handed_over = isinstance(value, dict | list) and _OPAQUE.search(str(name))
    return bool(is_handed_over or _CREDENTIAL.search(str(name)))


def _forms_of(value: str) -> set[str]:
    """The ways in which a message may quote a value."""
    forms = (repr(value)[1:-1], quote(value, safe=""), *map(str.strip, value.splitlines()))
    return {value, *(form for form in forms if len(form) >= _SHORTEST)} - {""}


def _pattern_of(value: str) -> str:
    if len(value) >= _SHORTEST_WITHIN_A_WORD:
        return re.escape(value)
    if len(value) >= _SHORTEST:
        return rf"(?<!\w){re.escape(value)}(?!\w)"
    return rf"\A{re.escape(value)}\Z"


def _is_secret(name: str, value: object) -> bool:
    is_named_so = (
        _SURELY_SECRET_NAME.search(name)
        or (isinstance(value, str) and _SECRET_NAME.search(name))
        or (isinstance(value, dict) and _SECRET_MAPPING_NAME.search(name))
    )
    return bool(is_named_so) and _spells_out(value)


def _spells_out(value: object) -> bool:
    """Whether a value holds more than flags and the names of variables."""
    if isinstance(value, dict | list):
        return any(map(_spells_out, value.values() if isinstance(value, dict) else value))
    if isinstance(value, str):
        return not _REFERENCE.fullmatch(value) or bool(_DEFAULT.match(value))
    return not isinstance(value, bool | None)


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_texts(item, change) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map_texts(item, change) for item in value)
    return change(value) if isinstance(value, str) else value

"""The token that a server asks for, and where both the server and the trainer find it.

It is no argument or flag, so it can't get into a config, a checkpoint or a list of processes.
"""

import os
import secrets
import stat
import tempfile
from pathlib import Path
from typing import NamedTuple

import platformdirs

from envhub.errors import ConfigError, describe

VARIABLE = "ENVHUB_VLLM_TOKEN"
_MIN_CHARS = 16


class Token(NamedTuple):
    """A `secret`, and the variable or file that it came from. Only the `source` may be shown."""

    secret: str
    source: str

    def __repr__(self) -> str:
        return f"Token(source={self.source!r})"


def token_file() -> Path:
    """The file of this user's token. It is not in the cache, which people share and copy."""
    return platformdirs.user_config_path("envhub") / "vllm-token"


def find_token() -> Token | None:
    """The token in the variable, or else the one in this user's file, if there is either."""
    if secret := os.environ.get(VARIABLE, "").strip():
        return _checked(Token(secret, f"${VARIABLE}"))
    path = token_file()
    try:
        mode = path.stat().st_mode
        secret = path.read_text("utf-8-sig", errors="replace").strip()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise ConfigError(f"can't read the vLLM token: {describe(error)}") from error
    if os.name == "posix" and mode & (stat.S_IRWXG | stat.S_IRWXO):
        raise ConfigError(f"other users have access to the vLLM token: run `chmod 600 {path}`")
    return _checked(Token(secret, str(path)))


def find_or_create_token() -> Token:
    """The token that a server requires. If there is none yet, this user's file gets a new one."""
    if token := find_token():
        return token
    path = token_file()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:  # only its owner reads it
            print(secrets.token_urlsafe(32), file=draft, flush=True)
            os.link(draft.name, path)  # unlike a rename, it never replaces another server's token
    except OSError as error:
        if not os.path.isfile(path):  # noqa: PTH113 (unlike Path's, it never raises)
            raise ConfigError(
                f"can't write a token to {path} ({error.strerror}): set {VARIABLE} to a secret"
            ) from error
    return find_or_create_token()


def _checked(token: Token) -> Token:
    secret = token.secret
    if len(secret) < _MIN_CHARS or not (secret.isascii() and secret.isprintable()):
        raise ConfigError(
            f"the token in {token.source} must be one line of ASCII characters, "
            f"at least {_MIN_CHARS} of them"
        )
    return token

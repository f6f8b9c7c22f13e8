"""The addresses of servers, and what every request to one needs."""

import os
import re
from functools import cache

import httpx

from envhub.errors import ConfigError

tls = cache(httpx.create_ssl_context)
"""The process's one TLS context. Making one takes longer than a request on loopback."""

NO_TOKEN_SENT = " (no token was sent: name its variable, as in token_env=ENVHUB_TOKEN)"

_VARIABLE = re.compile(r"[A-Z][A-Z0-9]{0,15}(_[A-Z0-9]{1,15})*")
_MIN_SECRET_CHARS = 6  # anything shorter is a placeholder, and may occur in any word


def parse_url(text: str, usual: str) -> httpx.URL:
    """An HTTP address. The error for any other text starts with `usual`, an example of one."""
    try:
        url = httpx.URL(text)
    except (httpx.InvalidURL, UnicodeError):
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        shown = re.sub(r"[^/]*@|\?.*", "", text)  # without any password or query
        raise ConfigError(f"{usual}, not {shown!r}")
    return url


def without_secrets(url: httpx.URL) -> str:
    """The address without its login and query, to show or store."""
    return str(url.copy_with(userinfo=b"", query=None))


def needs_no_proxy(url: httpx.URL) -> bool:
    """Whether the address is on this machine."""
    return url.host in ("localhost", "127.0.0.1", "::1")


def read_secret(argument: str, value: str | None, variable: str | None) -> str:
    """A key or token: `value` itself, or that of the environment variable, or else empty.

    Errors call the two settings `argument` and `argument`_env.
    """
    if variable is not None:
        if value:
            raise ConfigError(f"give {argument} or {argument}_env, not both")
        value = os.environ.get(str(variable), "")
        if not value.strip():
            # A secret that was put in the place of its variable's name must not be printed.
            name = f"${variable}" if _VARIABLE.fullmatch(str(variable)) else "a variable"
            raise ConfigError(f"{argument}_env names {name}, which is not set")
    secret = str(value or "").strip()
    if not (secret.isascii() and secret.isprintable()):
        raise ConfigError(
            f"the {argument} has characters that are not printable ASCII: copy it again"
        )
    return secret


def authorization(token: str | None, token_env: str | None = None) -> dict[str, str]:
    """The header for `token`, or for the variable `token_env`. With neither, there is none."""
    token = read_secret("token", token, token_env)
    return {"Authorization": f"Bearer {token}"} if token else {}


def redacted(text: str, url: httpx.URL, secret: str) -> str:
    """A server's text without the secret that it was sent, or any that its address holds."""
    for hidden in (secret, url.password, *url.params.values()):
        if len(hidden) >= _MIN_SECRET_CHARS:
            text = text.replace(hidden, "***")
    return text

"""The addresses of servers, and what every request to one needs."""

import os
from functools import cache

import httpx

from envhub.errors import ConfigError

tls = cache(httpx.create_ssl_context)
"""Making a context takes longer than a request on loopback."""


def parse_url(text: str, usual: str) -> httpx.URL:
    """An HTTP address. `usual` says what one looks like, for the error."""
    try:
        url = httpx.URL(text)
    except (httpx.InvalidURL, UnicodeError):
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError(f"{usual}, not {text!r}")
    return url


def without_secrets(url: httpx.URL) -> str:
    return str(url.copy_with(userinfo=b"", query=None))


def needs_no_proxy(url: httpx.URL) -> bool:
    return url.host in ("localhost", "127.0.0.1", "::1")


def authorization(token: str | None) -> dict[str, str]:
    """The header for `token`, or else for `$ENVHUB_TOKEN`. With neither, there is none."""
    token = (token or os.environ.get("ENVHUB_TOKEN", "")).strip()
    if not (token.isascii() and token.isprintable()):
        raise ConfigError("the token holds characters that no token has: copy it again")
    return {"Authorization": f"Bearer {token}"} if token else {}

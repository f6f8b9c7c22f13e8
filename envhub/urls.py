"""The addresses of servers."""

import httpx

from envhub.errors import ConfigError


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

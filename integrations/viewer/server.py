"""The viewer's HTTP server: on loopback, for reading only, and for whoever has its token."""

import re
import secrets
import sys
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl

from envhub.errors import ConfigError, EnvHubError, describe
from envhub.integrations.viewer.curves.overlay import Overlay
from envhub.integrations.viewer.routes import Answer, NotFound, answer, as_json, is_public
from envhub.integrations.viewer.viewed_runs import ViewedRuns

# Any port, since a tunnel may change it. A site that points its own name here is kept out.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_FORBIDDEN = "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
_NO_TOKEN = "The token is missing or old. Open the whole address that `envhub view` printed."
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Viewer(ThreadingTCPServer):
    """The viewer's server. It listens at once, and answers during `serve_forever`.

    Each request for the run must have `token` in its query. A cookie would not do, since browsers
    send it to every other port of the machine too. Port 0 stands for any free port.
    """

    daemon_threads = True
    request_queue_size = 64
    allow_reuse_address = sys.platform != "win32"  # there it would let two servers share a port

    def __init__(self, viewed: ViewedRuns, port: int = 0) -> None:
        self.viewed = viewed
        self.overlay = Overlay()
        self.token = secrets.token_hex(24)
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            problem = f"can't listen on port {port} ({error.strerror})"
            raise ConfigError(f"{problem}: choose another --port, or 0 for any") from error

    @property
    def url(self) -> str:
        """The page's address, with the token."""
        return f"http://127.0.0.1:{self.server_address[1]}/?token={self.token}"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # as when a tab is closed
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Viewer
    timeout = 60

    def do_GET(self) -> None:
        status, (body, media_type, sources) = self._answer()
        self.send_response(status)
        if media_type.startswith("text/"):
            media_type += "; charset=utf-8"
        headers = _HEADERS | {
            "Content-Type": media_type,
            "Content-Length": str(len(body)),
            "Content-Security-Policy": f"{_FORBIDDEN}; {sources}",
        }
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since the page polls and would fill the terminal."""

    def _answer(self) -> tuple[int, Answer]:
        if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
            return 403, as_json({"error": "the viewer answers only as 127.0.0.1 or localhost"})
        path, _, query_text = self.path.partition("?")
        query = dict(parse_qsl(query_text))
        token = query.get("token", "").encode()
        if not (secrets.compare_digest(token, self.server.token.encode()) or is_public(path)):
            return 403, as_json({"error": _NO_TOKEN})
        try:
            return 200, answer(self.server.viewed, self.server.overlay, path, query)
        except (EnvHubError, OSError) as error:
            status = {NotFound: 404, ConfigError: 400}.get(type(error), 500)  # type: ignore[arg-type]
            return status, as_json({"error": describe(error)})

"""The viewer's HTTP server: on loopback, for reading only, and for no other site."""

import re
import sys
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl

from envhub.errors import ConfigError, EnvHubError, describe
from envhub.integrations.viewer.routes import Answer, NotFound, answer, as_json
from envhub.integrations.viewer.subject import Subject

# Any port, since a tunnel may change it. A site that points its own name here is kept out.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_FORBIDDEN = "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Viewer(ThreadingTCPServer):
    """It listens once it is made, and answers during `serve_forever`. Port 0 is any free one."""

    daemon_threads, request_queue_size = True, 64
    allow_reuse_address = sys.platform != "win32"  # there it would let two servers share a port

    def __init__(self, subject: Subject, port: int = 0) -> None:
        self.subject = subject
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            advice = "choose another --port, or 0 for any"
            raise ConfigError(
                f"can't listen on port {port} ({error.strerror}): {advice}"
            ) from error

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # as when a tab is closed
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Viewer
    timeout = 60

    def do_GET(self) -> None:
        status, (body, media_type, allowed) = self._answer()
        self.send_response(status)
        is_text = media_type.startswith("text/")
        headers = _HEADERS | {
            "Content-Type": media_type + "; charset=utf-8" * is_text,
            "Content-Length": str(len(body)),
            "Content-Security-Policy": f"{_FORBIDDEN}; {allowed}",
        }
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The page polls, and would fill the terminal."""

    def _answer(self) -> tuple[int, Answer]:
        if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
            return 403, as_json({"error": "the viewer answers only as 127.0.0.1 or localhost"})
        path, _, query = self.path.partition("?")
        try:
            return 200, answer(self.server.subject, path, dict(parse_qsl(query)))
        except (EnvHubError, OSError) as error:
            status = {NotFound: 404, ConfigError: 400}.get(type(error), 500)  # type: ignore[arg-type]
            return status, as_json({"error": describe(error)})

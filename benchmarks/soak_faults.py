"""What goes wrong in the soak: environments that raise, hang and die, and a failing endpoint."""

import json
import os
import random
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import gymnasium as gym

import envhub  # noqa: F401 (it registers the hub's ids in a worker too)

FLAKY = "Flaky-v0"
_chance = random.SystemRandom()  # so that a retry may fare better, as after a real fault


class Flaky(gym.Wrapper[Any, Any, Any, Any]):
    """Wraps an environment. `raises`, `hangs` and `dies` are the chances of each in a step."""

    metadata: dict[str, Any] = {"render_modes": []}  # noqa: RUF012

    def __init__(
        self, inner: str, kwargs: dict[str, Any], raises: float, hangs: float = 0, dies: float = 0
    ) -> None:
        super().__init__(gym.make(inner, **kwargs))
        self._raises = raises
        self._hangs = hangs
        self._dies = dies

    def step(self, action: Any) -> Any:
        if _chance.random() < self._raises:
            raise RuntimeError("an injected error")
        if _chance.random() < self._hangs:
            time.sleep(3600)
        if _chance.random() < self._dies:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)


gym.register(FLAKY, Flaky, disable_env_checker=True)


class _Endpoint(BaseHTTPRequestHandler):
    server: "_Server"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        reply = json.dumps({"choices": [{"message": {"content": _chance.choice(("left", "up"))}}]})
        answers = [(200, reply), (500, "down"), (429, "busy"), (200, "<html>"), None]
        is_first = self.server.is_first
        self.server.is_first = False
        answer = answers[0] if is_first else _chance.choices(answers, [96, 1, 1, 1, 1])[0]
        if answer:
            self.send_response(answer[0])
            self.send_header("Content-Length", str(len(answer[1])))
            self.end_headers()
            self.wfile.write(answer[1].encode())

    def log_message(self, *args: Any) -> None:
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    is_first = True


@contextmanager
def failing_endpoint() -> Iterator[str]:
    """A chat endpoint on loopback that sometimes errs, sends nonsense or drops the connection."""
    with _Server(("127.0.0.1", 0), _Endpoint) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()

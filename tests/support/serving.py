"""Our server on loopback: in a thread, or as the command."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

from envhub.integrations.server.app import listen, server_of, url_of
from envhub.integrations.server.limits import Limits
from tests.support.runs import ROOT


@contextmanager
def in_thread(app):
    server, listening = server_of(app, Limits()), listen("127.0.0.1", 0)
    thread = threading.Thread(target=server.run, args=[[listening]])
    thread.start()
    try:
        yield url_of(listening)
    finally:
        server.should_exit = True
        thread.join()


@contextmanager
def as_command(*flags, stop=signal.SIGTERM, **variables):
    command = [sys.executable, "-m", "envhub", "serve", *map(str, flags), "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | variables, **pipes) as process:
        try:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            yield line.split()[2].rstrip(".")
        finally:
            process.send_signal(stop)
        assert "Traceback" not in process.stderr.read()

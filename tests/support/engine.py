"""A stand-in for Docker or Podman: the part of the Engine API that workspaces use.

It refuses every field and parameter that it does not implement. Set `ENVHUB_TEST_DOCKER_HOST` to
run the tests that every backend shares on a real engine instead.
"""

import io
import json
import os
import re
import secrets
import shutil
import socket
import socketserver
import struct
import tarfile
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from tests.support.containers import Container, Image, Refusal

IMAGE = "debian:stable-slim"
REAL_ENGINE = os.environ.get("ENVHUB_TEST_DOCKER_HOST")

_CONFIG = """Hostname User Tty OpenStdin StdinOnce AttachStdin AttachStdout AttachStderr Env Cmd
    Image Volumes NetworkDisabled Entrypoint WorkingDir HostConfig Labels Healthcheck"""
_HOST_CONFIG = """NetworkMode Memory MemorySwap PidsLimit CapAdd CapDrop SecurityOpt ReadonlyRootfs
    Tmpfs Mounts VolumesFrom StorageOpt AutoRemove Init LogConfig"""
_EXEC = "Container User Privileged Tty AttachStdin AttachStdout AttachStderr Cmd Env"
_ROUTES = {  # each with the parameters of its query
    "GET /version": ("version", ""),
    "GET /_ping": ("ping", ""),
    "GET /info": ("info", ""),
    "GET /images/(.+)/json": ("inspect_image", ""),
    "POST /images/create": ("pull", "fromImage tag"),
    "POST /(images|containers)/prune": ("prune", "filters"),
    "DELETE /images/(.+)": ("remove_image", "force noprune"),
    "POST /build": ("build", "t q nocache rm forcerm pull dockerfile labels"),
    "POST /commit": ("commit", "container pause changes"),
    "POST /containers/create": ("create", ""),
    r"POST /containers/(\w+)/attach": ("attach", "stdin stdout stderr stream"),
    r"POST /containers/(\w+)/start": ("start", ""),
    r"POST /containers/(\w+)/exec": ("create_exec", ""),
    r"GET /containers/(\w+)/archive": ("archive", "path"),
    r"DELETE /containers/(\w+)": ("remove", "v link force"),
    r"POST /exec/(\w+)/start": ("start_exec", ""),
}
_OUTPUT_GRACE = 0.1  # Docker closes a command's pipes 2 s after it has ended


class StandInEngine(socketserver.ThreadingUnixStreamServer):
    """Its registry holds only `IMAGE`. `calls` has the name of each request that it has served."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, folder, podman=False, quotas=False):
        super().__init__(str(folder / "socket"), _Handler)
        self.host = f"unix://{folder}/socket"
        self.folder = folder
        self.podman = podman
        self.quotas = quotas
        self.calls = []
        self.images = {}
        self.containers = {}
        self.attached = {}
        self.execs = {}
        self.connections = []
        self.lock = threading.RLock()

    def new_folder(self):
        return self.folder / secrets.token_hex(4)

    def image(self, name):
        for image in [*self.images.values()]:
            if name == image.id or name in image.tags:
                return image
        raise Refusal(404, f"No such image: {name}")

    def container(self, name):
        if name not in self.containers:
            raise Refusal(404, f"No such container: {name}")
        return self.containers[name]

    def discard(self, container):
        with self.lock:
            container.kill()
            shutil.rmtree(container.folder, ignore_errors=True)
            self.containers.pop(container.id, None)

    def close(self):
        self.shutdown()
        self.server_close()
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        for container in [*self.containers.values()]:
            self.discard(container)


@contextmanager
def stand_in_engine(**options):
    """A running stand-in, at which `DOCKER_HOST` points."""
    pytest.importorskip("docker")
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,  # a short path
        pytest.MonkeyPatch.context() as patch,
    ):
        engine = StandInEngine(Path(folder), **options)
        threading.Thread(target=engine.serve_forever, args=[0.01], daemon=True).start()
        patch.setenv("DOCKER_HOST", engine.host)
        patch.setenv("DOCKER_CONFIG", folder)
        patch.setenv("DOCKER_TLS_VERIFY", "")
        patch.setenv("DOCKER_CERT_PATH", "")
        (engine.folder / "config.json").write_text('{"auths": {}}')  # instead of the user's logins
        try:
            yield engine
        finally:
            engine.close()


@contextmanager
def any_engine():
    """The real engine that the developer has named, or else a stand-in."""
    if REAL_ENGINE:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("DOCKER_HOST", REAL_ENGINE)
            yield
    else:
        with stand_in_engine():
            yield


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def handle(self):
        self.server.connections.append(self.connection)
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        url = urlsplit(self.path)
        request = f"{self.command} {unquote(url.path).removeprefix('/v1.44')}"
        self.query = dict(parse_qsl(url.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            for pattern, (name, parameters) in _ROUTES.items():
                if found := re.fullmatch(pattern, request):
                    self.server.calls.append(name)
                    _only(parameters, self.query)
                    return getattr(self, name)(*found.groups())
            raise Refusal(404, "page not found")
        except Refusal as refusal:
            return self._reply({"message": str(refusal)}, refusal.status)

    do_GET = do_DELETE = do_POST

    def version(self):
        name = "Podman Engine" if self.server.podman else "Engine"
        self._reply({"ApiVersion": "1.44", "Components": [{"Name": name}]})

    def ping(self):
        self._reply("OK")

    def info(self):
        self._reply({"Driver": "overlay" if self.server.podman else "overlay2"})

    def inspect_image(self, name):
        image = self.server.image(name)
        self._reply({"Id": image.id, "RepoTags": image.tags, "Config": image.config})

    def pull(self):
        name = "{fromImage}:{tag}".format(**self.query)
        if name == IMAGE:
            self._pull()
            self._events([{"status": f"Downloaded newer image for {name}"}])
        elif self.server.podman:
            self._events([{"error": "requested access to the resource is denied"}])
        else:
            raise Refusal(404, f"pull access denied for {name}, repository does not exist")

    def build(self):
        context = self.server.new_folder()
        with tarfile.open(fileobj=io.BytesIO(self.body)) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # since 3.11.4
            archive.extractall(context)
        first, *lines = filter(None, (context / self.query["dockerfile"]).read_text().splitlines())
        assert first == f"FROM {IMAGE}"
        image = self._pull().copy(self.server.new_folder())
        events = []
        for line in lines:
            printed, status = image.apply(line, context)
            events += [{"stream": f"Step : {line}\n"}, {"stream": printed}]
            if status:
                error = f"The command '{line}' returned a non-zero code: {status}"
                return self._events([*events, {"errorDetail": {"message": error}, "error": error}])
        image.tags.append(self.query["t"])
        image.config["Labels"] |= json.loads(self.query["labels"])
        self.server.images[image.id] = image
        return self._events([*events, {"aux": {"ID": image.id}}])

    def commit(self):
        with self.server.lock:  # or a container that has ended could be removed meanwhile
            container = self.server.container(self.query["container"])
            image = container.layer.copy(self.server.new_folder())
        image.apply(self.query["changes"], None)
        self.server.images[image.id] = image
        self._reply({"Id": image.id}, 201)

    def remove_image(self, name):
        image = self.server.image(name)
        if self._is_used(image):
            raise Refusal(409, "conflict: image is being used by a container")
        del self.server.images[image.id]
        self._reply([{"Deleted": image.id}])

    def prune(self, kind):
        filters = json.loads(self.query["filters"])
        _only("label until", filters)
        key, value = filters["label"][0].split("=")
        before = time.time() - 3600 * int(filters["until"][0].removesuffix("h"))
        things = getattr(self.server, kind)
        for thing in [*things.values()]:
            is_kept = thing.tags or self._is_used(thing) if kind == "images" else thing.is_running
            if thing.config["Labels"].get(key) == value and thing.created < before and not is_kept:
                del things[thing.id]
        self._reply({"SpaceReclaimed": 0})

    def create(self):
        engine = self.server
        config = _only(_CONFIG, json.loads(self.body))
        if "StorageOpt" in _only(_HOST_CONFIG, config["HostConfig"]) and not engine.quotas:
            raise Refusal(500, "--storage-opt is supported only for overlay over xfs with 'pquota'")
        image = engine.image(config["Image"])
        others = dict(engine.containers)
        container = Container(engine.new_folder(), image, config, others, engine.podman)
        engine.containers[container.id] = container
        self._reply({"Id": container.id, "Warnings": []}, 201)

    def attach(self, name):
        container = self.server.container(name)
        started = self.server.attached[name] = threading.Event()
        self._hijack()
        if started.wait(10):
            self._relay(container.process, close_stdin=container.config["StdinOnce"])
            if container.host["AutoRemove"]:
                self.server.discard(container)

    def start(self, name):
        self.server.container(name).start()
        self.server.attached[name].set()
        self._reply(None, 204)

    def remove(self, name):
        container = self.server.container(name)
        if container.is_running and self.query["force"] != "True":
            raise Refusal(409, "cannot remove a running container")
        others = [*self.server.containers.values()]
        if self.server.podman and any(other.joined is container for other in others):
            raise Refusal(500, "has dependent containers which must be removed before it")
        self.server.discard(container)
        self._reply(None, 204)

    def archive(self, name):
        data = self.server.container(name).layer.archive(self.query["path"])
        self._head(200, {"Content-Type": "application/x-tar", "Content-Length": len(data)})
        self.wfile.write(data)

    def create_exec(self, name):
        container = self.server.container(name)
        if not container.is_running:
            raise Refusal(409, f"container {name} is not running")
        key = secrets.token_hex(32)
        self.server.execs[key] = (container, _only(_EXEC, json.loads(self.body)))
        self._reply({"Id": key}, 201)

    def start_exec(self, key):
        _only("Tty Detach", json.loads(self.body))
        container, request = self.server.execs.pop(key)
        process = container.execute(request)
        self._hijack()
        self._relay(process, close_stdin=True)

    def _pull(self):
        with self.server.lock:
            with suppress(Refusal):
                return self.server.image(IMAGE)
            image = Image.base(self.server.new_folder())
            image.tags.append(IMAGE)
            self.server.images[image.id] = image
            return image

    def _is_used(self, image):
        return any(container.image is image for container in [*self.server.containers.values()])

    def _reply(self, value, status=200):
        body = b"" if value is None else json.dumps(value).encode()
        self._head(status, {"Content-Type": "application/json", "Content-Length": len(body)})
        self.wfile.write(body)

    def _events(self, events):
        self._head(200, {"Content-Type": "application/json", "Transfer-Encoding": "chunked"})
        for chunk in [*(json.dumps(event).encode() + b"\r\n" for event in events), b""]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    def _hijack(self):
        kind = "application/vnd.docker.multiplexed-stream"
        self._head(101, {"Content-Type": kind, "Connection": "Upgrade", "Upgrade": "tcp"})
        self.close_connection = True

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _relay(self, process, close_stdin):
        """Join a process to the connection. It goes on if the client leaves, as under Docker."""
        sending = threading.Lock()

        def feed():
            with suppress(OSError, ValueError):
                while chunk := self.connection.recv(1 << 15):
                    while chunk:
                        chunk = chunk[process.stdin.write(chunk) :]
            if close_stdin:
                process.stdin.close()

        def forward(number, pipe):
            with suppress(OSError, ValueError):
                while chunk := pipe.read(1 << 15):
                    with sending, suppress(OSError):
                        self.connection.sendall(struct.pack(">BxxxI", number, len(chunk)) + chunk)

        pipes = {1: process.stdout, 2: process.stderr}
        outputs = [threading.Thread(target=forward, args=at, daemon=True) for at in pipes.items()]
        for thread in (threading.Thread(target=feed, daemon=True), *outputs):
            thread.start()
        process.wait()
        for thread, pipe in zip(outputs, pipes.values(), strict=True):
            thread.join(_OUTPUT_GRACE)
            pipe.close()
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)


def _only(known, fields):
    if unknown := fields.keys() - known.split():
        raise Refusal(400, f"the stand-in does not implement {sorted(unknown)}")
    return fields

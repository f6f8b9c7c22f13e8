"""The images and containers of the stand-in engine. Bubblewrap and nsenter really run them.

An image is a folder, over which the host's `/usr` is mounted. Limits on memory and processes are
accepted and not enforced, and a container with a network is on the host's.
"""

import io
import json
import os
import secrets
import shutil
import signal
import subprocess
import tarfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
USERS = {"root": (0, "/root"), "0:0": (0, "/root"), "user": (1000, "/home/user")}
IS_ROOT = os.geteuid() == 0
_PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
_JOIN_USERS = [] if IS_ROOT else ["--user", "--preserve-credentials"]
_TMPFS_OPTIONS = {"rw", "exec", "nosuid", "nodev", "mode", "size"}


class Refusal(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


@dataclass
class Image:
    root: Path
    config: dict = field(default_factory=lambda: {"Env": [f"PATH={PATH}"], "Labels": {}})
    tags: list = field(default_factory=list)
    id: str = field(default_factory=lambda: f"sha256:{secrets.token_hex(32)}")
    created: float = field(default_factory=time.time)

    @classmethod
    def base(cls, root):
        for folder in ("etc", "root", "tmp", "usr"):
            (root / folder).mkdir(parents=True)
        (root / "tmp").chmod(0o1777)
        for name in ("bin", "sbin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        return cls(root)

    def copy(self, root):
        shutil.copytree(self.root, root, symlinks=True, copy_function=_copy_with_owner)
        for folder, _, _ in os.walk(root):
            _copy_owner(self.root / Path(folder).relative_to(root), folder)
        return Image(root, json.loads(json.dumps(self.config)))

    def archive(self, path):
        """The file or link at `path`, as a tar archive."""
        if path.startswith("/bin/") and (self.root / "bin").is_symlink():
            path = f"/usr{path}"
        source = Path(path) if path.startswith("/usr/") else self.root / path[1:]
        if not os.path.lexists(source):
            raise Refusal(404, f"Could not find the file {path} in container")
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            archive.add(source, source.name)
        return buffer.getvalue()

    def apply(self, line, context):
        """Carry out a line of a Dockerfile, and give what it printed."""
        instruction, _, rest = line.partition(" ")
        workdir = self.config.get("WorkingDir", "/")
        match instruction:
            case "ENV":
                self.config["Env"].append(rest)
            case "LABEL":
                self.config["Labels"].update([rest.split("=")])
            case "VOLUME":
                self.config.setdefault("Volumes", {})[rest] = {}
            case "WORKDIR":
                self.config["WorkingDir"] = rest
                (self.root / rest[1:]).mkdir(parents=True, exist_ok=True)
            case "COPY":
                source, target = rest.split()
                shutil.copy(context / source, self.root / str(Path(workdir, target))[1:])
            case "RUN":
                command = [*_sandbox(self.root), "--unshare-net", "--chdir", workdir]
                done = subprocess.run([*command, "sh", "-c", rest], capture_output=True, text=True)
                return done.stdout + done.stderr, done.returncode
            case _:
                raise Refusal(400, f"dockerfile parse error: unknown instruction: {instruction}")
        return "", 0


class Container:
    def __init__(self, folder, image, config, others, is_podman):
        self.id = secrets.token_hex(32)
        self.created = time.time()
        self.folder = folder
        self.image = image
        self.config = config
        self.host = config["HostConfig"]
        self.process = None
        self.is_podman = is_podman
        self.joined = others.get(self.host["NetworkMode"].removeprefix("container:"))
        if self.joined and config.get("Hostname"):
            raise Refusal(400, "conflicting options: hostname and the network mode")
        for options in self.host.get("Tmpfs", {}).values():
            names = {option.partition("=")[0] for option in options.split(",")}
            if unknown := names - _TMPFS_OPTIONS - ({"notmpcopyup"} if is_podman else set()):
                raise Refusal(400, f"Invalid tmpfs option {unknown}")
        self.mounts = {}
        for source in self.host.get("VolumesFrom") or ():
            if source not in others:
                raise Refusal(404, f"No such container: {source}")
            self.mounts |= others[source].mounts
        for mount in self.host.get("Mounts") or ():
            if not Path(mount["Source"]).exists():
                raise Refusal(400, f"bind source path does not exist: {mount['Source']}")
            flag = "--ro-bind" if mount["ReadOnly"] else "--bind"
            self.mounts[mount["Target"]] = (flag, mount["Source"])
        self.layer = image.copy(folder / "root")
        volumes = {**image.config.get("Volumes", {}), **(config.get("Volumes") or {})}
        for target in volumes.keys() - self.mounts.keys():
            volume = folder / secrets.token_hex(4)
            (self.layer.root / target[1:]).mkdir(parents=True, exist_ok=True)
            shutil.copytree(self.layer.root / target[1:], volume)
            self.mounts[target] = ("--bind", str(volume))

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def start(self):
        command = [*_sandbox(self.layer.root), "--unshare-uts", "--hostname", "workspace"]
        if self.joined:
            if not self.joined.is_running:  # its namespace may outlive it for a moment
                raise Refusal(409, "cannot join network of a non running container")
            command[:0] = ["nsenter", "--target", str(self.joined.pid), "--net", *_JOIN_USERS]
        elif self.host["NetworkMode"] == "none":
            command.append("--unshare-net")
        for target, (flag, source) in self.mounts.items():
            command += [flag, source, target]
        for target, options in self.host.get("Tmpfs", {}).items():
            below = self.layer.root / target[1:]
            if self.is_podman and "notmpcopyup" not in options and below.is_dir():
                command += ["--bind", str(shutil.copytree(below, f"{below}-copy")), target]
            else:
                megabytes = int(options.partition("size=")[2].partition("m")[0])
                command += ["--size", str(megabytes << 20), "--tmpfs", target]
        if self.host.get("ReadonlyRootfs"):
            command += ["--remount-ro", "/"]
        ready = ["sh", "-c", 'echo && exec "$@"', "sh"]
        main = [*self.config["Entrypoint"], *self.config["Cmd"]]
        reading, writing = os.pipe()
        with os.fdopen(reading) as facts:
            self.process = subprocess.Popen(
                [*command, "--info-fd", str(writing), *ready, *main],
                pass_fds=[writing],
                env=self._variables("root", []),
                bufsize=0,
                **_PIPES,
            )
            os.close(writing)
            if not self.process.stdout.read(1):
                raise Refusal(400, f"OCI runtime create failed: {self.process.stderr.read()}")
            self.pid = json.load(facts)["child-pid"]

    def execute(self, request):
        user = request["User"]
        if user not in USERS:
            raise Refusal(400, f"unable to find user {user}: no matching entries in passwd file")
        enter = ["nsenter", *_JOIN_USERS, "--target"]
        command = [*enter, str(self.joined.pid), "--net"] if self.joined else []
        command += [*enter, str(self.pid), "--mount", "--pid", "--uts"]
        command += ["--net"] if self.host["NetworkMode"] == "none" else []
        kept = "".join(f",+{name.lower()}" for name in self.host["CapAdd"])
        command += ["--root", "--wd", "setpriv", "--no-new-privs", f"--bounding-set=-all{kept}"]
        if uid := USERS[user][0]:
            command += [f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
        variables = self._variables(user, request.get("Env") or [])
        return subprocess.Popen(
            [*command, *request["Cmd"]], env=variables, bufsize=0, start_new_session=True, **_PIPES
        )

    def kill(self):
        if self.is_running:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
            self.process.wait()

    def _variables(self, user, own):
        given = [*self.image.config["Env"], *(self.config.get("Env") or ()), *own]
        return {"HOME": USERS[user][1]} | dict(entry.split("=", 1) for entry in given)


def _sandbox(root):
    users = [] if IS_ROOT else ["--unshare-user", "--uid", "0", "--gid", "0", "--cap-add", "ALL"]
    mounts = ["--bind", str(root), "/", "--ro-bind", "/usr", "/usr", "--proc", "/proc"]
    mounts += ["--dev", "/dev", "--ro-bind-try", "/etc/alternatives", "/etc/alternatives"]
    return ["bwrap", *users, "--unshare-pid", *mounts, "--chdir", "/"]


def _copy_with_owner(source, target):
    if Path(source).is_file():  # and not a socket or a pipe
        shutil.copy2(source, target)
        _copy_owner(source, target)


def _copy_owner(source, target):
    facts = Path(source).stat()
    os.chown(target, facts.st_uid, facts.st_gid)

"""Where sandboxed code runs: the command that starts its Python, and what that can see."""

import os
import secrets
import site
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import IO, NamedTuple

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_SYSTEM_FILES = ("/etc/ld.so.cache", "/etc/alternatives")
_SPARE_USERS = range(60_706, 61_184)  # ids that systemd's table leaves unused
_VARIABLES = {
    "PATH": "/python/bin:/usr/bin:/bin",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "MALLOC_ARENA_MAX": "1",  # each arena takes 64 MB of address space
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class LaunchSpec(NamedTuple):
    """How to start Python: the command, its folder, its variables, and the user id to switch to."""

    python: list[str]
    folder: Path
    variables: dict[str, str]
    user: int | None = None


def bubblewrap(bwrap: str, disk_mb: int, packages: bool, files: Mapping[str, int]) -> LaunchSpec:
    """Python under bubblewrap. It is mounted at /python, as it may live in the home folder."""
    command = [bwrap, "--die-with-parent", "--new-session", "--unshare-cgroup-try"]
    command += [f"--unshare-{namespace}" for namespace in ("net", "pid", "ipc", "uts")]
    command += ["--hostname", "sandbox", "--cap-drop", "ALL"]
    user = None
    if os.geteuid() == 0:  # no limit on processes holds for root, even in a user namespace
        user = secrets.choice(_SPARE_USERS)
        command += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
    else:
        command += ["--unshare-user"]

    python = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    mounts = {path: Path(path) for path in (*_SYSTEM, *_SYSTEM_FILES)}
    variables = _VARIABLES | {"HOME": "/tmp"}
    if not python.is_relative_to("/usr"):
        mounts |= {f"/python/{name}": Path(sys.base_prefix, name) for name in ("lib", "lib64")}
        mounts["/python/bin/python3"] = python
        python = Path("/python/bin/python3")
        variables |= {"PYTHONHOME": "/python", "LD_LIBRARY_PATH": "/python/lib"}
    if packages:
        folders = {f"/packages/{n}": Path(path) for n, path in enumerate(site.getsitepackages())}
        mounts |= folders
        variables["PYTHONPATH"] = ":".join(folders)
    for folder in ("/etc", "/python", "/python/bin", "/packages"):
        command += ["--perms", "0755", "--dir", folder]
    for inside, outside in mounts.items():
        command += ["--ro-bind-try", str(outside), inside]

    command += ["--proc", "/proc", "--dev", "/dev"]
    for folder, megabytes in {"/tmp": disk_mb, "/dev/shm": 1}.items():
        command += ["--perms", "1777", "--size", str(megabytes << 20), "--tmpfs", folder]
    for name, handle in files.items():
        command += ["--perms", "0444", "--ro-bind-data", str(handle), f"/tmp/{name}"]
    command += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/tmp"]
    return LaunchSpec([*command, str(python)], Path("/"), variables, user)


def plain(folder: Path, files: Mapping[str, IO[bytes]]) -> LaunchSpec:
    """Python with no isolation at all, for `allow_unsandboxed`."""
    for name, file in files.items():
        (folder / name).write_bytes(file.read())
    variables = _VARIABLES | {"PATH": os.environ.get("PATH", os.defpath), "HOME": str(folder)}
    return LaunchSpec([sys.executable], folder, variables)

"""A stand-in adb server on loopback. A real `sh` reads each command, as a phone's would."""

import base64
import io
import os
import socket
import socketserver
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import PIL.Image

from envhub.envs.android.adb import KEYBOARD
from envhub.gui import Action
from envhub.gui.screen import ViewNode
from envhub.gui.uiautomator import write_dump

PROGRAMS = "am cat getprop input monkey reboot rm screencap settings uiautomator wm"
# No other program can be found. Each of these sends its words to the test, and prints the reply.
PRELUDE = "\n".join(
    [
        'ask() { printf "%s\\0" $# "$@" >&0; read -r _; /bin/cat reply; }',
        'sh() { eval "$2"; }; sleep() { wait; }',
        *(f'{name}() {{ ask {name} "$@" <&3; }}' for name in PROGRAMS.split()),
        'PATH=/nowhere; exec 3<&0; eval "$1"',
    ]
)
KEYS = {"BACK": "navigate_back", "HOME": "navigate_home", "ENTER": "keyboard_enter"}


class Phone:
    """Shows one red button. `actions` are what its commands came to."""

    package = "com.android.settings"

    def __init__(self):
        self.size, self.rotation, self.has_keyboard = (1080, 2400), 0, False
        self.failing_dumps, self.warning, self.clears = 0, b"", False
        self.commands, self.actions, self.files = [], [], {}

    @property
    def typed(self):
        return "".join(a.text or "\n" * (a.action_type == "keyboard_enter") for a in self.actions)

    def picture(self):
        picture = PIL.Image.new("RGBA", self.size[:: -1 if self.rotation else 1], "white")
        picture.paste("red", (600, 300, 900, 600))
        return picture

    def xml(self):
        button = ViewNode((600, 300, 900, 600), text="Go", clickable=True)
        dump = write_dump(ViewNode((0, 0, *self.picture().size), children=(button,)), self.package)
        return dump.replace('rotation="0"', f'rotation="{self.rotation}"')

    def act(self, action):
        self.actions.append(action)

    def open(self, package):
        return b"" if package == self.package else b"** No activities found, monkey aborted."

    def run(self, words):
        self.commands.append(words)
        match words:
            case ["getprop", "sys.boot_completed"]:
                return b"1\n"
            case ["wm", "size"]:
                return b"Physical size: 1440x3200\nOverride size: %dx%d\n" % self.size
            case ["settings", "get", "secure", "default_input_method"]:
                return KEYBOARD.encode() if self.has_keyboard else b"com.example/.Keys"
            case ["screencap", "-p", *path]:
                self.picture().save(png := io.BytesIO(), "PNG", compress_level=0)
                self.files |= dict.fromkeys(path, png.getvalue())
                return b"" if path else self.warning + png.getvalue()
            case ["uiautomator", "dump", path]:
                self.failing_dumps -= 1
                self.files |= {path: self.xml().encode()} if self.failing_dumps < 0 else {}
            case ["cat", path]:
                return self.files.get(path, b"cat: No such file or directory")
            case ["rm", "-f", path]:
                self.files.pop(path, None)
            case ["monkey", "-p", package, "-c", "android.intent.category.LAUNCHER", "1"]:
                return self.open(package)
            case ["am", "broadcast", "-a", "ADB_INPUT_B64", "--es", "msg", data]:
                self._type(base64.b64decode(data).decode())
            case ["input", "text", text]:
                self._type(text.replace("%s", " "))
            case ["input", "keycombination", "113", "29"]:
                self.clears = True
            case ["input", "keyevent", key] if key[8:] in KEYS:
                self.act(Action(KEYS[key[8:]]))
            case ["input", "tap", x, y]:
                self.act(Action("click", int(x), int(y)))
            case ["input", "swipe", x, y, _, _, "1000"]:
                self.act(Action("long_press", int(x), int(y)))
            case ["input", "swipe", *points, "400"]:
                names = ("start_x", "start_y", "end_x", "end_y")
                self.act(Action("drag", **dict(zip(names, map(int, points), strict=True))))
        return b""

    def _type(self, text):
        self.act(Action("input_text", text=text, clear_text=self.clears or None))
        self.clears = False


def in_shell(command, phone):
    ours, theirs = socket.socketpair()
    with ours, tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        with theirs:
            shell = subprocess.Popen(
                ["sh", "-c", PRELUDE, "sh", command],
                stdin=theirs,
                stdout=output,
                stderr=output,
                cwd=folder,
            )
        words = []
        with ours.makefile("rb") as stream:
            for word in iter(lambda: read_word(stream), None):
                words.append(word)
                if len(words) > int(words[0]):
                    Path(folder, "reply").write_bytes(phone.run(words[1:]))
                    words.clear()
                    ours.sendall(b"\n")
        shell.wait()
        assert os.listdir(folder) in ([], ["reply"])  # noqa: PTH208
        output.seek(0)
        return output.read()


def read_word(stream):
    word = b""
    while (byte := stream.read(1)) not in (b"", b"\0"):
        word += byte
    return word.decode() if byte else None


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        request = self.read()
        serial = request.removeprefix("host:tport:serial:")
        if request == "host:version":
            self.wfile.write(b"OKAY00040029")
        elif serial not in self.server.phones:
            cause = f"device '{serial}' not found"
            self.wfile.write(f"FAIL{len(cause):04x}{cause}".encode())
        else:
            self.wfile.write(b"OKAY" + bytes(8))
            service, _, command = self.read().partition(":")
            assert service in ("shell", "exec")
            self.wfile.write(b"OKAY" + in_shell(command, self.server.phones[serial]))

    def read(self):
        return self.rfile.read(int(self.rfile.read(4), 16)).decode()


@contextmanager
def serving_adb(phones):
    """Yield the port. A phone that is taken out of the dict is unplugged."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.phones = phones
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()

"""The adb commands that operate one phone."""

import base64
import logging
import re
import shlex
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import adbutils
import PIL.Image

from envhub.envs.devices.display import read_screenshot
from envhub.envs.devices.leases import DeviceLost
from envhub.errors import ConfigError, DataError, describe
from envhub.gui import Action, BadAction
from envhub.gui.geometry import Size, stroke

KEYBOARD = "com.android.adbkeyboard/.AdbIME"

_KEYS = {
    "navigate_back": "KEYCODE_BACK",
    "navigate_home": "KEYCODE_HOME",
    "keyboard_enter": "KEYCODE_ENTER",
    "\n": "KEYCODE_ENTER",
    "\t": "KEYCODE_TAB",
}
_DUMP = "/sdcard/envhub.xml"
_SCREENSHOT = "/sdcard/envhub.png"
_MAX_TYPED, _CHARS_IN_A_COMMAND = 2_000, 500  # an older phone takes commands of up to 4 KiB
# A word with the spaces after it. `input text` reads %s as a space, so a % ends a piece too.
_PIECES = re.compile(r"[\n\t]|[^\s%]{0,200}(?:%| {1,50})|[^\s%]{1,200}")
_log = logging.getLogger(__name__)


class _AdbConnection(adbutils.AdbConnection):  # type: ignore[misc]
    def _safe_connect(self) -> Any:
        """adbutils would start a server on this machine's usual port, whichever was asked for."""
        return self._create_socket()


class Client(adbutils.AdbClient):  # type: ignore[misc]
    def __init__(self, host: str | None, port: int | None, timeout: float) -> None:
        super().__init__(host, port)
        self.timeout = timeout

    def make_connection(self, timeout: float | None = None) -> Any:
        connection = _AdbConnection(self.host, self.port)
        connection.conn.settimeout(self.timeout)
        return connection


class AdbDevice:
    """Every word of a command is quoted for the phone's shell. None passes through this machine's.

    Attributes:
        device: adbutils' own.
    """

    def __init__(self, client: Client, serial: str) -> None:
        self._client = client
        self._serial = serial
        self.device = client.device(serial)
        self._has_advised = False

    def check_ready(self) -> None:
        if self._shell("getprop", "sys.boot_completed") != "1":
            raise DeviceLost(f"{self._serial} has not finished booting")

    def size(self) -> Size:
        said = self._shell("wm", "size")
        sizes = {
            kind: (int(w), int(h)) for kind, w, h in re.findall(r"(\w+) size: (\d+)x(\d+)", said)
        }
        if not (size := sizes.get("Override") or sizes.get("Physical")):
            raise DeviceLost(f"{self._serial} gave no screen size: {said!r:.200}")
        return size

    def load_snapshot(self, name: str) -> None:
        """Only adb's own program speaks to an emulator's console."""
        with self._contained():
            server = "-H", self._client.host, "-P", str(self._client.port), "-s", self._serial
            said = subprocess.run(
                [adbutils.adb_path(), *server, "emu", "avd", "snapshot", "load", name],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self._client.timeout,
            )
        answer = " ".join((said.stdout + said.stderr).decode(errors="replace").split())
        if "KO" in answer.replace(":", " ").split():
            raise ConfigError(f"{self._serial} can't load the snapshot {name!r}: {answer:.300}")
        if "OK" not in answer.split():
            raise DeviceLost(f"lost the emulator {self._serial}: {answer:.300}")
        end = time.monotonic() + self._client.timeout
        while time.monotonic() < end:  # it drops off adb for a moment
            with suppress(DeviceLost):
                return self.check_ready()
            time.sleep(0.2)
        return self.check_ready()

    def screenshot(self) -> PIL.Image.Image:
        with suppress(DataError):  # some phones print a warning into the picture
            return read_screenshot(self._run("exec", "screencap", "-p"))
        return read_screenshot(self._fetch(_SCREENSHOT, "screencap", "-p"))

    def dump(self) -> str:
        return self._fetch(_DUMP, "uiautomator", "dump").decode(errors="replace")

    def open(self, package: str) -> None:
        said = self._shell("monkey", "-p", package, "-c", "android.intent.category.LAUNCHER", 1)
        if "monkey aborted" in said:
            raise BadAction("that app is not installed")

    def perform(self, action: Action, size: Size) -> None:
        """A touch, a key or text. Other actions need nothing of the phone."""
        match kind := action.action_type:
            case "click":
                self._input("tap", action.x, action.y)
            case "double_tap":  # in one command, as two would be too far apart
                tap = f"input tap {action.x:d} {action.y:d}"
                self._shell("sh", "-c", f"{tap} & sleep 0.1; {tap}; wait")
            case "long_press":
                self._input("swipe", action.x, action.y, action.x, action.y, 1000)
            case "drag" | "swipe" | "scroll":
                self._input("swipe", *stroke(action, size), 400)
            case "input_text":
                self._type(action)
            case _ if kind in _KEYS:
                self._input("keyevent", _KEYS[kind])

    def _type(self, action: Action) -> None:
        text = (action.text or "").replace("\r\n", "\n")
        if len(text) > _MAX_TYPED or re.search("[\0-\x08\x0b-\x1f\x7f]", text):
            raise BadAction(f"up to {_MAX_TYPED:,} characters can be typed, and no control codes")
        has_keyboard = self._shell("settings", "get", "secure", "default_input_method") == KEYBOARD
        if not (has_keyboard or text.isascii()):
            self._advise_keyboard()
            raise BadAction("only ASCII characters can be typed on this phone")
        if action.x is not None and action.y is not None:
            self._input("tap", action.x, action.y)
        if action.clear_text:
            self._input("keycombination", 113, 29)  # Control and A
            self._input("keyevent", 67)  # Delete
        if has_keyboard:
            for start in range(0, len(text), _CHARS_IN_A_COMMAND):
                data = base64.b64encode(text[start : start + _CHARS_IN_A_COMMAND].encode()).decode()
                self._shell("am", "broadcast", "-a", "ADB_INPUT_B64", "--es", "msg", data)
            return
        for piece in _PIECES.findall(text):
            if piece in ("\n", "\t"):
                self._input("keyevent", _KEYS[piece])
            else:
                self._input("text", piece.replace(" ", "%s"))

    def _advise_keyboard(self) -> None:
        if not self._has_advised:
            commands = f"`adb shell ime enable {KEYBOARD}` and `adb shell ime set {KEYBOARD}`"
            advice = f"install ADBKeyBoard, and run {commands}"
            _log.warning("%s can type only ASCII: %s", self._serial, advice)
        self._has_advised = True

    def _input(self, *words: object) -> None:
        if "SecurityException" in (said := self._shell("input", *words)):
            cause = " ".join(said.split())
            raise ConfigError(f"{self._serial} takes no input from adb: {cause:.300}")

    def _fetch(self, path: str, *writer: str) -> bytes:
        """What a command writes to a file. An earlier file must never pass for it."""
        fetch = (
            f"rm -f {path}; {shlex.join(writer)} {path} >/dev/null 2>&1; cat {path}; rm -f {path}"
        )
        return self._run("exec", "sh", "-c", fetch)

    def _shell(self, *words: object) -> str:
        return self._run("shell", *words).decode(errors="replace").strip()

    def _run(self, service: str, *words: object) -> bytes:
        with self._contained(), self.device.open_transport() as connection:
            connection.send_command(f"{service}:{shlex.join(map(str, words))}")
            connection.check_okay()
            return b"".join(iter(lambda: connection.recv(1 << 16), b""))

    @contextmanager
    def _contained(self) -> Iterator[None]:
        try:
            yield
        except adbutils.errors.AdbConnectionError as error:
            where = f"{self._client.host}:{self._client.port}"
            raise DeviceLost(f"no adb server answers at {where}: run `adb start-server`") from error
        except (adbutils.AdbError, OSError, ValueError, subprocess.TimeoutExpired) as error:
            raise DeviceLost(f"lost the device {self._serial}: {describe(error)}") from error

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
_KEYBOARD_ADVICE = (
    f"install ADBKeyBoard, and run `adb shell ime enable {KEYBOARD}` and "
    f"`adb shell ime set {KEYBOARD}`"
)
_KEYS = {
    "navigate_back": "KEYCODE_BACK",
    "navigate_home": "KEYCODE_HOME",
    "keyboard_enter": "KEYCODE_ENTER",
    "\n": "KEYCODE_ENTER",
    "\t": "KEYCODE_TAB",
}
_DUMP = "/sdcard/envhub.xml"
_SCREENSHOT = "/sdcard/envhub.png"
_MAX_TYPED = 2_000
_CHARS_IN_A_COMMAND = 500  # an older phone takes commands of up to 4 KiB
# A word with the spaces after it. `input text` reads %s as a space, so a % ends a piece too.
_PIECES = re.compile(r"[\n\t]|[^\s%]{0,200}(?:%| {1,50})|[^\s%]{1,200}")
_log = logging.getLogger(__name__)


class _AdbConnection(adbutils.AdbConnection):  # type: ignore[misc]
    def _safe_connect(self) -> Any:
        """adbutils would start a server on this machine's default port, whichever was asked for."""
        return self._create_socket()


class AdbServer(adbutils.AdbClient):  # type: ignore[misc]
    """A running adb server. Every command that is sent to it has a timeout."""

    def __init__(self, host: str | None, port: int | None, timeout: float) -> None:
        super().__init__(host, port)
        self.timeout = timeout

    def make_connection(self, timeout: float | None = None) -> Any:
        connection = _AdbConnection(self.host, self.port)
        connection.conn.settimeout(self.timeout)
        return connection


class AdbDevice:
    """One phone, through adb. `device` is adbutils' object for it.

    Every word of a command is quoted for the phone's shell. None passes through this machine's.
    """

    def __init__(self, client: AdbServer, serial: str) -> None:
        self._client = client
        self._serial = serial
        self.device = client.device(serial)
        self._has_advised = False

    def check_ready(self) -> None:
        if self._shell("getprop", "sys.boot_completed") != "1":
            raise DeviceLost(f"{self._serial} has not finished booting")

    def size(self) -> Size:
        output = self._shell("wm", "size")
        for label in ("Override", "Physical"):
            if size := re.search(rf"{label} size: (\d+)x(\d+)", output):
                return int(size[1]), int(size[2])
        raise DeviceLost(f"{self._serial} gave no screen size: {output!r:.200}")

    def load_snapshot(self, name: str) -> None:
        """Restore an emulator. This runs the adb program, which alone speaks to its console."""
        with self._lost_on_error():
            server = "-H", self._client.host, "-P", str(self._client.port), "-s", self._serial
            done = subprocess.run(
                [adbutils.adb_path(), *server, "emu", "avd", "snapshot", "load", name],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self._client.timeout,
            )
        answer = " ".join((done.stdout + done.stderr).decode(errors="replace").split())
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
        with suppress(DataError):  # some phones print a warning into the image
            return read_screenshot(self._run("exec", "screencap", "-p"))
        return read_screenshot(self._fetch(_SCREENSHOT, "screencap", "-p"))

    def dump(self) -> str:
        return self._fetch(_DUMP, "uiautomator", "dump").decode(errors="replace")

    def open(self, package: str) -> None:
        output = self._shell("monkey", "-p", package, "-c", "android.intent.category.LAUNCHER", 1)
        if "monkey aborted" in output:
            raise BadAction("that app is not installed")

    def perform(self, action: Action, size: Size) -> None:
        """Send a touch, a key or text to the phone. Other actions do nothing."""
        match action.action_type:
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
            case key if key in _KEYS:
                self._input("keyevent", _KEYS[key])

    def _type(self, action: Action) -> None:
        text = (action.text or "").replace("\r\n", "\n")
        if len(text) > _MAX_TYPED or re.search("[\0-\x08\x0b-\x1f\x7f]", text):
            raise BadAction(f"up to {_MAX_TYPED:,} characters can be typed, and no control codes")
        has_keyboard = self._shell("settings", "get", "secure", "default_input_method") == KEYBOARD
        if not (has_keyboard or text.isascii()):
            if not self._has_advised:
                _log.warning("%s can type only ASCII: %s", self._serial, _KEYBOARD_ADVICE)
                self._has_advised = True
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

    def _input(self, *words: object) -> None:
        output = " ".join(self._shell("input", *words).split())
        if "SecurityException" in output:
            raise ConfigError(f"{self._serial} takes no input from adb: {output:.300}")

    def _fetch(self, path: str, *writer: str) -> bytes:
        """What the command `writer` writes to a file. An earlier file must never pass for it."""
        write = f"{shlex.join(writer)} {path} >/dev/null 2>&1"
        return self._run("exec", "sh", "-c", f"rm -f {path}; {write}; cat {path}; rm -f {path}")

    def _shell(self, *words: object) -> str:
        return self._run("shell", *words).decode(errors="replace").strip()

    def _run(self, service: str, *words: object) -> bytes:
        with self._lost_on_error(), self.device.open_transport() as connection:
            connection.send_command(f"{service}:{shlex.join(map(str, words))}")
            connection.check_okay()
            return b"".join(iter(lambda: connection.recv(1 << 16), b""))

    @contextmanager
    def _lost_on_error(self) -> Iterator[None]:
        try:
            yield
        except adbutils.errors.AdbConnectionError as error:
            where = f"{self._client.host}:{self._client.port}"
            raise DeviceLost(f"no adb server answers at {where}: run `adb start-server`") from error
        except (adbutils.AdbError, OSError, ValueError, subprocess.TimeoutExpired) as error:
            raise DeviceLost(f"lost the device {self._serial}: {describe(error)}") from error

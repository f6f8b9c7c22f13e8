"""A GUI environment on a phone that it borrows for each episode."""

import hashlib
import json
import logging
import re
import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import PIL.Image

from envhub.contract import Split
from envhub.envs.devices.apps import Apps
from envhub.envs.devices.display import Display, size_at
from envhub.envs.devices.functions import Functions
from envhub.envs.devices.leases import DeviceLost, Leases
from envhub.errors import ConfigError, DataError, Fault, check_range
from envhub.gui import Action, BadAction
from envhub.gui.env import GuiEnv, ObservationMode, Pixels
from envhub.gui.geometry import Size
from envhub.gui.screen import Screen, ViewNode
from envhub.gui.uiautomator import read_dump

_DUMP_TRIES = 5
_IS_TURNED = re.compile(r'<hierarchy[^>]* rotation="[13]"')
_log = logging.getLogger(__name__)


class DeviceEnv(GuiEnv):
    """The phone is held from `reset` until the episode is judged, fails, or is released.

    Attributes:
        capacity: How many episodes can be under way at once, in all processes together.
    """

    _natural: Size
    """The size of the held phone's screen, when it is not turned."""

    def __init__(
        self,
        split: Split,
        *,
        leases: Leases,
        functions: Functions,
        apps: Apps,
        device_size: Size,
        width: int | None,
        elements: bool,
        settle_seconds: float,
        observation_mode: ObservationMode,
        render_mode: str | None,
    ) -> None:
        check_range("settle_seconds", settle_seconds)
        if observation_mode == "text" and not elements:
            raise ConfigError("observation_mode='text' shows only elements: leave elements on")
        super().__init__(split, size_at(width, device_size), observation_mode, render_mode)
        self._leases = leases
        self.capacity = leases.capacity
        self._callable = functions
        self._apps = apps
        self.apps = apps.names
        self._settle_seconds = settle_seconds
        self._lists = elements
        self._needs_list = observation_mode == "text"
        self._draws = observation_mode != "text" or render_mode is not None

    @abstractmethod
    def _set_up(self, task: str, device: str) -> str:
        """Start the task on the device that is now held. Returns its instruction."""

    @abstractmethod
    def _screenshot(self) -> PIL.Image.Image:
        """Raises `DataError` if what comes is no picture."""

    @abstractmethod
    def _dump(self) -> str:
        """One try at uiautomator's XML."""

    @abstractmethod
    def _act(self, action: Action) -> str | None:
        """Like `_perform`, in the device's own pixels."""

    @abstractmethod
    def _evaluate(self) -> float: ...

    def _tear_down(self) -> None:
        """Leave the device ready for another task."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self.release()
        with self._given_up_on_error():
            return super().reset(seed=seed, options=options)

    def step(self, action: str) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._require_ready_for(action)
        with self._given_up_on_error():
            return super().step(action)

    def release(self) -> None:
        """Give the phone back. An episode that is under way ends without a score."""
        if self._leases.held:
            self._task = ""
            self._hand_back()

    def close(self) -> None:
        try:
            self.release()
        finally:
            self._callable.close()

    def _start(self, task: str) -> str:
        instruction = self._leases.take(lambda device: self._set_up(task, device))
        time.sleep(self._settle_seconds)
        return instruction

    def _perform(self, action: Action) -> str | None:
        try:
            json.dumps(action.to_json(), ensure_ascii=False, allow_nan=False).encode()
        except UnicodeError:
            raise BadAction("the text has half of a surrogate pair") from None
        except ValueError:
            raise BadAction("a number must be finite") from None
        answer = self._act(self._display.for_device(action))
        time.sleep(self._settle_seconds * (answer is None))
        return answer

    def _judge(self) -> float:
        self._require_reset()
        with self._given_up_on_error():
            score = self._evaluate()
        self._hand_back()
        return min(max(score, 0.0), 1.0)

    def _look(self) -> Screen:
        """Once the phone is given back, the last that it showed."""
        if not self._leases.held:
            return self.screen
        try:
            picture = self._screenshot() if self._draws else None
        except DataError as error:
            raise DeviceLost(f"{self._leases.held}: {error}") from error
        screen, is_turned = self._read_screen()
        natural = (self._natural[1], self._natural[0]) if is_turned else self._natural
        self._display = Display(picture.size if picture else natural, self.size)
        if picture:
            self._pixels = self._display.pixels(picture)
        return Screen(self._apps.name_of(screen.app), self._display.node(screen.root))

    def _draw(self) -> Pixels:
        return self._pixels.copy()

    def _state(self) -> str:
        return "" if self.screen.elements or not self._draws else _digest(self._pixels)

    def _functions(self) -> Sequence[Mapping[str, Any]]:
        return self._callable.definitions

    def _read_screen(self) -> tuple[Screen, bool]:
        """uiautomator fails while anything on the screen moves. A screenshot can do without it."""
        for tries_left in reversed(range(_DUMP_TRIES * self._lists)):
            try:
                xml = self._dump()
                return read_dump(xml), bool(_IS_TURNED.search(xml))
            except DataError as error:
                if tries_left:
                    time.sleep(2 * self._settle_seconds)
                elif self._needs_list:
                    raise Fault(f"{self._leases.held}: {error}") from error
                else:
                    _log.warning("No elements are listed for %s: %s", self._leases.held, error)
        return Screen("", ViewNode((0, 0, 0, 0))), False

    def _hand_back(self) -> None:
        try:
            self._tear_down()
        except DeviceLost as error:  # the episode has its result all the same
            self._leases.set_aside(error)
        except Fault as error:
            _log.warning("%s", error)
        finally:
            self._leases.release()

    @contextmanager
    def _given_up_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._task = ""
            if isinstance(error, DeviceLost):
                self._leases.set_aside(error)
            with suppress(Exception):  # the first error is the one to tell of
                self.release()
            raise


def _digest(pixels: Pixels) -> str:
    return hashlib.blake2b(pixels.tobytes(), digest_size=8).hexdigest()

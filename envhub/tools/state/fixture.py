"""The life of one episode's state, from its set-up to its tear-down."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

from envhub.errors import OutOfTime
from envhub.tools.attempt import Attempt
from envhub.tools.hooks import run_function
from envhub.tools.state.episode_thread import EpisodeThread
from envhub.tools.waiting import CallTimeout, call_within

Hook = Callable[[Attempt], Any]


class Fixture:
    """Runs a task's `setup` and `teardown`, and between them the code that uses their state.

    With either function, all of that code runs in one `EpisodeThread`.

    Attributes:
        is_stuck: Whether a tool has outlasted its timeout in that thread, and may still be running.
    """

    def __init__(self, setup: Hook | None = None, teardown: Hook | None = None) -> None:
        self._setup = setup
        self._teardown = teardown
        self._thread: EpisodeThread | None = None
        self._due: Callable[[], Any] | None = None  # the tear-down, once the set-up has succeeded
        self._task = ""
        self.is_stuck = False

    @property
    def has_hooks(self) -> bool:
        return bool(self._setup or self._teardown)

    def thread(self) -> EpisodeThread:
        """The episode's thread. From now on the tools and the reward run in it."""
        if self._thread is None:
            self._thread = EpisodeThread()
        return self._thread

    def set_up(self, attempt: Attempt, task: str) -> None:
        """Start an episode. Raises a `Fault` if `setup` raises."""
        self._task = task
        self.is_stuck = False
        if self.has_hooks:
            self.thread()
        if self._setup:
            self._run_hook("setup", self.thread(), partial(self._setup, attempt))
        if self._teardown:
            self._due = partial(self._teardown, attempt)

    def call(self, function: Callable[[], Any], seconds: float | None = None) -> Any:
        """The result of a function that may use the state, awaited if need be."""
        if not self._thread:
            return call_within(function, seconds)
        if self.is_stuck:
            raise OutOfTime("a tool took too long, and still holds the episode's state")
        try:
            return self._thread.call(function, seconds)
        except CallTimeout:
            self.is_stuck = True
            raise OutOfTime(f"a tool took over {seconds:g} s") from None

    def tear_down(self) -> None:
        """End the episode, if one is under way. Raises a `Fault` if `teardown` raises."""
        thread = self._thread
        due = self._due
        self._thread = None
        self._due = None
        if not thread:
            return
        try:
            if due and self.is_stuck:
                thread.submit(due)  # it runs if the tool ever returns
            elif due:
                self._run_hook("teardown", thread, due)
        finally:
            thread.close()

    def __del__(self) -> None:
        if self._thread:  # its environment was never closed
            self._thread.close()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """The fixture of a fork, whose state could be copied, and so needs no thread."""
        return type(self)(self._setup, self._teardown)

    def _run_hook(self, name: str, thread: EpisodeThread, hook: Callable[[], Any]) -> None:
        run_function(f"on task {self._task!r}, the {name} function", thread.call, hook)

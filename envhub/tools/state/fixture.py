"""The life of one episode's state, from its set-up to its tear-down."""

from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, Self

from envhub.errors import ConfigError, OutOfTime
from envhub.tools.attempt import Attempt
from envhub.tools.hooks import run_function
from envhub.tools.state.episode_thread import EpisodeThread
from envhub.tools.state.teardown import Teardown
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
        self._due: Teardown | None = None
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
            made = self._wait_for("setup", self.thread().submit(partial(self._setup, attempt)))
            if isinstance(made, Generator | AsyncGenerator):
                raise ConfigError("setup must not yield: put what follows that into teardown")
            if isinstance(made, Mapping):
                attempt.state.update(made)
        if self._teardown:
            self._due = Teardown(self.thread(), partial(self._teardown, attempt))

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

    def tear_down(self, wait: bool = True) -> None:
        """End the episode, if one is under way. With `wait`, a failed `teardown` is a `Fault`."""
        thread = self._thread
        due = self._due
        self._thread = None
        self._due = None
        if thread and due:
            finished = due.start()
            finished.add_done_callback(lambda _: thread.close())
            if wait and not self.is_stuck:
                self._wait_for("teardown", finished)
        elif thread:
            thread.close()

    def __del__(self) -> None:
        self.tear_down(wait=False)  # if its environment was never closed

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """The fixture of a fork, whose state could be copied, and so needs no thread."""
        return type(self)(self._setup, self._teardown)

    def _wait_for(self, hook: str, outcome: Future[Any]) -> Any:
        return run_function(f"on task {self._task!r}, the {hook} function", outcome.result)

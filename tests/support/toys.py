"""Small environments and records for tests. Importing this registers the environments."""

import ctypes
import os
import resource
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np

from envhub import DataError, TextEnv, TextSpace
from envhub.agents import Episode, Group, Task, TokenRecord, Trajectory, Turn

SHOP = "envhub/WebShop-v0"
SMALL_SHOP = {
    "num_products": 200,
    "observation_mode": "compact",
    "option_values": 2,
    "page_size": 3,
    "max_results": 3,
    "max_episode_steps": 5,
}


class Plain(gym.Env):
    """A third-party environment that knows nothing of the hub: say "yes" twice.

    Its "score" is raw points, as in many text games.
    """

    observation_space = action_space = TextSpace()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.said = 0
        return f"Say yes twice ({self.np_random.integers(1000)})", {}

    def step(self, action):
        self.said += action == "yes"
        return f"said {self.said}", float(self.said == 2), self.said == 2, False, {"score": 35}


class Chatty(Plain):
    """Adds keys of all kinds to its info."""

    forkable = True

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return super().reset(seed=seed)[0], {"answer": "hidden-42", "actions": ("yes", "no")}

    def step(self, action):
        *outcome, _ = super().step(action)
        self.steps += 1
        return *outcome, {
            "actions": ("yes", "no"),
            "steps": np.int64(self.steps),
            "said": {"yes": np.bool_(action == "yes")},
            "ratio": np.float32("nan"),
            "lock": threading.Lock(),
            "log": "x" * 10**6,
            "_private": "kept back",
        }

    @staticmethod
    def info_after(*actions):
        """What the turns keep, if each takes one of the actions."""
        odd = {"lock": "<left out: lock is not JSON>", "log": "<left out: too large>"}
        infos = [
            {"steps": step, "said": {"yes": action == "yes"}, "ratio": "NaN"} | odd
            for step, action in enumerate(actions, 1)
        ]
        return [{"answer": "hidden-42"} | infos[0], *infos[1:]]


class Flaky(TextEnv):
    """Each task id names what its step does."""

    tasks = ("fine", "raises", "hangs", "nan", "raises once")
    release = threading.Event()
    open_instances: ClassVar[set] = set()
    raised_once = False

    def __init__(self, split="train"):
        super().__init__(split)
        self.thread = threading.current_thread()
        Flaky.open_instances.add(self)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.task = self.choose_task(options)
        return "go", {"actions": ("a", "b")}

    def step(self, action):
        assert threading.current_thread() is self.thread
        if self.task == "raises" or (self.task == "raises once" and not Flaky.raised_once):
            Flaky.raised_once |= self.task == "raises once"
            raise RuntimeError("the emulator died")
        if self.task == "hangs":
            Flaky.release.wait(60)
        return "end", float("nan") if self.task == "nan" else float(action == "a"), True, False, {}

    def close(self):
        Flaky.open_instances.discard(self)


class Fragile(TextEnv):
    """Does to its own process what the action or the task says. Shows its process id."""

    tasks = ("fine", "segfault", "exit", "hang", "raise", "slow")

    def __init__(self, split="train", notes=None, at_start="fine", fused=None):
        super().__init__(split)
        self.notes, self.fused = notes, fused
        self.suffer(at_start)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.fused and (left := sorted(Path(self.fused).iterdir())):
            left[0].unlink()
            self.suffer("segfault")
        self.task = self.choose_task(options)
        print("noise on the standard output")
        return str(os.getpid()), {"draw": int(self.np_random.integers(2**31)), "actions": ("a",)}

    def step(self, action):
        self.suffer(action if action != "a" else self.task)
        return (
            str(os.getpid()),
            float("nan" if action == "nan" else 1),
            action in ("a", "end"),
            False,
            {},
        )

    def suffer(self, fate):
        if fate == "segfault":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(0)
        if fate == "exit":
            os._exit(3)
        if fate == "raise":
            raise KeyError("lost")
        if fate == "refuse":
            raise DataError("a damaged file")
        if fate == "hang":
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
            self.note(f"child {child.pid}")
        time.sleep({"hang": 120, "slow": 0.25, "late": 3}.get(fate, 0))

    def note(self, name):
        if self.notes:
            Path(self.notes, name).touch()

    def close(self):
        self.note(f"closed {os.getpid()}")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return bool(state.strip()) and not state.strip().startswith(b"Z")


class Unsplit(Plain):
    tasks = ("a", "b")


gym.register("Plain-v0", Plain, max_episode_steps=4)
gym.register("Chatty-v0", Chatty, max_episode_steps=4, disable_env_checker=True)
gym.register("Unsplit-v0", Unsplit, max_episode_steps=1)
gym.register("Needy-v0", lambda level: Plain())
gym.register("Fragile-v0", Fragile, disable_env_checker=True)
gym.register("Flaky-v0", Flaky, disable_env_checker=True)


def make_turn(anchor="a", reward=0.0, length=1, **fields):
    tokens = TokenRecord(suffix=(1,), response_ids=(2,) * length, logprobs=(0.0,) * length)
    defaults = {"observation": anchor, "reply": "x", "action": "x", "tokens": tokens}
    return Turn(anchor=anchor, reward=reward, **defaults | fields)


def make_episode(*turns, last_anchor="", **fields):
    """An episode from turns, or from (anchor, reward) pairs."""
    made = tuple(turn if isinstance(turn, Turn) else make_turn(*turn) for turn in turns)
    defaults = {"task": Task("toy", "0"), "termination": "done", "score": 0.0}
    return Episode(trajectories=(Trajectory(made, last_anchor=last_anchor),), **defaults | fields)


def make_group(*episodes):
    return Group(Task("toy", "0"), tuple(make_episode(*turns) for turns in episodes))


gym.register("Settable-v0", lambda tasks, api_key, server: Plain(), max_episode_steps=1)

import subprocess
import sys
import threading

import pytest

from envhub import ConfigError, Fault
from envhub.envs.devices.leases import DeviceLost, Leases

pytestmark = pytest.mark.usefixtures("cache")

HOLDER = """
from envhub.envs.devices.leases import Leases
leases = Leases(["a"], [], 0, 60)
print(leases.take(str), flush=True)
input()
"""


def pool(wait_seconds=0, aside_seconds=60):
    return Leases(["a", "b"], ["spare"], wait_seconds, aside_seconds)


def losing(*lost):
    def prepare(name):
        if name in lost:
            raise DeviceLost(f"{name} is gone")
        return name

    return prepare


def test_none_is_shared_and_a_spare_is_no_extra():
    first, second, third = pool(), pool(), pool()
    assert (first.take(str), second.take(str)) == ("a", "b")
    with pytest.raises(Fault, match="at most 2 episodes at once"):
        third.take(str)
    threading.Timer(0.1, second.release).start()
    assert pool(wait_seconds=60).take(str) == "b"


def test_a_spare_stands_in_for_a_lost_one_until_that_is_back():
    first, second = pool(), pool()
    assert first.take(losing("a")) == "b"
    assert second.take(str) == "spare"
    assert pool(aside_seconds=0).take(str) == "a"


def test_with_all_lost_every_cause_is_told():
    with pytest.raises(Fault, match="a is gone; b is gone; spare is gone"):
        pool().take(losing("a", "b", "spare"))
    assert pool().ask_any(losing("a")) == "b"


def test_another_process_holds_one_until_it_dies():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder:
        assert holder.stdout.readline() == "a\n"
        assert pool().take(str) == "b"
        holder.kill()
    assert pool().take(str) == "a"


def test_a_name_may_not_come_twice():
    with pytest.raises(ConfigError, match="a is given twice"):
        Leases(["a"], ["a"], 0, 0)

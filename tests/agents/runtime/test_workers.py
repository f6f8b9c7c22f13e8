"""The rollout engine on worker processes."""

import asyncio
import contextlib
import os
import subprocess
import sys
import threading
from functools import partial

import gymnasium as gym
import pytest

from envhub import ConfigError, Fault, registry
from envhub.agents import EnvPool, MultiTurn, RandomPlayer, RolloutEngine
from envhub.agents.runtime.env_hosts import InlineHost, ProcessHost, ThreadHost
from envhub.agents.runtime.worker_slots import WorkerSlots
from envhub.envs.puzzles import SokobanEnv
from envhub.errors import Failure, RewardBug
from envhub.processes.workers import ProcessWorker
from tests.envs.mobileworld.test_mobileworld import Scripted
from tests.support.servers import serving
from tests.support.toys import SHOP, SMALL_SHOP, is_running, wait_until


def play(envs, tasks, **settings):
    tasks = [envs.find_task(task) if isinstance(task, str) else task for task in tasks]
    groups = RolloutEngine(**settings).run(MultiTurn(envs, RandomPlayer()), tasks)
    return [group.episodes[0] for group in groups]


def test_a_crash_or_a_hang_fails_one_episode_and_leaves_no_process(tmp_path):
    with EnvPool("Fragile-v0", {"notes": tmp_path}, max_workers=2, step_timeout=3) as envs:
        *failed, last = play(envs, ["segfault", "exit", "hang", "raise", "fine"], retries=0)
    assert [
        (e.termination, e.score, e.error.removeprefix("the environment's ")) for e in failed
    ] == [
        ("fault", None, "process was ended by signal 11 (Segmentation fault) in its step"),
        ("fault", None, "process exited with status 3 in its step"),
        ("timeout", None, "step took over 3 s"),
        ("fault", None, "step raised KeyError: 'lost'"),
    ]
    assert last.success
    assert (tmp_path / f"closed {last.last_observation}").exists()
    [child] = tmp_path.glob("child *")
    wait_until(
        lambda: not any(is_running(note.name.split()[1]) for note in [child, *tmp_path.iterdir()])
    )


def test_workers_are_reused_and_waiting_for_one_is_not_on_the_clock():
    threads, descriptors = threading.active_count(), len(os.listdir("/dev/fd"))  # noqa: PTH208
    with EnvPool("Fragile-v0", max_workers=2) as envs:
        episodes = play(envs, ["fine"] * 100)
        episodes += play(envs, ["slow"] * 32, timeout=3, retries=0)  # 4 s in all
    assert all(episode.success for episode in episodes)
    assert len({episode.last_observation for episode in episodes} - {str(os.getpid())}) == 2
    wait_until(lambda: threading.active_count() <= threads)
    assert len(os.listdir("/dev/fd")) <= descriptors  # noqa: PTH208


def test_workers_are_added_only_while_they_would_be_kept_busy():
    async def review(seconds, episodes):
        slots, held, end = WorkerSlots(6), [], asyncio.Event()

        async def hold():
            async with slots.taken():
                held.append(None)
                await end.wait()

        sizes, holders = [], [asyncio.create_task(hold()) for _ in range(episodes)]
        for _ in range(4):
            await asyncio.sleep(0)
            sizes.append(len(held))
            slots.note_call(seconds)
            slots._review(slots._queue)
        is_full = slots.is_full
        end.set()
        await asyncio.gather(*holders)
        return sizes, is_full

    assert asyncio.run(review(0.0001, 32)) == ([1, 1, 1, 1], True)
    assert asyncio.run(review(0.0014, 32)) == ([1, 2, 3, 3], True)
    assert asyncio.run(review(1.0, 32)) == ([1, 2, 4, 6], True)
    assert asyncio.run(review(1.0, 2)) == ([1, 2, 2, 2], False)


def test_an_episode_that_never_ends_keeps_no_other_waiting():
    async def wait_for_a_busy_episode():
        slots = WorkerSlots(2)

        async def join():
            async with slots.taken():
                return slots.is_full

        async with slots.taken():
            second = asyncio.create_task(join())
            while not second.done():
                slots.note_call(0.0)
                await asyncio.sleep(0.02)
        return second.result()

    assert asyncio.run(asyncio.wait_for(wait_for_a_busy_episode(), 60))


def test_no_more_episodes_hold_a_worker_than_there_are_devices(cache):
    async def has_vacancy():
        async with envs.session(envs.task(0)):
            return envs.has_vacancy

    with serving(Scripted()) as url:
        kwargs = {"servers": url, "settle_seconds": 0}
        with EnvPool("envhub/MobileWorld-v0", kwargs, split="all") as envs:
            assert not asyncio.run(has_vacancy())


def test_an_agent_that_raises_leaves_its_worker_to_the_next_episode():
    async def fail_twice():
        sessions = []
        for _ in range(2):
            with contextlib.suppress(KeyError):
                async with envs.session(envs.task(0)) as session:
                    sessions.append(session)
                    raise KeyError
        with pytest.raises(Fault, match="the episode has ended"):
            await sessions[0].step("exit")
        return {session.observation for session in sessions}

    with EnvPool("Fragile-v0") as envs:
        assert len(asyncio.run(fail_twice())) == 1


def test_a_failure_and_a_rewards_bug_cross_every_host_unchanged():
    def throw(error, env):
        raise error

    async def call_each():
        for host in hosts:
            with pytest.raises(Failure, match="gave up") as failure:
                await host.call("step", partial(throw, Failure("gave up", "line 1")))
            with pytest.raises(RewardBug) as bug:
                await host.call("step", partial(throw, RewardBug("it raised\n  line 2")))
            assert (failure.value.traceback, str(bug.value)) == ("line 1", "it raised\n  line 2")
            host.close(wait=True)

    make = registry.maker("Plain-v0")
    hosts = InlineHost(make), ThreadHost(make, 60), ProcessHost(ProcessWorker(make), 60, bool)
    asyncio.run(call_each())


def test_an_episode_that_runs_out_of_time_loses_its_worker():
    with EnvPool("Fragile-v0", max_workers=1, step_timeout=None) as envs:
        [before] = play(envs, ["fine"])
        [hung] = play(envs, ["hang"], timeout=0.5, retries=0)
        [after] = play(envs, ["fine"])
    assert (hung.termination, after.success) == ("timeout", True)
    wait_until(lambda: not is_running(before.last_observation))


def test_a_slow_constructor_is_not_on_the_episodes_clock():
    with EnvPool("Fragile-v0", {"at_start": "late"}, max_workers=1) as envs:
        episodes = play(envs, ["exit", "fine"], timeout=2, retries=0)
    assert [episode.termination for episode in episodes] == ["fault", "done"]


def test_an_episode_may_hold_two_workers_at_the_limit():
    async def both(task):
        async with envs.session(task) as first, envs.session(task) as second:
            return first.observation != second.observation

    with EnvPool("Fragile-v0", max_workers=1) as envs:
        assert asyncio.run(asyncio.wait_for(both(envs.task(0)), 60))


class Forwarding(SokobanEnv):
    def __init__(self, bonus=0, **kwargs):
        super().__init__(**kwargs)


def test_the_split_reaches_a_subclass_or_is_refused(monkeypatch):
    for name, creator in (("Class-v0", Forwarding), ("Function-v0", lambda **k: Forwarding(**k))):
        monkeypatch.setitem(gym.registry, name, gym.envs.registration.EnvSpec(name, creator))
    assert EnvPool("Class-v0", split="test", isolation="inline").task(0).id == "test/0"
    with pytest.raises(ConfigError, match="plays its 'train' split"):
        EnvPool("Function-v0", split="test", isolation="inline")


def test_every_isolation_plays_the_same_episodes():
    played = []
    for isolation in ("auto", "thread", "process"):
        with EnvPool(SHOP, SMALL_SHOP, isolation=isolation, max_workers=2) as envs:
            played.append((envs.isolation, play(envs, envs.sample_tasks(8))))
    assert played == [(name, played[0][1]) for name in ("inline", "thread", "process")]


def test_a_constructor_that_crashes_or_refuses_is_reported():
    with pytest.raises(Fault, match=r"signal 11 .* in its constructor"):
        EnvPool("Fragile-v0", {"at_start": "segfault"})
    with pytest.raises(ConfigError, match="split must be one of"):
        EnvPool("Fragile-v0", split="dev")


def test_what_cannot_leave_the_process_runs_in_threads(caplog, monkeypatch):
    lock, plain = threading.Lock(), gym.spec("Plain-v0").entry_point
    spec = gym.envs.registration.EnvSpec("Locked-v0", lambda: lock and plain(), max_episode_steps=1)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    with EnvPool(spec.id) as envs:
        assert not play(envs, envs.sample_tasks(1))[0].faulted
    assert "runs in threads" in caplog.text
    with pytest.raises(ConfigError, match="cannot pickle"):
        EnvPool(spec.id, isolation="process")


SCRIPT = """
import os, time, gymnasium as gym, envhub

class Mine(gym.Env):
    observation_space = action_space = envhub.TextSpace()
    def reset(self, *, seed=None, options=None):
        return str(os.getpid()), {}
    def step(self, action):
        time.sleep(120)

gym.register("Mine-v0", "__main__:Mine", disable_env_checker=True)
envs = envhub.make_vec("Mine-v0", 2)
print(*envs.reset()[0], flush=True)
envs.step(("a", "b"))
"""


@pytest.mark.parametrize("signal", [2, 9])
def test_an_unguarded_script_works_and_its_workers_end_with_it(tmp_path, signal):
    (tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], stdout=subprocess.PIPE) as run:
        workers = run.stdout.readline().decode().split()
        assert [is_running(pid) for pid in workers] == [True, True]
        run.send_signal(signal)
    wait_until(lambda: not any(map(is_running, workers)))

import asyncio
import gc
import os
import threading
import time

import pytest

from envhub import ConfigError, Fault, ModelError
from envhub.agents import (
    EnvPool,
    EnvReward,
    ExpertPlayer,
    Move,
    MultiTurn,
    RandomPlayer,
    RolloutEngine,
    SuccessBonus,
    Task,
    summarise,
)
from envhub.agents.scoring.rewards import apply_rewards
from tests.support.toys import SHOP, SMALL_SHOP, Flaky, make_episode


def play(envs, player, tasks, engine=None, **settings):
    groups = (engine or RolloutEngine()).run(MultiTurn(envs, player), tasks, **settings)
    return [episode for group in groups for episode in group.episodes]


def test_an_expert_episode_records_each_state_before_its_action():
    envs = EnvPool(SHOP, SMALL_SHOP)
    [episode] = play(envs, ExpertPlayer(), envs.sample_tasks(1))
    assert (episode.termination, episode.score, episode.success) == ("done", 1.0, True)
    assert [turn.reward for turn in episode.turns] == [0, 0, 0, 0, 1]
    assert episode.turns[0].observation == episode.instruction
    assert episode.turns[0].actions == ("search[<query>]",)
    assert len({turn.anchor for turn in episode.turns}) == 5
    assert episode.last_observation.startswith("You bought")


def test_results_depend_on_the_seed_and_not_on_concurrency():
    envs = EnvPool(SHOP, SMALL_SHOP)

    def run(concurrency, seed):
        engine = RolloutEngine(concurrency=concurrency)
        return play(envs, RandomPlayer(), envs.sample_tasks(4), engine, group_size=3, seed=seed)

    assert run(1, 0) == run(50, 0) != run(50, 1)
    assert len({episode.seed for episode in run(5, 0)}) == 12


def test_a_raise_a_hang_and_a_nan_each_fail_only_their_own_episode():
    Flaky.release.clear()
    Flaky.raised_once = False
    with EnvPool("Flaky-v0", isolation="thread", step_timeout=1.0) as envs:
        episodes = play(envs, RandomPlayer(), envs.sample_tasks(), RolloutEngine(retries=1))
    Flaky.release.set()
    assert {e.task.id: (e.termination, e.error) for e in episodes} == {
        "fine": ("done", None),
        "raises": ("fault", "the environment's step raised RuntimeError: the emulator died"),
        "hangs": ("timeout", "the environment's step took over 1 s"),
        "nan": ("fault", "the environment gave the reward nan, which is no finite number"),
        "raises once": ("done", None),
    }
    assert [e.score for e in episodes if e.faulted] == [None] * 3
    assert (summarise(episodes).episodes, summarise(episodes).faults) == (5, 3)
    with pytest.raises(Fault, match=r"none of 1 episodes finished.*emulator died"):
        summarise([e for e in episodes if e.task.id == "raises"])


def test_a_slow_episode_holds_up_no_other_and_is_given_up():
    order = []

    async def workflow(task, seed):
        await asyncio.sleep(60 if task.id == "slow" else 0)
        return make_episode(("a", 1), task=task)

    tasks = [Task("toy", name) for name in ("slow", "b", "c", "d")]
    engine = RolloutEngine(concurrency=2, timeout=0.3, retries=0)
    groups = engine.run(workflow, tasks, on_episode=lambda episode: order.append(episode.task.id))
    assert order == ["b", "c", "d", "slow"]
    assert [group.episodes[0].termination for group in groups] == [
        "timeout",
        "done",
        "done",
        "done",
    ]


def test_an_error_that_would_recur_stops_the_run():
    async def workflow(task, seed):
        raise ModelError("no such model")

    with pytest.raises(ModelError, match="no such model"):
        RolloutEngine().run(workflow, [Task("toy", "0")] * 5)


def test_it_runs_inside_a_running_loop_as_in_a_notebook():
    envs = EnvPool(SHOP, SMALL_SHOP)

    async def cell():
        return play(envs, ExpertPlayer(), envs.sample_tasks(2))

    assert summarise(asyncio.run(cell())).success == 1


def test_threads_descriptors_and_environments_stay_flat_over_1000_episodes():
    gc.collect()
    threads, descriptors = set(threading.enumerate()), len(os.listdir("/dev/fd"))  # noqa: PTH208
    with EnvPool("Flaky-v0", isolation="thread") as envs:
        tasks = [envs.find_task("raises" if n % 10 == 0 else "fine") for n in range(1000)]
        episodes = play(envs, RandomPlayer(), tasks, RolloutEngine(concurrency=8))
    deadline = time.monotonic() + 30
    while (
        Flaky.open_instances or set(threading.enumerate()) - threads
    ) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert summarise(episodes).faults == 100
    assert not Flaky.open_instances
    assert set(threading.enumerate()) <= threads
    assert len(os.listdir("/dev/fd")) <= descriptors  # noqa: PTH208


def test_a_plain_gymnasium_environment_gets_defaults():
    class Says:
        def __init__(self, word):
            self.word = word

        async def act(self, session, turns, seed):
            return Move(self.word)

    with EnvPool("Plain-v0") as train, EnvPool("tests.support.toys:Plain-v0", split="val") as val:
        won, twin = play(train, Says("yes"), train.sample_tasks(1), group_size=2)
        [lost] = play(val, Says("no"), [val.find_task("1500")])
        with pytest.raises(ConfigError, match="has no expert"):
            play(train, ExpertPlayer(), train.sample_tasks(1))
    assert (won.score, won.success, won.source) == (1.0, True, "Plain-v0")
    assert won.instruction == won.turns[0].anchor == twin.turns[0].observation
    assert (lost.termination, lost.score, lost.success, len(lost.turns)) == (
        "turn_limit",
        0,
        False,
        4,
    )
    assert not {t.seed for t in train.sample_tasks(2000)} & {t.seed for t in val.sample_tasks()}


def test_an_environment_without_text_is_refused():
    with EnvPool("CartPole-v1") as envs, pytest.raises(ConfigError, match="not a text environment"):
        play(envs, RandomPlayer(), envs.sample_tasks(1))


def test_reward_terms_add_up():
    episode = make_episode(("a", 0.25), ("b", 0.5), success=True)
    rewarded = apply_rewards(episode, [EnvReward(scale=2), SuccessBonus(10)])
    assert [turn.reward for turn in rewarded.turns] == [0.5, 11]


@pytest.mark.parametrize("term", [lambda *_: [float("nan")], lambda *_: [], lambda *_: 1 / 0])
def test_a_broken_reward_fails_its_episode(term):
    episode = apply_rewards(make_episode(("a", 1)), [term])
    assert (episode.termination, episode.score) == ("unreadable", 0)
    assert episode.error.startswith("the reward ")

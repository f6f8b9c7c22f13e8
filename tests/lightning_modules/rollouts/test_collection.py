"""Which tasks are played, and which of their episodes are trained on."""

import re
from collections import Counter
from dataclasses import replace

import pytest

from envhub import ConfigError
from envhub.agents import EnvReward, Group, Reward
from envhub.cli import lightning
from envhub.integrations.ranks import Ranks
from envhub.lightning_modules import (
    CompactFilter,
    Curriculum,
    EnvShare,
    Replay,
    TaskDataModule,
    VarianceFilter,
)
from envhub.lightning_modules.algorithms.estimation import is_flat
from envhub.lightning_modules.packing.exchange import Exchange
from envhub.lightning_modules.rollouts.collection import GroupCollector
from envhub.lightning_modules.rollouts.replay import ReplayBuffer
from tests.support.toys import make_episode, make_group, make_turn

LAKE = "envhub/FrozenLake-v0"


def make_feed(**settings):
    return TaskDataModule(
        **{"env": LAKE, "groups": 4, "group_size": 4} | settings
    ).train_dataloader()


def player(feed, wins):
    """Plays groups in which `wins(task's number)` episodes succeed."""

    def episode(task, won):
        return make_episode(("a", float(won)), task=task, success=won)

    def play(names, seed):
        tasks = [task for name in names for task in feed.draw(name, seed)]
        counts = [(task, wins(int(task.id.split("/")[1]))) for task in tasks]
        return [
            Group(t, tuple(episode(t, k < n) for k in range(feed.group_size))) for t, n in counts
        ]

    return play


def collect(feed, wins, iteration=0, *, filters=(), rounds=0, buffer=None, scale=1):
    collector = GroupCollector([EnvReward(scale)], filters, rounds, buffer)
    return collector.collect(feed, player(feed, wins), iteration, iteration, Exchange(Ranks()))


def test_compact_filtering_goes_by_termination_and_by_finish_reason():
    cut = make_episode(make_turn(finish_reason="length"))
    episodes = [
        make_episode(("a", 0), termination=why) for why in ("done", "turn_limit", "prompt_limit")
    ]
    group = replace(make_group(), episodes=(*episodes, cut))
    assert CompactFilter()([group])[0].episodes == (episodes[0],)
    assert CompactFilter(["turn_limit"])([group])[0].episodes == (episodes[0], episodes[2], cut)


def test_variance_filtering_keeps_the_most_varied_in_their_order():
    groups = [make_group([("a", 0)], [("a", spread)]) for spread in (2, 0, 9, 1, 3)]
    assert VarianceFilter(0.7)(groups) == [groups[0], groups[2], groups[4]]
    assert VarianceFilter(0.01)(groups) == [groups[2]]


def test_resampling_replaces_flat_groups_with_new_tasks_until_the_batch_is_full():
    collected = collect(make_feed(), lambda number: 2 * (number % 3 == 0), rounds=20)
    assert [is_flat(group) for group in collected.kept] == [False] * 4
    assert len({group.task.id for group in collected.played}) == len(collected.played) > 4
    assert sum(not is_flat(group) for group in collected.played[:-4]) < 4
    hopeless = collect(make_feed(), lambda number: 0, rounds=2)
    assert (len(hopeless.played), len(hopeless.kept)) == (12, 4)


def test_a_success_is_replayed_only_into_a_group_that_failed_and_while_it_is_recent():
    feed, buffer = make_feed(train_tasks=4), ReplayBuffer(Replay(capacity=3, max_age=2))
    first = collect(feed, lambda number: 1, 0, buffer=buffer)
    assert collect(feed, lambda number: 1, 1, buffer=buffer).replayed == first.replayed == 0
    restored = ReplayBuffer(Replay(capacity=3, max_age=2))
    restored.load(buffer.dump())
    failed = collect(feed, lambda number: 0, 3, buffer=restored, scale=5)
    assert sorted([t.reward for t in group.trajectories] for group in failed.kept) == [
        [0, 0, 0, 0], *[[0, 0, 0, 5]] * 3,
    ]  # fmt: skip
    assert failed.replayed == 3
    assert not any(episode.success for group in failed.played for episode in group.episodes)
    assert collect(feed, lambda number: 0, 4, buffer=restored).replayed == 0
    assert (
        collect(
            make_feed(train_tasks=4, env_kwargs={"size": 5}), lambda n: 0, 1, buffer=buffer
        ).replayed
        == 0
    )


def test_the_curriculum_comes_back_to_what_is_sometimes_solved():
    def wins(number):
        return (0, 0, 4, 4, 2)[number % 5]

    shares = []
    for curriculum in (None, Curriculum()):
        feed = make_feed(curriculum=curriculum, groups=10)
        played = [group for step in range(30) for group in collect(feed, wins, step).played]
        shares.append(sum(not is_flat(group) for group in played) / len(played))
    assert shares == pytest.approx([0.2, 0.6], abs=0.1)


def test_a_feed_goes_on_from_its_state_and_forgets_draws_that_were_not_committed():
    whole, resumed = (make_feed(curriculum=Curriculum(), train_tasks=9) for _ in range(2))
    for step in range(3):
        collect(whole, lambda number: number % 5, step)
    expected = whole.draw(LAKE, 3)
    resumed.go_to(whole.position())
    assert resumed.draw(LAKE, 3) == expected


def test_a_pass_takes_each_task_once():
    feed = make_feed(train_tasks=12)
    passes = [[t.id for _ in range(len(feed)) for t in feed.draw(LAKE, 0)] for _ in range(2)]
    assert len(set(passes[0])) == 12
    assert passes[0] != passes[1]
    assert sorted(passes[0]) == sorted(passes[1])


def test_each_environment_keeps_its_share_under_resampling():
    envs = {"easy": EnvShare(LAKE, share=2), "hard": EnvShare(LAKE, {"size": 8})}
    collected = collect(make_feed(env=None, envs=envs, groups=7), lambda n: n % 2, rounds=3)
    assert Counter(group.task.env for group in collected.kept) == {"easy": 5, "hard": 2}
    with pytest.raises(ConfigError, match=r"envs.hard.share comes to none"):
        make_feed(env=None, envs=envs, groups=1)


class Breaks(Reward):
    """It reads the first `after` episodes, and no later one."""

    after = seen = 0

    def __call__(self, episode, trajectory):
        Breaks.seen += 1
        return [1 / (Breaks.seen <= Breaks.after)] * len(trajectory.turns)


@pytest.mark.parametrize(
    ("after", "message"), [(0, r"(?s)no answer could be judged.*Traceback"), (9, "last 2. answers")]
)
def test_a_reward_that_never_works_or_stops_working_ends_the_run(
    lake, monkeypatch, capsys, after, message
):
    monkeypatch.setattr(Breaks, "after", after)
    monkeypatch.setattr(Breaks, "seen", 0)
    monkeypatch.setattr("envhub.lightning_modules.rollouts.collection._MAX_UNREAD", 20)
    rewards = f"--model.rewards=[{__name__}.Breaks]"
    assert lightning(lake(rewards, "--trainer.limit_val_batches=0")) == 1
    assert re.search(message, capsys.readouterr().err)

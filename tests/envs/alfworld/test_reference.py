"""Everything recorded from the original ALFWorld is reproduced."""

import random
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import envhub
from envhub.envs.alfworld.files import game_file
from envhub.envs.alfworld.world.goals import TASK_TYPES
from tests.support.households import ALFWORLD, follow_expert, make, random_command

pytestmark = pytest.mark.reference


def replay(roots, episodes):
    envs = {root.name: make(data_dir=root, split="all") for root in roots.iterdir()}
    played = []
    for episode in episodes:
        env = envs[episode["variant"]]
        observation, info = env.reset(options={"task": episode["task"]})
        played.append((observation, list(info["actions"]), info["success"]))
        for step in episode["steps"][1:]:
            observation, reward, terminated, _, info = env.step(step["action"])
            assert (reward, terminated) == (step["score"], step["done"])
            assert info["valid"] == (observation != "Nothing happens.")
            played.append((observation, list(info["actions"]), info["success"]))
    return played


def recorded(episodes):
    steps = [step for episode in episodes for step in episode["steps"]]
    return [(step["observation"], step["admissible_commands"], step["won"]) for step in steps]


def test_every_transcript_replays_exactly(roots, transcripts):
    assert len(transcripts) > 400
    assert replay(roots, transcripts) == recorded(transcripts)


def test_16_threads_give_the_same_transcripts(roots, transcripts):
    shares = [transcripts[start::8] for start in range(8)] * 2  # each game is in two at once
    game_file._load.cache_clear()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(16) as threads:
            played = list(threads.map(replay, [roots] * 16, shares))
    finally:
        sys.setswitchinterval(interval)
    assert played == [recorded(share) for share in shares]


@pytest.mark.parametrize(
    ("names", "counts"),
    [
        (("val", "valid_seen", "eval_in_distribution"), [35, 13, 27, 16, 25, 24]),
        (("test", "valid_unseen", "eval_out_of_distribution"), [24, 18, 31, 23, 21, 17]),
    ],
)
def test_the_official_counts(roots, names, counts):
    for name in names:
        for folder in (roots / "original", roots / "original/json_2.1.1"):
            tasks = make(data_dir=folder, split=name).unwrapped.tasks
            assert len(tasks) == sum(counts) in (140, 134)
    for task_type, count in zip(TASK_TYPES, counts, strict=True):
        env = make(data_dir=roots / "original", split=names[0], task_types=task_type)
        assert len(env.unwrapped.tasks) == count
        assert env.reset(seed=0)[1]["task_type"] == task_type


@pytest.mark.parametrize(("root", "expert"), [("original", "oracle"), ("patched", "search")])
def test_the_expert_wins_all_474_within_50_steps(roots, root, expert):
    env, wins = make(data_dir=roots / root, split="all", expert=expert), Counter()
    for task in env.unwrapped.tasks:
        env.reset(options={"task": task})
        wins[task.split("/")[0]] += follow_expert(env) is not None
    assert wins == {"valid_seen": 140, "valid_unseen": 134, "valid_train": 200}


@pytest.mark.parametrize("expert", ["oracle", "search"])
def test_the_expert_wins_after_any_walk_unless_it_holds_what_fits_nowhere(roots, expert):
    env, rng = make(data_dir=roots / "patched", split="all", expert=expert), random.Random(0)
    for task in env.unwrapped.tasks:
        _, info = env.reset(options={"task": task})
        for _ in range(rng.randrange(150)):
            *_, info = env.step(random_command(rng, info["actions"]))
        if follow_expert(env, 100) is None:
            held = env.step("inventory")[0].split()[-2]
            game = env.unwrapped.tasks.game(task)
            assert f"{held}type" in game.object_types
            assert not any(f"{held}type" in types for types in game.accepts)


def test_official_data_keeps_the_contract_in_both_dialects(roots):
    for root, put in (("original", "put a 1 in/on b 1"), ("regenerated", "move a 1 to b 1")):
        envhub.check_env(ALFWORLD, data_dir=roots / root, split="test")
        tools = {t.name: t for t in make(data_dir=roots / root, split="val").unwrapped.tools}
        assert tools["put"].action(object="a 1", receptacle="b 1") == put

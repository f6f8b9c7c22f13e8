import copy
import hashlib
import random
from collections import Counter, deque

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv as GymnasiumLake

import envhub
from envhub.envs.puzzles.grid import MOVES, square
from envhub.envs.puzzles.sokoban import SokobanRoom

LAKE, SOKOBAN = "envhub/FrozenLake-v0", "envhub/Sokoban-v0"
SETTINGS = [
    (LAKE, {}),
    (LAKE, {"size": 3, "holes": 0}),
    (LAKE, {"size": 3, "holes": 0.5}),
    (LAKE, {"size": 12, "holes": 0.4, "observation_mode": "local"}),
    (SOKOBAN, {}),
    (SOKOBAN, {"size": 5}),
    (SOKOBAN, {"size": 6, "boxes": 2, "observation_mode": "local"}),
    (SOKOBAN, {"size": 8, "boxes": 3}),
]


def solve(env):
    rewards, done = [], False
    while not done:
        _, reward, terminated, truncated, info = env.step(env.unwrapped.expert_action())
        rewards.append(reward)
        done = terminated or truncated
    return rewards, info


def room(text, **kwargs):
    """A Sokoban environment in the position that a map shows."""
    rows = [row.split() for row in text.split("\n")]

    def cells(letters):
        return frozenset(cell for cell in square(0, len(rows)) if rows[cell[0]][cell[1]] in letters)

    env = gym.make(SOKOBAN, **kwargs)
    env.reset(seed=0)
    [player] = cells("PS")
    env.unwrapped._position = SokobanRoom(
        len(rows), cells("_OX*PS"), cells("O*S"), cells("X*"), player
    )
    return env


@pytest.mark.parametrize(("env_id", "kwargs"), SETTINGS)
def test_every_level_is_solvable_and_in_one_split(env_id, kwargs):
    splits = {}
    for split in ("train", "val", "test"):
        env = gym.make(env_id, split=split, **kwargs)
        for task in env.unwrapped.tasks[:40]:
            _, start = env.reset(options={"task": task})
            assert splits.setdefault(start["anchor"], split) == split
            rewards, info = solve(env)
            assert (start["score"], info["success"], sum(rewards)) == (0, True, pytest.approx(1))
            assert (info["actions"], env.step("up")[4]["valid"]) == ((), False)
    envhub.check_env(env_id, episodes=2, **kwargs)


def test_levels_never_change():
    maps = []
    for env_id, kwargs in SETTINGS:
        env = gym.make(env_id, split="test", **kwargs)
        maps += [env.reset(options={"task": task})[0] for task in env.unwrapped.tasks[:5]]
    assert hashlib.sha256(repr(maps).encode()).hexdigest()[:12] == "10f97ea4bcf5"


def test_the_lake_slips_as_gymnasiums_does():
    env = gym.make(LAKE, size=5, slip=2 / 3)
    for seed in range(5):
        observation, _ = env.reset(seed=seed)
        rows = observation.translate(str.maketrans("P_O", "SFH", " ")).split()
        theirs, start = GymnasiumLake(desc=rows), "".join(rows).index("S")
        for number, move in enumerate(("left", "down", "right", "up")):
            expected, landed = Counter(), Counter()
            for chance, cell, _, ended in theirs.P[start][number]:
                expected[cell, ended] += chance
            for _ in range(600):
                lake = env.unwrapped._position.after(move, env.np_random)
                landed[lake.player[0] * 5 + lake.player[1], lake.ended] += 1 / 600
            assert landed == pytest.approx(expected, abs=0.08)


def test_on_slippery_ice_the_expert_beats_the_shortest_path():
    wins = Counter()
    for seed in range(150):
        for player in ("expert", "shortest"):
            env = gym.make(LAKE, slip=0.5, holes=0.3)
            _, info = env.reset(seed=seed)
            while info["actions"] and env._elapsed_steps < 100:
                lake = env.unwrapped._position
                *_, info = env.step(lake._replace(slip=0.5 * (player == "expert")).best_move())
            wins[player] += info["success"]
    assert wins["expert"] > wins["shortest"] + 10


def test_boxes_are_pushed_one_at_a_time_and_the_reward_follows_the_score():
    env = room("# # # # # #\n# P X O _ #\n# X _ _ _ #\n# X _ _ O #\n# _ _ _ O #\n# # # # # #")
    steps = [env.step(move) for move in ("up", "down", " RIGHT ", "right", "right", "jump")]
    assert [step[0].split("\n")[1] for step in steps] == [
        *["# P X O _ #"] * 2, "# _ P * _ #", *["# _ _ S X #"] * 3,
    ]  # fmt: skip
    assert [step[1] for step in steps] == pytest.approx([0, 0, 1 / 3, -1 / 3, 0, 0])
    assert [step[4]["valid"] for step in steps] == [True] * 5 + [False]


def test_the_sokoban_expert_wins_exactly_where_a_win_is_left():
    def winnable(position):
        seen, queue = {position}, deque([position])
        while queue and not queue[0].ended:
            here = queue.popleft()
            queue += (new := {here.after(move, None) for move in MOVES} - seen)
            seen |= new
        return bool(queue)

    env, rng, outcomes = gym.make(SOKOBAN, boxes=2), random.Random(0), Counter()
    for seed in range(60):
        env.reset(seed=seed)
        for _ in range(rng.randrange(15)):
            env.step(rng.choice([*MOVES]))
        outcomes[winnable(env.unwrapped._position), solve(env)[1]["success"]] += 1
    assert outcomes.keys() == {(True, True), (False, False)}


def test_the_local_views():
    env = room("# # # # #\n# _ _ O #\n# P X _ #\n# _ _ _ #\n# # # # #", observation_mode="local")
    assert env.step("left")[0].split("\n") == [
        "up: floor", "down: floor", "left: wall", "right: box, then floor", "The box is right.",
        "From the box, the target is up and right.",
    ]  # fmt: skip
    env = gym.make(LAKE, size=3, observation_mode="local", render_mode="ansi")
    env.reset(seed=0)
    lake = env.unwrapped._position
    env.unwrapped._position = lake._replace(holes=frozenset({(1, 0)}), goal=(2, 2), player=(0, 0))
    assert env.step("up")[0].split("\n") == [
        "up: edge", "down: hole", "left: edge", "right: ice", "The goal is down and right.",
    ]  # fmt: skip
    assert env.step("down")[:3] == ("You fell into a hole.", 0, True)
    assert env.render() == "_ _ _\nX _ _\n_ _ G"


@pytest.mark.parametrize("env_id", [LAKE, SOKOBAN])
def test_the_picture_shows_what_the_map_does(env_id):
    env, looks = gym.make(env_id, size=6, render_mode="rgb_array"), {}
    for seed in range(10):
        observation, _ = env.reset(seed=seed)
        picture = copy.deepcopy(env).render()
        assert (picture.shape, picture.dtype) == ((192, 192, 3), np.uint8)
        for (row, column), letter in zip(square(0, 6), observation.split(), strict=True):
            tile = picture[32 * row : 32 * row + 32, 32 * column : 32 * column + 32].tobytes()
            assert looks.setdefault(letter, tile) == tile
    assert len(set(looks.values())) == len(looks) >= 4


@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [(LAKE, {"size": 2}), (LAKE, {"holes": 1}), (LAKE, {"slip": "yes"}), (SOKOBAN, {"boxes": 3})],
)
def test_a_setting_past_its_limit_is_refused(env_id, kwargs):
    with pytest.raises(envhub.ConfigError, match=f"{next(iter(kwargs))} must be"):
        gym.make(env_id, **kwargs)

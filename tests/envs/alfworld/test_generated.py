"""Generated households, and all of the environment that needs no recorded data."""

import copy
import hashlib
import random
import re
from collections import Counter

import pytest

from envhub import ConfigError
from envhub.envs.alfworld.generated import rooms
from envhub.envs.alfworld.generated.floor_plans import floor_plans
from envhub.envs.alfworld.world.engine import admissible, apply
from envhub.envs.alfworld.world.expert import Knowledge, next_command
from envhub.envs.alfworld.world.goals import TASK_TYPES
from tests.support.households import follow_expert, make, random_command

SIZES = ("small", "medium", "full")


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("expert", ["oracle", "search"])
def test_the_expert_wins_every_type_from_the_start_and_after_any_walk(size, expert):
    env, rng, wins = make(size=size, split="test", expert=expert), random.Random(0), Counter()
    for task in env.unwrapped.tasks[:120]:
        _, info = env.reset(options={"task": task})
        assert not info["success"]
        assert follow_expert(copy.deepcopy(env))
        for _ in range(rng.randrange(100)):
            *_, info = env.step(random_command(rng, info["actions"]))
        wins[info["task_type"]] += follow_expert(env, 100) is not None
    assert wins == dict.fromkeys(TASK_TYPES, 20)


def test_the_searching_expert_does_not_know_what_it_has_not_seen():
    games, rng, longer = make(split="val").unwrapped.tasks, random.Random(0), 0
    for game in map(games.game, games[:60]):
        state, knowledge, steps = game.start, Knowledge.at_start(game), 0
        shown = set()
        while (move := next_command(game, knowledge)).verb != "look":
            assert move in admissible(game, state).values()
            assert move.verb not in ("take", "use") or move.item in shown
            state, steps = apply(game, state, move), steps + 1
            hidden = [r for r in knowledge.unseen if r != move.receptacle]
            contents = dict(zip(hidden, rng.sample(hidden, len(hidden)), strict=True))
            moved = tuple(state.contents[contents.get(r, r)] for r in range(len(state.contents)))
            elsewhere = knowledge.after(game, move, state._replace(contents=moved))
            knowledge = knowledge.after(game, move, state)
            assert elsewhere == knowledge
            if move.receptacle not in knowledge.unseen:
                shown.update(state.contents[move.receptacle])
        longer += steps > 10
    assert longer > 10  # the oracle never needs that many


@pytest.mark.parametrize("size", SIZES)
def test_test_layouts_are_unseen_and_val_floor_plans_are_those_of_training(size):
    def furniture(split, count):
        games = make(size=size, split=split).unwrapped.tasks
        return {tuple(sorted(games.game(task).receptacles)) for task in games[:count]}

    def pool(unseen):
        every = (layout for room in rooms.ROOMS for layout in floor_plans(room, size, unseen))
        return {tuple(sorted(receptacle.kind for receptacle in layout)) for layout in every}

    assert not pool(True) & pool(False)
    for split in ("train", "val", "test"):
        kinds = {tuple(name.split()[0] for name in names) for names in furniture(split, 60)}
        assert kinds <= pool(split == "test")
    assert size != "small" or {len(names) for names in furniture("train", 60)} == {3, 4}


def test_households_are_as_untidy_as_real_ones():
    games, found = make().unwrapped.tasks, Counter()
    for game in map(games.game, games[:120]):
        homes = Counter(item for items in game.start.contents for item in items)
        found.update(
            shared_location=any(len(here) > 1 for here in game.receptacles_at),
            in_several=max(homes.values()) > 1,
            in_none=len(homes) < len(game.objects),
            astray=any(
                homes[item] == 1 and item not in game.start.lying[game.location_of[r]]
                for r, items in enumerate(game.start.contents)
                for item in items
            ),
            doorless=any(
                kind == "cabinettype" and r not in game.openable
                for r, kind in enumerate(game.receptacle_types)
            ),
            nested=any(game.inner_objects),
            cool=any(game.start.flags),
        )
        found.update({"fridgetype", "sofatype", "bedtype", "toilettype"} & {*game.receptacle_types})
    assert len(found) == 11
    assert min(found.values()) >= 3


def test_generated_tasks_never_change():
    played = []
    for size in SIZES:
        env = make(size=size, split="test")
        for task in env.unwrapped.tasks[:12]:
            played += [env.reset(options={"task": task})[0], follow_expert(env)]
    assert hashlib.sha256(repr(played).encode()).hexdigest()[:12] == "a8d708ec1622"


def test_anchors_follow_the_state_or_the_observation():
    env, published = make(size="medium"), make(size="medium", anchor="observation")
    _, info = env.reset(seed=1)
    walk = next(action for action in info["actions"] if action.startswith("go to"))
    arrived = env.step(walk)[4]["anchor"]
    assert arrived != info["anchor"]
    assert {env.step(action)[4]["anchor"] for action in ("look", "dance", "help")} == {arrived}
    observation, info = published.reset(seed=1)
    assert info["anchor"] == observation
    assert published.step("dance")[4]["anchor"] == "Nothing happens."


def test_undoing_a_move_restores_the_anchor():
    env = make(size="small", task_types="pick_and_place_simple")
    env.reset(seed=0)
    while not (action := env.unwrapped.expert_action()).startswith("take"):
        before = env.step(action)[4]["anchor"]
    assert env.step(action)[4]["anchor"] != before
    assert env.step(re.sub("take (.*) from", r"move \1 to", action))[4]["anchor"] == before


def test_commands_must_be_exact_apart_from_outer_space():
    env = make()
    env.reset(seed=0)
    assert env.step(" inventory\n")[0] == "You are not carrying anything."
    for action in ("Inventory", "inventory.", "go  to shelf 1"):
        observation, reward, *_, info = env.step(action)
        assert (observation, reward, info["valid"]) == ("Nothing happens.", 0, False)


def test_every_admissible_command_has_a_tool():
    env, rng = make(size="medium"), random.Random(0)
    patterns = {re.sub("<.*?>", r"\\w+ \\d+", tool.pattern) for tool in env.unwrapped.tools}
    used = set()
    for seed in range(60):
        _, info = env.reset(seed=seed)
        for _ in range(100):
            *_, info = env.step(action := random_command(rng, info["actions"]))
            used.add(next((p for p in patterns if re.fullmatch(p, action)), action))
    assert used == patterns | {"help"}


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"task_types": ["pick"]}, "task_types"),
        ({"task_types": 3}, "task_types"),
        ({"task_types": []}, "task_types is empty"),
        ({"size": "huge"}, "size must be 'small', 'medium' or 'full', not 'huge'"),
        ({"size": "small", "data_dir": "."}, "leave it out with data_dir"),
        ({"split": "valid_train"}, "needs the official files"),
        ({"split": "dev"}, "split must be 'train', 'val', 'test', 'all', 'valid_seen', "),
        ({"backend": "official"}, "set data_dir"),
    ],
)
def test_a_wrong_argument_is_named(kwargs, message):
    with pytest.raises(ConfigError, match=message):
        make(**kwargs)

"""The original engine as a backend, and as a judge of the native one."""

import copy
import json
import os
import random
import signal
import sys

import pytest

from envhub import ConfigError, DataError, Fault
from envhub.cli import main
from envhub.envs.alfworld.generated.generator import draw_household
from tests.support.households import ALFWORLD, edit, follow_expert, make, random_command

pytestmark = [pytest.mark.official, pytest.mark.reference]


def walk_on_both(data_dir, tasks, steps):
    """Every other move is the expert's, so that walks carry things and go on past a win."""
    rng, anchors = random.Random(0), set()
    native = make(data_dir=data_dir, split="all")
    with make(data_dir=data_dir, split="all", backend="official") as official:
        for task in tasks(native.unwrapped.tasks):
            outcomes = [env.reset(options={"task": task}) for env in (native, official)]
            for _ in range(steps):
                anchors.add(tuple(outcome[-1].pop("anchor") for outcome in outcomes))
                assert outcomes[0] == outcomes[1]
                action = random_command(rng, [*outcomes[0][-1]["actions"], "dance"])
                action = rng.choice([action, action, native.unwrapped.expert_action()])
                outcomes = [env.step(action) for env in (native, official)]
    assert len(anchors) == len(dict(anchors)) == len({theirs for _, theirs in anchors})


@pytest.mark.parametrize("root", ["original", "patched", "regenerated"])
def test_both_engines_agree_on_fresh_walks(roots, root):
    arguments = list(sys.argv)
    walk_on_both(roots / root, lambda tasks: random.Random(root).sample(tasks, 3), steps=60)
    assert sys.argv == arguments


def test_both_engines_agree_on_generated_households(game_file, tmp_path):
    game = json.loads(game_file.read_text())
    goal = game["pddl_problem"][game["pddl_problem"].index("(:goal") :]
    _, thing, _, target, _ = game_file.parents[1].name.split("-")
    for number in range(6):
        facts, wish, _ = draw_household("medium", f"test/pick_heat_then_place_in_recep/{number}")
        if number == 0:  # no official game starts beside a receptacle
            facts["atlocation"] = [("agent", facts["receptacleatlocation"][0][1])]
        kinds = {"agent": "agent"}
        for predicate, columns in {
            "atlocation": ("agent", "location"),
            "receptacleatlocation": ("receptacle", "location"),
            "receptacletype": ("receptacle", "rtype"),
            "objecttype": ("object", "otype"),
            "cancontain": ("rtype", "otype"),
        }.items():
            kinds |= {n: k for row in facts[predicate] for n, k in zip(row, columns, strict=True)}
        kinds |= dict.fromkeys(("sinktype", "sinkbasintype", "fridgetype"), "rtype")
        kinds |= dict.fromkeys(("knifetype", "butterknifetype"), "otype")
        objects = " ".join(f"{name} - {kind}" for name, kind in kinds.items())
        init = " ".join(f"({p} {' '.join(row)})" for p, rows in facts.items() for row in rows)
        wanted = goal.replace(f"{thing}Type", wish[1]).replace(f"{target}Type", wish[2])
        problem = (
            f"(define (problem p) (:domain alfred) (:objects {objects}) (:init {init}) {wanted}"
        )
        path = tmp_path / f"made/train/{wish[0]}-x/{number}" / game_file.name
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(game | {"pddl_problem": problem}))
    walk_on_both(tmp_path / "made", list, steps=120)


def test_it_plays_rules_that_the_native_engine_refuses(game_file, tmp_path, capsys):
    edit(game_file, "grammar", "You arrive at", "You reach")
    with pytest.raises(DataError, match="backend='official'"):
        make(data_dir=tmp_path / "data", split="test").reset()
    with make(data_dir=tmp_path / "data", split="test", backend="official") as env:
        _, info = env.reset()
        assert env.step(info["actions"][0])[0].startswith("You reach cabinet 1.")
        assert follow_expert(env)
        with pytest.raises(ConfigError, match="can't be copied"):
            copy.deepcopy(env)
    flags = ["--data-dir", str(tmp_path / "data"), "--set", "backend=official", "--json"]
    assert main(["eval", ALFWORLD, "--player", "expert", *flags]) == 0
    assert json.loads(capsys.readouterr().out)["success"] == 1


def test_a_crash_is_a_fault_and_a_bad_file_is_named(game_file, tmp_path):
    with make(data_dir=tmp_path / "data", split="test", backend="official") as env:
        first = env.reset()
        os.kill(env.unwrapped._backend._worker._process.pid, signal.SIGKILL)
        with pytest.raises(Fault, match="signal 9"):
            env.step("look")
        assert env.reset() == first
        edit(game_file, "pddl_problem", "(:init", "(:init (")
        with pytest.raises(DataError, match=r"official engine can't play .*game.tw-pddl"):
            env.reset()

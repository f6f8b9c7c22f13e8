import math
import random
from dataclasses import replace

import pytest
import yaml

from envhub.integrations.viewer.curves.overlay import Overlay
from envhub.integrations.viewer.curves.stalls import stalls_of
from envhub.integrations.viewer.viewed_runs import ViewedRuns
from tests.support.charts import write_metrics
from tests.support.toys import make_episode, make_turn
from tests.support.viewed import acted, stored

STEADY = {
    "train/score": 0.4,
    "train/success": 0.4,
    "train/no_signal": 0.3,
    "train/entropy": 1.0,
    "train/loss": 0.1,
    "train/grad_norm": 1,
    "groups/trained": 8,
    "episodes/played": 64,
    **dict.fromkeys(("train/faults", "train/invalid", "train/cut_replies", "groups/replayed"), 0),
}
HOPELESS = {"train/score": 0, "train/success": 0, "train/no_signal": 1}
RISING = [n / 50 for n in range(40)]


def columns_of(changes, length=40):
    """A steady run. A list replaces its last values, and a number all of them."""
    columns = {name: [value] * length for name, value in STEADY.items()}
    for name, new in changes.items():
        new = new if isinstance(new, list) else [new] * length
        columns[name] = columns.get(name, [None] * length)[: length - len(new)] + new
    return columns


def causes_in(columns, imitates=False):
    curves = {
        name: [(step, value) for step, value in enumerate(values, 1) if value is not None]
        for name, values in columns.items()
    }
    return [stall.cause for stall in stalls_of(curves, imitates)]


def notices_of(*folders):
    return Overlay().content(ViewedRuns(folders).runs())["notices"]


@pytest.mark.parametrize(
    ("changes", "causes"),
    [
        ({}, []),
        (HOPELESS, ["all fail"]),
        (HOPELESS | {"train/no_signal": [1] * 4}, []),
        (HOPELESS | {"train/no_signal": [1, 1, 1, 0.9] * 5}, ["all fail"]),
        (HOPELESS | {"groups/replayed": 2}, []),
        (HOPELESS | {"train/cut_replies": 0.9}, ["cut off", "all fail"]),
        (
            {"train/success": 1, "train/no_signal": 1, "train/invalid": 0.6},
            ["all succeed"],
        ),
        ({"train/no_signal": [1] * 5}, ["equal rewards"]),
        ({"groups/trained": [0] * 5}, ["filtered"]),
        ({"train/invalid": 0.7, "train/repetition": 0.6}, ["invalid", "repetition"]),
        ({"train/invalid": 0.7, "train/score": RISING}, []),
        ({"train/invalid": [1 - n / 100 for n in range(40)]}, []),
        ({"train/entropy": [0.01] * 20, "train/no_signal": 0.8}, ["entropy"]),
        ({"train/entropy": [0.01] * 20}, []),
        ({"train/loss": [math.nan]}, ["not finite"]),
        ({"train/grad_norm": [math.inf]}, ["not finite"]),
        ({"train/loss": [math.nan, 0.1]}, []),
        ({"train/faults": 3}, []),
        ({"train/faults": [40] * 5}, ["faults"]),
        ({name: [None] for name in STEADY} | {"train/faults": [64]}, ["faults"]),
    ],
)
def test_each_cause_is_named_and_what_only_resembles_it_is_not(changes, causes):
    assert causes_in(columns_of(changes)) == causes


def test_a_run_that_learns_gets_no_notice_at_any_iteration():
    """Its entropy falls to nearly 0, and for a long time most of its actions are invalid."""
    for seed in range(5):
        rng = random.Random(seed)
        columns = {name: [] for name in (*STEADY, "train/repetition")}
        for step in range(80):
            chance = 0.05 + 0.8 / (1 + math.exp(4 - step / 10))
            wins = [sum(rng.random() < chance for _ in range(8)) for _ in range(16)]
            row = STEADY | dict.fromkeys(("train/score", "train/success"), sum(wins) / 128)
            row["train/no_signal"] = sum(count in (0, 8) for count in wins) / 16
            row["train/invalid"] = row["train/repetition"] = 0.9 - chance + rng.gauss(0, 0.02)
            row["train/entropy"] = 0.9 - chance
            for name, value in row.items():
                columns[name].append(value)
            assert causes_in(columns) == [], (seed, step)


def test_runs_without_rollouts_or_iterations_get_no_notice():
    assert causes_in({"train/loss": [0.5] * 50}) == causes_in({"val/success": [0]}) == []


@pytest.mark.parametrize(
    ("settings", "is_stalled"),
    [
        ({"teacher": {"model": "big", "weight": 1.0}}, False),
        ({"kl": {"reference": "big", "weight": 0.1}}, False),
        ({"teacher": {"model": "big", "weight": 0.0}}, True),
        ({"kl": {"reference": None, "weight": 0.1}}, True),
        ({"kl": "not as we write it"}, True),
    ],
)
def test_a_run_that_imitates_another_model_needs_no_rewards(tmp_path, settings, is_stalled):
    falling = {"train/kl": RISING[::-1], "train/invalid": 0.8, "train/entropy": [0.01] * 20}
    write_metrics(tmp_path, columns_of(HOPELESS | falling))
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"model": {"init_args": settings}}))
    assert bool(notices_of(tmp_path)) == is_stalled


def test_a_student_that_gets_no_closer_to_its_teacher_can_stall_too():
    columns = columns_of({"train/teacher_kl": 2.0, "train/cut_replies": 0.9})
    assert causes_in(columns, imitates=True) == ["cut off"]


@pytest.mark.parametrize(
    ("changes", "episodes"),
    [
        (HOPELESS, [3, 6, 8]),
        ({"train/success": 1, "train/no_signal": 1}, [10]),
        ({"train/invalid": 0.9}, [4]),
        ({"train/cut_replies": 0.9}, [7]),
        ({"train/repetition": 0.9}, [5]),
        ({"train/faults": 60}, [9]),
        ({"groups/trained": 0}, [1]),
        ({"train/entropy": [0] * 20, "train/no_signal": 0.8}, [6, 10]),
    ],
)
def test_a_notice_leads_to_the_groups_that_show_its_cause(tmp_path, changes, episodes):
    def lost(task, *turns):
        return make_episode(*turns, task=acted("", False, task).task)

    played = [
        *(acted("a", won, "mixed") for won in (True, False)),
        acted("a", False, "sloppy"),
        lost("sloppy", make_turn(valid=False)),
        lost("sloppy", *[make_turn()] * 6),
        acted("a", False, "wordy"),
        lost("wordy", make_turn(finish_reason="length")),
        acted("a", False, "lost"),
        replace(acted("a", False, "lost"), termination="fault", score=None),
        *[acted("a", True, "easy")] * 2,
    ]
    stored(write_metrics(tmp_path, columns_of(changes)), *played, iteration=39)
    stored(tmp_path, *played, phase="val", iteration=40)
    stored(tmp_path, *played, iteration=3)
    [notice] = notices_of(tmp_path)
    [stall] = notice["stalls"]
    assert [group["episode"] for group in stall["groups"]] == episodes


def test_a_damaged_run_is_named_and_hides_no_other(tmp_path):
    good = write_metrics(tmp_path / "good", {"train/loss": [1, 2]})
    bad = write_metrics(tmp_path / "bad", {"train/loss": [1, "x"]})
    content = Overlay().content(ViewedRuns([bad, good]).runs())
    [notice] = content["notices"]
    assert (notice["run"], "line 3" in notice["problem"]) == ("bad", True)
    assert [line["name"] for line in content["charts"][0]["series"]] == ["good"]

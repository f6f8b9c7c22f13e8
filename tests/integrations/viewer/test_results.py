"""What the viewer counts, calls a result, and marks on a screen."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envhub.agents import EpisodeStore, Trajectory
from envhub.agents.records.episodes import Termination
from envhub.agents.storage.store import StoreEntry
from envhub.gui.actions import POINTING
from envhub.gui.screen import Screen, ViewNode, find_element
from envhub.integrations.evaluation.reports.folder import ReportFolder
from envhub.integrations.evaluation.reports.results import Results
from envhub.integrations.viewer.listing import EpisodeQuery, page_of
from envhub.integrations.viewer.replays import replays_in
from envhub.integrations.viewer.results import result_of
from envhub.integrations.viewer.tree import tree_of
from envhub.integrations.viewer.turns import episode_json
from tests.support.toys import make_episode, make_turn
from tests.support.viewed import acted, on_screen

LISTED = 'Screen: Notes\n[0] text "at 1,1" at 5,5\n[1] button "Save" at 30,120'


def attempt(seed, won=None, **fields):
    ending = {"termination": "fault", "score": None} if won is None else {}
    return acted("a", bool(won), seed=seed, **ending, **fields)


def game(*scores, player="", moves="aa", **fields):
    """`x` plays `o`, who is `player`."""
    seats = [
        Trajectory((make_turn(action=move),), name, player=who, score=score, success=score > 0.5)
        for name, who, score, move in zip("xo", ("", player), scores, moves, strict=True)
    ]
    success = all(seat.success for seat in seats if not seat.player)
    return replace(make_episode(score=0.5, success=success, **fields), trajectories=tuple(seats))


def shown(turn):
    return episode_json(StoreEntry(1, "train", 1, make_episode(turn)))["turns"][0]


def test_only_the_same_job_seed_and_group_replaces_a_fault():
    twice = [attempt(1), attempt(1), attempt(1, True)]
    repeated = [attempt(2, True), attempt(2, False)]
    others = [attempt(3, job="a"), attempt(3, True, job="b"), attempt(3, True, task="elsewhere")]
    with EpisodeStore(":memory:", create=True) as store:
        store.add([*twice, *repeated, *others])
        store.add([attempt(3, True, job="a")], phase="eval")
        assert replays_in(store) == {1: 3, 2: 3}
        totals = [page_of(store, EpisodeQuery(outcome=o))["total"] for o in ("", "fault")]
        assert totals == [7, 1]


def test_an_evaluations_store_counts_what_its_report_does(tmp_path):
    results = Results(tmp_path)
    (tmp_path / "progress.json").write_text("{}")
    with EpisodeStore(results.store, create=True) as store:  # the whole group was played again
        store.add([attempt(1, True), attempt(2), attempt(1, False), attempt(2)], phase="eval")
        listed = [row["id"] for row in page_of(store, EpisodeQuery())["episodes"]]
    assert sorted(listed) == [outcome.id for outcome in results.outcomes()] == [3, 4]


def test_the_list_and_its_filters_agree_with_the_episodes():
    endings = [(ending, score) for ending in get_args(Termination) for score in (None, 0.0)]
    episodes = [make_episode(termination=ending, score=score) for ending, score in endings]
    episodes += [game(1, 0), game(0, 1, player="random"), acted("a", True)]
    with EpisodeStore(":memory:", create=True) as store:
        store.add(episodes, phase="train")
        store.query("UPDATE episodes SET episode = 'damaged' WHERE id = 1")
        rows = page_of(store, EpisodeQuery())["episodes"][::-1]
        assert [row["result"]["word"] for row in rows] == [result_of(e).word for e in episodes]
        faults = page_of(store, EpisodeQuery(outcome="fault"))["episodes"][::-1]
        assert [row["id"] for row in faults] == [n for n, e in enumerate(episodes, 1) if e.faulted]


@pytest.mark.parametrize(
    ("episode", "result"),
    [
        (game(1, 0), ("x won", "first")),
        (game(0, 1), ("o won", "other")),
        (game(0.5, 0.5), ("draw", "draw")),
        (game(1, 0, player="random"), ("x won", "good")),
        (game(0, 1, player="random"), ("o (random) won", "bad")),
        (game(0.5, 0.5, player="random"), ("draw", "mixed")),
        (game(0.7, 0.6), ("success", "good")),
        (game(0, 0), ("failure", "bad")),
        (game(0, 1, player="random", termination="error"), ("failure", "bad")),
        (game(1, 0, termination="fault"), ("fault", "")),
        (make_episode(score=None), ("unscored", "")),
    ],
)
def test_results(episode, result):
    assert result_of(episode) == result


def test_in_self_play_the_best_branch_is_the_best_for_the_seat_that_chose():
    episodes = game(1, 0, moves="ab"), game(0, 1, moves="ac"), game(1, 0, moves="db")
    tree = tree_of([StoreEntry(n, "train", 1, episode) for n, episode in enumerate(episodes, 1)])
    assert [branch["episodes"] for branch in tree["branches"]] == [[3], [1, 2]]
    assert [branch["episodes"] for branch in tree["branches"][1]["branches"]] == [[2], [1]]
    assert (tree["decisive"], tree["branches"][1]["decisive"]) == (True, True)


@pytest.mark.parametrize("action_type", [*POINTING, "input_text", "swipe", "scroll"])
def test_an_index_is_marked_like_its_elements_centre(action_type):
    action = {"action_type": action_type, "text": "x", "direction": "up"}
    by_index = shown(on_screen(LISTED, index=1, **action))
    assert by_index["screenshot"] == shown(on_screen(LISTED, x=30, y=120, **action))["screenshot"]
    assert by_index["screenshot"]["ring"] == (30, 120)
    assert by_index["label"].startswith(f'{action_type} [1] button "Save"')
    for nowhere in ({"index": 2}, {"index": -1}, {"x": 500, "y": 0}):
        assert "ring" not in shown(on_screen(LISTED, **action, **nowhere))["screenshot"]


def test_an_index_names_an_element_of_the_latest_screen():
    screens = f'(1) {LISTED}\n\n(2) Screen: Home\n[0] button "Notes" at 7,8'
    turn = on_screen(screens, action_type="click", index=0)
    assert shown(replace(turn, action=f"{turn.action} || x"))["screenshot"]["ring"] == (7, 8)
    assert find_element(screens, 1) is None


@given(st.lists(st.text('a\n\r" [0]t,1', min_size=1) | st.just("x at 1,2\n[0] y")), st.booleans())
def test_each_described_element_is_found_again(labels, centres):
    nodes = (ViewNode((n, 0, 3 * n + 2, 10), text=label) for n, label in enumerate(labels))
    screen = Screen("App", ViewNode((0, 0, 99, 99), children=tuple(nodes)))
    text = screen.describe(centres)
    found = [find_element(text, index) for index in range(len(labels))]
    assert [element.line for element in found] == text.split("\n")[1:]
    assert [e.centre for e in found] == [n.centre if centres else None for n in screen.elements]


def test_a_report_of_format_1_is_still_shown(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "stored/v1/pipeline/eval", tmp_path / "eval")
    (tmp_path / "eval/report.html").touch()
    folder = ReportFolder(tmp_path / "eval")
    assert folder.has_report
    [results] = folder.index().values()
    with EpisodeStore(results.store, read_only=True) as store:
        words = [row["result"]["word"] for row in page_of(store, EpisodeQuery())["episodes"]]
        assert words[::-1] == [result_of(episode).word for episode in store.episodes()] != []

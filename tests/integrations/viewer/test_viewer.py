import math
import sqlite3
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import httpx
import pytest

from envhub import DataError
from envhub.agents import ChatRecord, EpisodeStore, Image, Message, Task, Trajectory
from envhub.agents.storage.store import StoreEntry
from envhub.cli import main
from envhub.integrations.viewer.listing import MAX_GROUP, group_of
from envhub.integrations.viewer.tree import tree_of
from envhub.integrations.viewer.turns import episode_json
from tests.support.pages import MARKUP, fetch, viewing
from tests.support.toys import make_episode, make_turn
from tests.support.viewed import SCREEN, acted, on_screen


@pytest.fixture
def run(tmp_path):
    """Episodes 1 to 3 are a group, 4 is full of markup, 5 has screenshots, and 120 more follow."""
    prompt = Message("system", "Be brief."), Message("user", MARKUP, (SCREEN,))
    chat = ChatRecord(suffix=prompt, reply=Message("assistant", MARKUP))
    texts = dict.fromkeys(("observation", "reply", "action"), MARKUP)
    marked = make_episode(
        make_turn(**texts, reward=0.25, advantage=-1.5, chat=chat),
        task=Task(MARKUP, MARKUP),
        **dict.fromkeys(("instruction", "task_type", "last_observation", "error"), MARKUP),
    )
    tap = on_screen(action_type="click", x=25, y=150)
    swipe = on_screen(action_type="swipe", direction="up", x=50, y=100)
    group = [acted("abc", True), acted("abd", False), acted("abde", False)]
    faulted = replace(acted("a", False, "lost"), termination="timeout", score=None)
    with EpisodeStore(tmp_path / "run é" / "episodes.sqlite", create=True) as store:
        store.add([*group, marked, make_episode(tap, swipe)], phase="train", iteration=1)
        store.add(
            [acted("a", n % 3 == 0, f"100%_{n}") for n in range(119)], phase="val", iteration=2
        )
        store.add([faulted], phase="train", iteration=2)
    header = '"train/' + MARKUP.replace('"', '""') + '"'
    (store.path.parent / "metrics.csv").write_text(f"step,train/score,{header}\n1,0.25,1\n")
    return store.path.parent


def get(url, route, status=200, **query):
    response = fetch(url, route, **query)
    assert response.status_code == status, response.text
    return response.json()


def test_filters_and_pages(run):
    with viewing(run) as url:
        for query, total in [
            ({}, 125),
            ({"outcome": "success"}, 41),
            ({"outcome": "failure", "phase": "train"}, 4),
            ({"outcome": "fault"}, 1),
            ({"iteration": 2}, 120),
            ({"iteration": 0}, 0),
            ({"task": "%_11"}, 10),
            ({"task": "' OR 1 --"}, 0),
        ]:
            assert get(url, "api/episodes", **query)["total"] == total
        assert get(url, "api/episodes")["phases"] == {"train": 2, "val": 2}
        pages = [get(url, "api/episodes", page=page)["episodes"] for page in (1, 2, 99)]
        assert [row["id"] for rows in pages for row in rows] == [*range(125, 0, -1)]


def test_bad_requests_and_other_hosts_are_refused(run):
    with viewing(run) as url:
        assert (
            "iteration must be less than"
            in get(url, "api/episodes", 400, iteration="9" * 30)["error"]
        )
        assert "outcome" in get(url, "api/episodes", 400, outcome="won")["error"]
        for route in ("api/episode", "api/group", "api/prompt"):
            assert "no episode 999" in get(url, route, 404, episode=999)["error"]
        assert "no turn" in get(url, "api/prompt", 404, episode=1, turn=0)["error"]
        assert "no such" in get(url, "api/episodes", 404, store="../other.sqlite")["error"]
        for path in ("/..%2Froutes.py", "/metrics.csv", "/report.html"):
            assert fetch(url, path).status_code == 404
        for host, status in [("localhost:9", 200), ("127.0.0.1.invalid", 403), ("a.invalid", 403)]:
            response = fetch(url, "api/overview", headers={"Host": host})
            assert response.status_code == status
            assert "default-src 'none'" in response.headers["Content-Security-Policy"]
        assert httpx.post(url, trust_env=False).status_code == 501


def test_nothing_of_a_run_is_served_without_its_viewers_token(run):
    routes = ["", "api/overview", "api/curves", "api/episodes", "api/episode", "api/group"]
    routes += ["api/prompt", "api/image"]
    query = {"episode": 4, "turn": 1, "digest": SCREEN.digest}
    with viewing(run) as url, viewing(run) as other:
        for route in routes:
            response = fetch(url, route, **query)
            assert (response.status_code, response.cookies) == (200, {})
            for token in ("", "é", httpx.URL(other).params["token"]):
                assert "envhub view" in get(url, route, 403, token=token, **query)["error"]
        assert fetch(url, "report.html", token="").status_code == 403
        assert fetch(url, "api/overview.js", token="").status_code == 404


def test_odd_stored_values_do_no_harm(tmp_path):
    image = Image(b"<script></script>", "text/html")
    turn = make_turn(image=image, advantage=math.nan, reply="\ud800")
    with EpisodeStore(tmp_path / "odd", create=True) as store:
        store.add([make_episode(turn, seed=2**80)])
    with viewing(store.path) as url:
        [shown] = get(url, "api/episode", episode=1)["turns"]
        assert (shown["advantage"], shown["reply"], shown["screenshot"]) == ("NaN", "\ud800", None)
        served = fetch(url, "api/image", digest=image.digest)
        assert served.headers["Content-Type"] == "application/octet-stream"


def test_a_store_is_only_read_even_after_its_writer_was_killed(run):
    path = run / "episodes.sqlite"
    before = path.read_bytes()
    crash = (
        "import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1]); "
        "db.execute('PRAGMA cache_size = 1'); db.execute('DELETE FROM episodes WHERE id > 2'); "
        "os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", crash, path], check=True)
    with EpisodeStore(path, read_only=True) as store:
        assert len(store) == 125
        with pytest.raises(DataError, match="readonly"):
            store.add([make_episode()])
    assert path.read_bytes() == before


def test_what_can_not_be_viewed_is_named(run, capsys):
    sqlite3.connect(run / "empty.sqlite").close()
    with viewing(run) as url:
        for args, cause in [
            ([run / "metrics.csv" / "below"], "Not a directory"),
            ([run, Path(__file__).parent], "is not the folder of a run"),
            ([run / "metrics.csv"], "not a database"),
            ([run / "empty.sqlite"], "not an episode store"),
            ([run, "--port", httpx.URL(url).port], "another --port"),
        ]:
            assert main(["view", *map(str, args)]) in (1, 2)
            assert cause in capsys.readouterr().err


def test_a_group_is_one_start_state_in_one_iteration():
    episode = acted("a", True)
    others = [replace(episode, task=t) for t in (Task("toy", "fork", 1), Task("other", "fork"))]
    with EpisodeStore(":memory:", create=True) as store:
        store.add([episode, *others, episode], phase="train", iteration=1)
        store.add([episode], phase="val", iteration=1)
        last = store.add([episode] * 200, phase="train", iteration=2)[-1]
        assert group_of(store, 4) == ([1, 4], 2)
        assert group_of(store, last) == ([*range(last - MAX_GROUP + 1, last + 1)], 200)


def test_the_tree_parts_where_actions_or_states_do_and_marks_what_mattered():
    def outline(branch):
        mark = "!" * branch["decisive"] + "".join(str(end["id"]) for end in branch["end"])
        below = "".join(f"({outline(child)})" for child in branch["branches"])
        return "".join(step["label"] for step in branch["steps"]) + mark + below

    slipped = make_episode(make_turn("", action="a"), make_turn("elsewhere", action="b"))
    faulted = replace(acted("abcx", False), termination="fault", score=None)
    episodes = acted("abd", False), acted("abde", False), acted("abc", True), slipped, faulted
    tree = tree_of([StoreEntry(n, "train", 1, episode) for n, episode in enumerate(episodes, 1)])
    assert outline(tree) == "a!(b!(c3(x5))(d1(e2)))(b4)"
    assert (tree["successes"], tree["score"]) == (1, 0.25)


def test_a_games_turns_are_shown_in_the_order_of_play():
    x = Trajectory((make_turn(clock=0), make_turn(clock=2)), "x")
    o = Trajectory((make_turn(clock=1),), "o", player="random")
    shown = episode_json(StoreEntry(1, "train", 1, replace(make_episode(), trajectories=(x, o))))
    assert [turn["speaker"] for turn in shown["turns"]] == ["x", "o (random)", "x"]


def test_viewing_and_reporting_import_neither_torch_nor_a_web_framework():
    code = (
        "import sys, envhub.cli.commands.view, envhub.comparison.runner; "
        "sys.exit(bool({'torch', 'fastapi'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.browser
def test_in_a_browser_markup_stays_text_and_no_request_leaves(run, page):
    with viewing(run) as url:
        page.open(url)
        assert page.until("figcaption b") == ["score", MARKUP]
        page.find("#to-episodes").click()
        page.until(".row")
        page.find("[name=task]").send_keys("<scr")
        assert page.until(".row b", lambda rows: len(rows) == 1) == [MARKUP]
        page.find(".row").click()
        page.find(".turn summary").click()
        assert page.until(".prompt pre") == ["Be brief.", MARKUP]
        assert set(page.each("#episode h2, .instruction, .texts > pre, .turn code")) == {MARKUP}
        assert page.each(".turn .badge") == ["reward +0.25", "advantage -1.5"]
        assert page.until("img", all, "node.naturalWidth") == [100]
        assert (page.driver.title, len(page.each("script"))) == ("run é · EnvHub", 1)
        assert page.complaints() == []
        requests = page.requests()
        assert len(requests) > 10
        assert all(request.startswith(url.partition("?")[0]) for request in requests)


@pytest.mark.browser
def test_in_a_browser_pages_the_tree_and_drawn_actions(run, page):
    with viewing(run) as url:
        page.open(f"{url}#tab=episodes&page=2&episode=2")
        assert page.until(".branch > .badge") == ["1 of 3", "1 of 1", "0 of 2", "0 of 1"]
        assert page.each(".branch:has(em) code") == ["1a", "2b"]
        page.find("#pages a:last-child").click()
        page.until(".row", lambda rows: len(rows) == 25)
        page.find(".ends .good").click()
        page.until("#episode .badge", lambda badges: badges[:1] == ["success"])
        assert page.each("#pages span") == ["125 episodes · page 3 of 3"]
        page.find(".row[href$='episode=5']").click()
        page.until(".screen img", lambda widths: widths == [100, 100], "node.naturalWidth")
        picture, ring, _, start = page.each(
            ".screen img, .mark circle", "node.getBoundingClientRect().toJSON()"
        )
        across = ((ring["left"] + ring["right"]) / 2 - picture["left"]) / picture["width"]
        down = ((ring["top"] + ring["bottom"]) / 2 - picture["top"]) / picture["height"]
        assert (across, down) == pytest.approx((0.25, 0.75), abs=0.01)
        [arrow] = page.each(".mark path", "node.getBoundingClientRect().toJSON()")
        assert arrow["top"] < start["top"] < arrow["bottom"]


@pytest.mark.browser
def test_in_a_browser_a_run_fills_in_while_it_is_open(tmp_path, page):
    (tmp_path / "config.yaml").touch()
    (tmp_path / "metrics.csv").write_text("step,train/loss\n1,3\n")
    with viewing(tmp_path) as url:
        page.open(url)
        assert page.until(".legend span") == ["train 3"]
        assert page.each("nav a:not([hidden])") == ["Curves"]
        with EpisodeStore(tmp_path / "episodes.sqlite", create=True) as store:
            store.add([acted("a", True)])
        (tmp_path / "metrics.csv").write_text("step,train/loss\n1,3\n2,2\n")
        page.until(".legend span", lambda legend: legend == ["train 2"])
        assert page.each("nav a:not([hidden])") == ["Curves", "Episodes"]

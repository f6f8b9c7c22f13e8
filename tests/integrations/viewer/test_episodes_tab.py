"""The list and the open episode, in a real browser."""

from dataclasses import replace

import gymnasium as gym
import pytest

from envhub import Fault, TextEnv
from envhub.agents import (
    ChatRecord,
    EnvPool,
    EpisodeStore,
    ExpertPlayer,
    Message,
    MultiAgent,
    RandomPlayer,
    RolloutEngine,
    Task,
)
from envhub.cli import main
from envhub.gui.actions import Action
from envhub.images import Image
from envhub.registry import make
from tests.support.pages import MARKUP, fetch, viewing
from tests.support.toys import make_episode, make_turn
from tests.support.viewed import SCREEN, acted, on_screen, stored

pytestmark = pytest.mark.browser

BOXES = "#filters [name]:not([name=store])"
BOUNDS = "node.getBoundingClientRect().toJSON()"


class Shaky(TextEnv):
    """Each step takes the next of `fates`: a reward, or None for a fault."""

    tasks = ("only",)
    fates = iter(())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return "go", {"actions": ("a",)}

    def step(self, action):
        if (reward := next(Shaky.fates)) is None:
            raise Fault("the device is gone")
        return "end", reward, True, False, {}


gym.register("Shaky-v0", Shaky, disable_env_checker=True)


def shake(command, fates, *flags):
    """Run an `envhub` command on a group of four episodes, and return its exit status."""
    Shaky.fates = iter(fates)
    group = ["--player", "random", "--split", "all", "--group-size", 4, "--retries", 0]
    return main(
        [
            command,
            "Shaky-v0",
            *map(str, [*group, "--concurrency", 1, "--isolation", "thread", *flags]),
        ]
    )


def lists(page, *ids):
    page.shows(".row", [*ids], r"Number(node.textContent.match(/#(\d+)/)[1])")


def test_back_and_forward_restore_each_view_with_its_boxes(tmp_path, page):
    stored(tmp_path, acted("a", True, "lake"), acted("b", False, "lake"), acted("c", False, "sea"))
    with viewing(tmp_path) as url:
        page.open(f"{url}#tab=episodes&outcome=success&episode=1")
        lists(page, 1)
        page.find("[name=outcome]").send_keys("failure")
        lists(page, 3, 2)
        page.find("[name=task]").send_keys("lak")
        lists(page, 2)
        page.driver.back()  # one step for all three letters, with the cursor still in the box
        lists(page, 3, 2)
        assert page.each(BOXES, "node.value") == ["", "failure", "", ""]
        page.driver.back()
        lists(page, 1)
        assert page.each(BOXES, "node.value") == ["", "success", "", ""]
        assert page.each("#episode h2") == ["lake"]
        page.driver.forward()
        page.driver.forward()
        lists(page, 2)
        assert page.each(BOXES, "node.value") == ["lak", "failure", "", ""]


@pytest.mark.heavy
def test_the_boxes_show_filters_that_fit_nothing_or_are_wrong(tmp_path, page):
    with viewing(stored(tmp_path, acted("a", True))) as url:
        page.open(f"{url}#tab=episodes&phase=val&iteration=0")
        page.until("#rows .empty")
        assert page.each(BOXES, "node.value") == ["", "", "val", "0"]
        page.find("#rows a").click()
        lists(page, 1)
        page.find("[name=iteration]").send_keys("-1")
        page.until("#rows", lambda rows: "iteration must be" in rows[0])
        assert page.each(".row") == []


@pytest.mark.parametrize("command", ["eval", pytest.param("rollout", marks=pytest.mark.heavy)])
def test_faults_that_were_played_again_are_not_counted(tmp_path, page, command):
    path = tmp_path / "out"
    flags = ["--report", path] if command == "eval" else ["--output", path, "--resume"]
    shake(command, [None, None, None, 1.0], *flags)
    assert shake(command, [1.0, 0.0, 1.0], *flags) == 0
    with viewing(path) as url:
        page.open(f"{url}#tab=episodes&episode=4")
        page.shows(".branch > .badge", ["3 of 4"])
        assert page.each(".tree summary") == ["Its group's 4 episodes, from the same start"]
        lists(page, 7, 6, 5, 4)
        assert page.each("#pages span") == ["4 episodes · page 1 of 1"]
        assert fetch(url, "api/episodes", outcome="fault").json()["total"] == 0
        page.find("#replayed a").click()
        lists(page, 3, 2, 1)
        page.find(".row").click()
        page.shows("#episode .notice a", ["#7"])
        assert page.each(".branch > .badge") == ["3 of 4"]


def test_the_pane_follows_its_group_a_new_run_and_an_unknown_episode(tmp_path, page):
    (tmp_path / "config.yaml").touch()
    with viewing(stored(tmp_path, acted("a", True), acted("b", False))) as url:
        page.open(f"{url}#tab=episodes&episode=1")
        page.shows(".tree > ul > li > .branch > .badge", ["1 of 2"])
        with EpisodeStore(tmp_path / "episodes.sqlite") as store:  # it stays open, as in a run
            for total in (3, 4):
                store.add([acted("a", True)], phase="train", iteration=1)
                page.shows(".tree > ul > li > .branch > .badge", [f"{total - 1} of {total}"])
        other = stored(tmp_path / "other", acted("z", False, "another task"))
        (other / "episodes.sqlite").replace(tmp_path / "episodes.sqlite")
        page.shows("#episode h2", ["another task"])
        page.driver.execute_script("location.hash = 'tab=episodes&episode=2'")
        page.shows("#episode", ["There is no episode 2."])
        stored(tmp_path, acted("a", True, "at last"))
        page.shows("#episode h2", ["at last"])
        page.driver.execute_script("location.hash = 'tab=episodes&store=gone&episode=2'")
        page.until("#episode, #rows", lambda both: all("no such episodes" in t for t in both))
        assert page.each("[name=store]", "node.checkVisibility() && node.value") == ["gone"]


@pytest.mark.heavy
def test_a_page_hides_its_run_once_another_viewer_has_its_port(tmp_path, page):
    with viewing(stored(tmp_path, acted("a", True))) as url:
        page.open(f"{url}#tab=episodes&episode=1")
        page.shows("#episode h2", [True], "node.checkVisibility()")
    port = int(url.split(":")[2].split("/")[0])
    with viewing(stored(tmp_path / "other", acted("b", False)), port=port):
        page.until("#problem", lambda problem: "token" in problem[0])
        assert not any(page.each("#episode h2, .row", "node.checkVisibility()"))


def test_a_failed_evaluation_leaves_no_report_beside_its_episodes(tmp_path, page):
    assert shake("eval", [1.0] * 4, "--report", tmp_path) == 0
    old = {path: path.read_bytes() for path in tmp_path.glob("report.*")}
    with viewing(tmp_path) as url:
        page.open(url)
        page.shows("#to-report", [False], "node.hidden")
        assert shake("eval", [None] * 4, "--report", tmp_path, "--seed", 1) == 1
        page.shows("#to-report", [True], "node.hidden")
        page.until("aside .notice:not([hidden])", lambda notes: "no report" in "".join(notes))
        assert not any(path.exists() for path in old)
        assert {path.read_bytes() for path in tmp_path.glob("report.outdated.*")} == {*old.values()}
        for path, content in old.items():  # as an earlier version of EnvHub left them
            path.write_bytes(content)
        assert fetch(url, "report.html").status_code == 404
        assert shake("eval", [0.0] * 4, "--report", tmp_path, "--seed", 1) == 0
        page.shows("#to-report, aside .notice", [False, True], "node.hidden")
        assert {*tmp_path.glob("report.*")} == {*old}


@pytest.mark.heavy
def test_a_tap_by_index_has_a_ring_on_its_element(tmp_path, page):
    with make("envhub/Mobile-v0") as env:
        observation, _ = env.reset(seed=0)
        (x, y), (width, height) = env.unwrapped.screen.elements[3].centre, env.unwrapped.size
    seen = {"observation": observation["text"], "image": Image.of(observation["image"])}
    stored(tmp_path, make_episode(make_turn(**seen, action=str(Action("click", index=3)))))
    with viewing(tmp_path) as url:
        page.open(f"{url}#episode=1")
        page.until(".mark circle")
        shot, ring = page.each(".screen img, .mark circle", BOUNDS)
        across = (ring["x"] + ring["width"] / 2 - shot["x"]) / shot["width"]
        down = (ring["y"] + ring["height"] / 2 - shot["y"]) / shot["height"]
        assert (across * width, down * height) == pytest.approx((x, y), abs=2)
        assert page.each(".turn mark") == [observation["text"].split("\n")[4]]


@pytest.mark.heavy
def test_a_game_says_who_won(tmp_path, page):
    with EnvPool("envhub/TicTacToe-v0") as envs:
        tasks = envs.sample_tasks(1)
        run = RolloutEngine().run
        [group] = run(MultiAgent(envs, RandomPlayer()), tasks, group_size=16)
        [lost] = run(MultiAgent(envs, RandomPlayer(), seats={"player_1": "expert"}), tasks)
        [drawn] = run(MultiAgent(envs, ExpertPlayer()), tasks)
    words = {1: "player_1 won", 0.5: "draw", 0: "player_2 won"}
    results = [words[episode.trajectories[0].score] for episode in group.episodes]
    assert {"player_1 won", "player_2 won"} <= {*results}
    stored(tmp_path, *group.episodes)
    stored(tmp_path, *lost.episodes, *drawn.episodes, phase="val")
    with viewing(tmp_path) as url:
        page.open(f"{url}#episode=1")
        page.shows(".row > span", ["draw", "player_1 (expert) won", *reversed(results)])
        assert page.until("#episode .heading .badge")[0] == results[0]
        tally = page.each(".tree > ul > li > .branch > .badge")
        assert sorted(tally) == sorted(f"{word} {results.count(word)}" for word in {*results})
        assert sorted(page.each(".ends a")) == sorted(
            f"#{number} · {word}" for number, word in enumerate(results, 1)
        )
        assert page.each(".branch em")


@pytest.mark.heavy
def test_a_live_update_keeps_the_focus_and_what_was_opened(tmp_path, page):
    chat = ChatRecord(suffix=(Message("user", "Go."),), reply=Message("assistant", "x"))
    stored(tmp_path, acted("a", True), make_episode(make_turn(chat=chat), task=Task("toy", "fork")))
    with viewing(tmp_path) as url:
        page.open(f"{url}#tab=episodes&episode=2")
        page.find(".turn summary").click()
        page.until(".prompt pre")
        for count, selector in enumerate([".row.current", ".ends a", ".turn summary"], 3):
            page.find(selector).send_keys("")
            before = page.each(":focus")
            stored(tmp_path, acted("a", True))
            page.until(".ends a", lambda ends, count=count: len(ends) == count)
            page.until(".row", lambda rows, count=count: len(rows) == count)
            assert page.each(":focus") == before != []
        assert page.each(".prompt pre") == ["Go."]

        page.find(".row.current").send_keys("")
        page.press("DOWN", "ENTER")
        page.until(".place small", lambda place: place[0].startswith("#1 "))
        stored(tmp_path, *[acted("a", True, "newer")] * 120)  # these push it off the page
        page.shows("#pages span", ["125 episodes · page 3 of 3"])
        assert page.each(":focus", "node.matches('.row.current')") == [True]
        page.find("#pages a").send_keys("")
        for number in (2, 1):
            page.press("ENTER")
            page.shows("#pages span", [f"125 episodes · page {number} of 3"])
        assert page.each(":focus") == ["‹ Newer"]  # noqa: RUF001


@pytest.mark.heavy
def test_the_keyboard_enlarges_screenshots_and_steps_through_them(tmp_path, page):
    shown = Message("user", "Look.", (SCREEN,))
    chat = ChatRecord(suffix=(shown,), reply=Message("assistant", "x"))
    first = replace(on_screen(action_type="click", x=25, y=150), chat=chat)
    stored(tmp_path, make_episode(first, on_screen(action_type="input_text", text=MARKUP)))
    with viewing(tmp_path) as url:
        page.open(f"{url}#episode=1")
        page.find(".screen button").send_keys("")
        page.press("ENTER")
        page.shows("dialog[open] h3", ["Turn 1: click 25 150"])
        page.until("dialog img", lambda heights: heights[0] > 700, "node.height")
        shot, ring = page.each("dialog img, dialog .mark circle", BOUNDS)
        down = (ring["y"] + ring["height"] / 2 - shot["y"]) / shot["height"]
        assert (down, shot["height"] / shot["width"]) == pytest.approx((0.75, 2), abs=0.01)
        assert shot["bottom"] <= 860
        page.press("RIGHT", "RIGHT")
        page.shows("dialog[open] h3", [f"Turn 2: input_text {MARKUP}"])
        page.press("ESCAPE")
        page.shows(".turn", [False, True], "node.matches(':focus-within')")
        page.find(".turn summary").click()
        page.find(".prompt button").click()
        page.until("dialog[open] img", lambda heights: heights and heights[0] > 700, "node.height")
        page.driver.back()
        page.shows("dialog[open]", [])


def test_a_turns_own_info_is_shown_as_text(tmp_path, page):
    info = {MARKUP: MARKUP, "cart": {"id": 2**70, "items": ["é", None]}, "note": ""}
    stored(tmp_path, make_episode(make_turn(info=info), make_turn(), submission=MARKUP))
    with viewing(tmp_path) as url:
        page.open(f"{url}#episode=1")
        page.shows(".info dt", [MARKUP, "cart.id", "cart.items", "note"])
        assert page.each(".info dd") == [MARKUP, str(2**70), '["é", null]', '""']
        assert page.each("#episode pre")[-1] == MARKUP
        assert (len(page.each(".info")), page.each("#episode :is(img, script)")) == (1, [])


@pytest.mark.heavy
def test_a_long_observation_can_be_read_whole(tmp_path, page):
    lines = "\n".join(f"line {n}" for n in range(200))
    turns = make_turn(observation=lines), make_turn(observation="word " * 5000)
    stored(tmp_path, *[make_episode(*turns, make_turn(observation="short\n" * 20))] * 2)
    is_cut = "node.scrollHeight > node.clientHeight"
    with viewing(tmp_path) as url:
        page.open(f"{url}#episode=1")
        page.shows(".turn pre:not(.reply)", [True, True, False], is_cut)
        page.find(".turn .more").send_keys("")
        assert page.each(":focus") == ["Show all 200 lines"]
        page.press("ENTER")
        page.shows(".turn pre:not(.reply)", [False, True, False], is_cut)
        page.find("#whole").click()
        page.find(".row").click()
        page.until(".place small", lambda place: place[0].startswith("#2 "))
        assert not any(page.each("#episode pre", is_cut))

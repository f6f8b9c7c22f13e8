import math
import subprocess
import sys

import pytest

from envhub.agents import EpisodeStore
from envhub.integrations.evaluation.reports.curves import read_curves
from envhub.integrations.evaluation.reports.figures import CheckpointOutcomes, make_report
from envhub.integrations.evaluation.reports.folder import ReportFolder
from envhub.integrations.evaluation.reports.training_charts import series_of
from envhub.integrations.sweeps.folder import RunStatus, SettingEntry, SweepFolder, SweepIndex
from envhub.integrations.viewer.curves import overlay
from envhub.integrations.viewer.viewed_runs import ViewedRuns, stores_of
from tests.support.charts import chart, mouse_at, painted, read_point, tip, write_metrics
from tests.support.pages import MARKUP, fetch, viewing
from tests.support.viewed import acted, stored

SHOWN = ".chart:not([hidden]) figcaption b"
STALLED = {"train/success": [0] * 6, "train/no_signal": [1] * 6}


def make_sweep(path, *settings):
    sweep = SweepFolder(path)
    entries = [SettingEntry(name, f"setting-{n}") for n, name in enumerate(settings)]
    sweep.write_index(SweepIndex(entries, [0, 1]))
    return sweep


def test_runs_get_names_that_tell_them_apart(tmp_path):
    def names(*paths):
        return [run.name for run in ViewedRuns([tmp_path / path for path in paths]).runs()]

    for path in ("a/rl", "a/sft", "b/rl"):
        stored(tmp_path / path, acted("a", True))
    make_sweep(tmp_path / "grid", "GRPO")
    assert names("a/rl", "a/sft", "a/../a/rl", "later") == ["rl", "sft", "later"]
    assert names("a/rl", "b/rl") == ["a/rl", "b/rl"]
    assert names("a") == ["rl", "sft"]
    assert names("grid") == ["GRPO, seed 0", "GRPO, seed 1"]
    assert names("b", "grid") == ["b/rl", "grid/GRPO, seed 0", "grid/GRPO, seed 1"]
    paths = [tmp_path / "a/rl", tmp_path / "b/rl/episodes.sqlite"]
    assert [*stores_of(ViewedRuns(paths).runs())] == ["rl", "episodes.sqlite"]


@pytest.mark.heavy
def test_the_command_says_what_it_waits_for_and_creates_nothing(tmp_path):
    paths = [write_metrics(tmp_path / "a", {"loss": [1]}), tmp_path / "runs" / "b"]
    command = [sys.executable, "-m", "envhub", "view", *paths, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            url = viewer.stdout.readline().split()[1]
            assert viewer.stdout.readline().startswith(f"Waiting for {paths[1]},")
            assert fetch(url, "api/overview").json()["runs"] == ["a", "b"]
        finally:
            viewer.terminate()
    assert not paths[1].parent.exists()


def test_episodes_that_are_only_in_an_open_stores_log_count_as_a_change(tmp_path):
    with EpisodeStore(tmp_path / "episodes.sqlite", create=True) as store, viewing(tmp_path) as url:
        changes = []
        for episodes in (1, 1, 0):
            store.add([acted("a", True)] * episodes)
            changes.append(fetch(url, "api/overview").json()["changes"])
    assert changes[0] != changes[1] == changes[2]


def test_runs_are_compared_by_episodes_and_seconds_too(tmp_path):
    counts = {"episodes/played": [8, 16, 8], "time/rollout": [1, 2, 3], "time/update": [0.5] * 3}
    with viewing(write_metrics(tmp_path, counts | {"val/score": [None, 0.5, 1]})) as url:
        [line] = fetch(url, "api/curves").json()["charts"][0]["series"]
    assert line["x"] == {"iteration": [2, 3], "episodes": [24, 32], "seconds": [4, 7.5]}


@pytest.mark.parametrize("played", [[None, 8, None, 8], [8, None, 8, 8], [8, math.nan, 8, 8]])
def test_counts_with_a_gap_give_no_axis(tmp_path, played):
    columns = dict.fromkeys(("episodes/played", "time/rollout", "time/update"), played)
    write_metrics(tmp_path, columns | {"tokens/played": [5] * 4, "val/score": [None, 0, None, 1]})
    lines = series_of(read_curves(tmp_path / "metrics.csv"))
    assert lines["val/score"].x == {"iteration": [2, 4], "sampled tokens": [10, 20]}


@pytest.mark.browser
def test_every_value_of_a_long_curve_can_be_read_and_a_divergence_shows(tmp_path, page):
    success = [0.9 - n / 1e5 for n in range(1000)] + [0]
    loss = [2.5] * 990 + [math.nan] * 11
    with viewing(write_metrics(tmp_path, {"train/success": success, "train/loss": loss})) as url:
        page.open(url)
        page.shows(".legend span", ["train 0", "train NaN"])
        assert page.each(".diverged") == ["✕ train/loss is not finite, first at iteration 991."]
        assert "This run has stalled: divergence" in page.each(".stalls summary")
        mouse_at(page, "success", 0.3).perform()
        heading, _, value = tip(page)
        iteration = int(heading.removeprefix("iteration "))
        assert iteration == pytest.approx(300, abs=5)
        assert float(value) == pytest.approx(success[iteration - 1])
        assert read_point(page, "success") == ["iteration 1,001", "train/success", "0"]
        assert page.complaints() == []


@pytest.mark.browser
@pytest.mark.heavy
def test_zooming_into_a_thinned_curve_brings_back_every_point(tmp_path, page, monkeypatch):
    monkeypatch.setattr(overlay, "_POINTS_IN_ALL", 1)
    with viewing(write_metrics(tmp_path, {"train/loss": range(1, 5001)})) as url:
        page.open(url)
        assert read_point(page, "loss", "LEFT")[0] != "iteration 4,999"
        assert "lowest and highest" in page.each(".remarks")[0]
        page.driver.execute_script("location.hash = 'zoom=3000_3100'")
        page.shows(".remarks", [""])
        assert read_point(page, "loss", "LEFT") == ["iteration 3,099", "train/loss", "3,099"]
        assert fetch(url, "api/curves", axis="iteration", low="x").status_code == 400


@pytest.mark.browser
def test_a_metric_is_found_by_its_full_name_and_the_view_survives_a_reload(tmp_path, page):
    names = ("train/success", "val/success", "train/loss", "time/update")
    with viewing(write_metrics(tmp_path, {name: [1, 2, 3] for name in names})) as url:
        page.open(f"{url}#zoom=2_1&smooth=x")
        chart(page, "success", "[name=log]").click()
        page.find("#metric").send_keys("VAL/success")
        page.shows(SHOWN, ["success"])
        page.driver.refresh()
        page.shows(SHOWN, ["success"])
        assert page.each("figcaption [aria-pressed=true]") == ["log"]
        page.find("#metric").send_keys("es")
        page.shows("#no-metric", ["No metric's name contains “VAL/successes”."])
        assert page.each(SHOWN) == page.complaints() == []


@pytest.mark.browser
@pytest.mark.heavy
def test_a_sweep_is_awaited_and_colored_by_setting_and_a_point_opens_its_episodes(tmp_path, page):
    with viewing(tmp_path / "grid") as url:
        page.open(url)
        page.shows("#awaited", [f"Waiting for {tmp_path / 'grid'}, where there is no run yet."])
        *runs, _ = make_sweep(tmp_path / "grid", "GRPO", MARKUP).runs()
        for n, run in enumerate(runs):
            for phase, iteration in (("val", 2), ("val", 3), ("train", 2)):
                episode = acted("a", True, f"run {n}, {phase} {iteration}")
                stored(run.folder, episode, phase=phase, iteration=iteration)
            write_metrics(run.folder, {"val/success": [n / 2] * 3, "train/success": [n / 2] * 3})
        page.shows(".legend span", ["GRPO", f"{MARKUP} 1"] * 2)
        assert page.each("#awaited") == [""]
        grpo, other = (painted(page, "val/success", entry) for entry in (0, 1))
        assert max(other) < 0.2 < 0.4 < min(grpo) < 0.55 < 0.8 < max(grpo)

        mouse_at(page, "val/success", 0.5).click().perform()
        page.shows(".row b", ["run 1, val 2"])
        assert page.each("[name=store]", "node.value") == ["GRPO, seed 1"]
        page.driver.back()
        page.until("#curves:not([hidden])")
        assert read_point(page, "train/success", "LEFT", "UP")[1] == f"{MARKUP}, seed 0"
        page.press("ENTER")
        page.shows(".row b", ["run 2, train 2"])
        assert (len(page.each("script")), page.complaints()) == (1, [])


@pytest.mark.browser
@pytest.mark.heavy
def test_a_stall_leads_to_a_group_that_shows_it(tmp_path, page):
    stored(write_metrics(tmp_path, STALLED), *[acted("ab", False, MARKUP)] * 2, iteration=6)
    with viewing(tmp_path) as url:
        page.open(f"{url}#outcome=success")
        page.shows(".stalls summary", ["This run has stalled: too few successes"])
        page.find(".evidence button").click()
        page.shows(SHOWN, ["no_signal"])
        page.find(".evidence a").click()
        page.shows(".branch > .badge", ["0 of 2"])
        assert page.each(".row b") == [MARKUP] * 2


@pytest.mark.browser
@pytest.mark.heavy
def test_a_failed_run_and_a_failed_evaluation_are_named_among_others(tmp_path, page):
    runs = make_sweep(tmp_path / "grid", "GRPO").runs()
    for run in runs:
        write_metrics(run.folder, {"val/success": [0, 1]})
    evaluation = ReportFolder(tmp_path / "second")
    stored(evaluation.results("ab").folder, acted("a", True), phase="eval", iteration=0)
    evaluation.write_index({"a": "ab"}, 0)
    with viewing(tmp_path) as url:
        page.open(url)
        page.shows(".legend span", ["grid/GRPO"])
        runs[1].write_status(RunStatus(1.0, MARKUP))
        page.shows(".legend span", ["grid/GRPO 1", "grid/GRPO (failed) 1"])
        assert page.each(".stalls > *") == ["grid/GRPO, seed 1 failed", MARKUP]
        page.find("#to-episodes").click()
        [notice] = page.until("#no-report:not([hidden])")
        assert notice.startswith("The episodes of second have no report.")
        assert page.complaints() == []


def test_a_run_that_failed_before_its_first_metric_gets_a_notice(tmp_path):
    make_sweep(tmp_path, "GRPO").runs()[0].write_status(RunStatus(1.0, "out of memory"))
    with viewing(tmp_path) as url:
        assert fetch(url, "api/overview").json()["has_curves"]
        [notice] = fetch(url, "api/curves").json()["notices"]
    assert (notice["run"], notice["failure"]) == ("GRPO, seed 0", "out of memory")


@pytest.mark.browser
def test_a_live_update_keeps_the_focus_the_chosen_point_and_a_drag(tmp_path, page):
    def grow(length, **others):
        columns = {name: values[:1] * length for name, values in STALLED.items()}
        write_metrics(tmp_path, columns | {"train/loss": [*range(1, length + 1)]} | others)
        page.until(".legend span", lambda texts: f"train {length}" in texts)

    stored(write_metrics(tmp_path, STALLED), acted("a", False), iteration=6)
    with viewing(tmp_path) as url:
        page.open(url)
        grow(7)
        assert read_point(page, "loss", "LEFT")[0] == "iteration 6"
        grow(8, **{"val/score": [0] * 8})  # its chart comes before the one that has the focus
        page.press("LEFT")
        assert tip(page) == ["iteration 5", "train/loss", "5"]
        for length, selector in enumerate((".legend button", ".evidence button", "#metric"), 9):
            page.driver.execute_script("arguments[0].focus()", page.find(selector))
            grow(length)
            assert page.each(":focus", f"node.matches('{selector}')") == [True]
        mouse_at(page, "loss", 0.15).click_and_hold().perform()
        grow(12)
        mouse_at(page, "loss", 0.55).release().perform()
        page.shows("[name=unzoom]", ["Reset zoom"])
        assert read_point(page, "loss")[0] == "iteration 6"


@pytest.mark.browser
@pytest.mark.heavy
def test_a_served_report_draws_its_charts_and_runs_no_other_script(tmp_path, page):
    setup = {"env": "toy", "split": "test", "tasks": 1, "group_size": 1, "seed": 0, "settings": {}}
    folder = ReportFolder(tmp_path)
    results = folder.results("ab")
    stored(results.folder, acted("a", True), phase="eval", iteration=0)
    played = CheckpointOutcomes("a", results.outcomes(), 1, {"store": "results/ab/episodes.sqlite"})
    folder.write_index({"a": "ab"}, 0)
    folder.write(make_report(setup, [played], {}), {})
    path = tmp_path / "report.html"
    path.write_text("<script>window.ran = true</script>" + path.read_text("utf-8"), "utf-8")
    with viewing(tmp_path) as url:
        page.open(url.replace("/?", "/report.html?"))
        assert read_point(page, "success")[:2] == ["a", "1"]
        assert page.driver.execute_script("return window.ran") is None

import asyncio
import gzip
import itertools
import json
import math
from dataclasses import replace
from statistics import fmean

import pytest

from envhub import DataError, Fault
from envhub.agents import ChatRecord, EpisodeStore, Message, RolloutEngine, Task, Usage
from envhub.agents.scoring.summaries import EpisodeCounts
from envhub.integrations.evaluation.reports.curves import MAX_STORED_POINTS, read_curves
from envhub.integrations.evaluation.reports.figures import CheckpointOutcomes, make_report
from envhub.integrations.evaluation.reports.folder import ReportFolder
from envhub.integrations.evaluation.reports.results import EvaluationPlan, Results
from envhub.integrations.evaluation.reports.tables import as_markdown, as_text, tables_of
from tests.support.charts import read_point
from tests.support.pages import MARKUP
from tests.support.toys import make_episode, make_turn

SETUP = {"env": "toy", "split": "test", "tasks": 3, "group_size": 2, "seed": 0, "settings": {}}


def played(folder, name, wins, kind="easy"):
    """`wins` has for each task its episodes' successes, with None for a fault."""
    episodes = [
        make_episode(
            make_turn(length=3, valid=bool(won)),
            task=Task("toy", task),
            seed=10 * ord(task) + n,
            **{"termination": "fault", "score": None}
            if won is None
            else {"success": won, "score": 0.5 + won / 2, "task_type": kind * (task != "c")},
        )
        for task, own in wins.items()
        for n, won in enumerate(own)
    ]
    with EpisodeStore(Results(folder).store, create=True) as store:
        store.add(episodes)
    return CheckpointOutcomes(name, Results(folder).outcomes(), 2.0, {})


def test_the_figures_of_a_small_case_worked_by_hand(tmp_path):
    first = played(tmp_path / "1", "first", {"a": [1, 0], "b": [0, 0], "c": [None, None]})
    second = played(tmp_path / "2", "second", {"a": [0, 0], "b": [1, None], "c": [1, 1]})
    report = make_report(SETUP, [first, second, replace(first, name="third")], {})
    one, two, _ = report["checkpoints"]
    expected = {"success": 0.5 / 3, "score": 1.25 / 3, "episodes": 6, "faults": 2, "tasks": 3}
    assert (expected | {"invalid": 0.75, "output_tokens": 3, "steps": 1}).items() <= one.items()
    assert one["pass_at"] == pytest.approx({"1": 1 / 6, "2": 1 / 3})
    assert (two["success"], two["pass_at"]["2"]) == (0.5, pytest.approx(2 / 3))
    assert (one["pass_hat"]["2"], two["pass_hat"]) == (0, pytest.approx({"1": 0.5, "2": 1 / 3}))
    main, _, attempts, types = tables_of(report)
    assert dict(zip(attempts.header, attempts.rows[1], strict=True)) == {
        "checkpoint": "second",
        "pass@1": "0.500",
        "pass@2": "0.667",
        "pass^1": "0.500",
        "pass^2": "0.333",
    }
    assert main.rows[1][main.header.index("pass^2")] == "0.333"
    assert [row[types.header.index("pass^2")] for row in types.rows[3:]] == [
        "0.000",
        "1.000",
        "0.000",
    ]
    assert {"success": 0.25, "episodes": 4, "faults": 1}.items() <= two["task_types"][
        "easy"
    ].items()
    assert [
        tuple(d[key] for key in ("name", "against", "success", "better", "worse", "tasks"))
        for d in report["differences"]
    ] == [
        ("second", "first", pytest.approx(1 / 3), 2, 1, 3),
        ("third", "first", 0, 0, 0, 3),
        ("third", "second", pytest.approx(-1 / 3), 1, 2, 3),
    ]


def test_repeating_the_same_episodes_does_not_narrow_an_interval(tmp_path):
    once = played(tmp_path / "1", "once", {"a": [1], "b": [0], "c": [1]})
    often = played(tmp_path / "2", "often", {"a": [1] * 9, "b": [0] * 9, "c": [1] * 9})
    first, second = make_report(SETUP, [once, often], {})["checkpoints"]
    assert first["success_interval"] == second["success_interval"]
    assert list(second["pass_at"]) == ["1", "2", "4", "8", "9"]
    assert second["pass_hat"] == pytest.approx(dict.fromkeys("123489", 2 / 3))


@pytest.mark.reference
def test_pass_hat_k_of_real_conversations_is_the_share_of_clean_draws(reference, tmp_path):
    talks = json.loads(
        gzip.decompress((reference / "tau/tau1_gpt-4o-airline.json.gz").read_bytes())
    )
    wins, episodes = {}, []
    for seed, talk in enumerate(talks):
        task, score = Task("airline", str(talk["task_id"])), talk["reward"]
        wins.setdefault(task, []).append(score == 1)
        episodes.append(make_episode(task=task, seed=seed, score=score, success=score == 1))
    with EpisodeStore(Results(tmp_path).store, create=True) as store:
        store.add(episodes)
    report = make_report(SETUP, [CheckpointOutcomes("a", Results(tmp_path).outcomes(), 0, {})], {})
    figures = report["checkpoints"][0]["pass_hat"]
    assert {str(k) for k in range(1, 5) if k <= max(map(len, wins.values()))} <= figures.keys()
    for k, figure in figures.items():
        draws = [[*itertools.combinations(own, int(k))] for own in wins.values()]
        assert figure == pytest.approx(fmean(fmean(map(all, own)) for own in draws if own))


def test_effort_counts_loops_and_the_tokens_that_a_provider_reports():
    chat = ChatRecord(suffix=(), reply=Message("assistant", ""), usage=Usage(10, 5))
    stuck, aside = (
        make_turn(tokens=None, valid=False),
        make_turn(tokens=None, chat=chat, aside=True),
    )
    episode = make_episode(aside, *[stuck] * 4, make_turn(action="y", length=2), last_anchor="b")
    assert EpisodeCounts.of(episode) == (5, 4, 2, 11, 7)
    assert EpisodeCounts.of(make_episode(stuck)).input_tokens is None


def test_an_interruption_keeps_what_ended_and_only_the_rest_and_faults_are_played(tmp_path):
    results, calls = Results(tmp_path), []
    plan = EvaluationPlan(
        RolloutEngine(concurrency=1, retries=0), [Task("toy", t) for t in "abc"], 2, 7
    )

    async def workflow(task, seed):
        calls.append(seed)
        await asyncio.sleep(0)
        if error := {2: Fault, 5: DataError}.get(len(calls)):
            raise error("broken")
        return make_episode(task=task, seed=seed)

    with pytest.raises(DataError):
        results.play(workflow, plan, int)
    assert (len(results.outcomes()), results.is_complete()) == (4, False)
    results.play(workflow, plan, (counts := []).append)
    assert calls[5:7] == [calls[1], calls[4]]
    assert (len(calls), sum(counts), results.is_complete()) == (8, 6, True)
    whole = plan.engine.run(workflow, plan.tasks, group_size=2, seed=7)
    assert {int(o.seed) for o in results.outcomes()} == {e.seed for g in whole for e in g.episodes}


def test_curves_are_read_as_saved_or_the_cause_is_named(tmp_path):
    path = tmp_path / "metrics.csv"
    path.write_bytes(b"\xef\xbb\xbfloss,step,val/score\r\n\r\n2,1,\r\nnan,2,0.5\r\n1,0,inf\r\n7,3")
    loss = [(0, 1), (1, 2), (2, pytest.approx(math.nan, nan_ok=True))]
    assert read_curves(path) == {"loss": loss, "val/score": [(0, math.inf), (2, 0.5)]}
    path.write_text("step,loss\n" + "".join(f"{n},{n % 2}\n" for n in range(1001)))
    assert read_curves(path)["loss"] == [(n, n % 2) for n in range(1001)]
    for data, cause in [(b"step;a\n1;2", "commas"), (b"step,a\n1,x", "line 2"), (b"\xff", "UTF-8")]:
        path.write_bytes(data)
        with pytest.raises(DataError, match=cause):
            read_curves(path)


def test_a_reports_curves_hold_only_logged_values_and_null_for_a_divergence(tmp_path):
    loss = [(step, step % 7 / 7) for step in range(1000)] + [(1000, 0.0), (1001, math.inf)]
    report = make_report(SETUP, [played(tmp_path, "a", {"a": [1]})], {"run": {"loss": loss}})
    *finite, last = json.loads(json.dumps(report, allow_nan=False))["training"]["run"]["loss"]
    assert last == [1001, None]
    assert 100 < len(finite) < MAX_STORED_POINTS
    assert {*map(tuple, finite)} < {*loss}


def hostile_report(tmp_path, text):
    checkpoints = [played(tmp_path / n, text + n, {"a": [1, 0]}, kind=text) for n in "12"]
    setup = SETUP | {"env": text, "settings": {"--set": [text]}}
    training = {text: {f"train/{text}": [(0, 1), (1, 2)]}}
    return make_report(setup, checkpoints, training), training


def test_markup_stays_text_in_markdown_and_in_a_terminal(tmp_path):
    parser = pytest.importorskip("markdown_it").MarkdownIt("js-default", {"html": True})
    text = MARKUP + " a|b \\| [x](y) ![x](y) **b** `c` ~~d~~ &amp; <http://x.invalid>"
    report, _ = hostile_report(tmp_path, text + "\n# \x1b[2J")
    inlines = [token.children for token in parser.parse(as_markdown(report)) if token.children]
    assert {child.type for children in inlines for child in children} == {"text"}
    assert rf"{text} # \x1b[2J1" in [children[0].content for children in inlines]
    table = as_text(tables_of(report)[0])
    assert (table.count("\n"), table.count("\x1b")) == (2, 0)


@pytest.mark.browser
def test_the_html_report_shows_markup_as_text_and_asks_for_nothing(tmp_path, page):
    ReportFolder(tmp_path).write(*hostile_report(tmp_path, MARKUP))
    page.open(url := (tmp_path / "report.html").as_uri())
    assert page.driver.title == page.each("h1")[0] == f"Evaluation on {MARKUP}"
    assert page.each("td")[:3] == [MARKUP + "1", "0.500 (0.103 to 0.897)", "0.750"]
    page.shows("figcaption b", ["success", "score", "share of steps", MARKUP])
    page.until("canvas")
    assert read_point(page, "success") == [MARKUP + "2", "0.5", "0.103 to 0.897"]
    assert page.each("img") == page.complaints() == []
    assert len(page.each("script")) == 1
    assert page.requests() <= {url, "data:,"}


@pytest.mark.browser
def test_a_checkpoints_name_breaks_only_after_a_slash(tmp_path, page):
    parts = ["runs/", "webshop-grpo-with-a-long-name-and-seed-1/", "iteration-000090"]
    checkpoint = played(tmp_path / "1", "".join(parts), {"a": [1, 0]})
    ReportFolder(tmp_path).write(make_report(SETUP, [checkpoint], {}), {})
    page.open((tmp_path / "report.html").as_uri())
    assert page.each("td.name span")[:3] == parts
    assert set(page.each("td.name span", "node.getClientRects().length")) == {1}

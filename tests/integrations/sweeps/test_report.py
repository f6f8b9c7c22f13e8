import csv
import json
import math
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from envhub.cli import main
from envhub.errors import DataError
from envhub.integrations.sweeps.folder import RunStatus, SettingEntry, SweepFolder, SweepIndex
from envhub.integrations.sweeps.lines import charts_of
from envhub.integrations.sweeps.report import write_report
from envhub.integrations.sweeps.results import over_seeds, sweep_report
from envhub.integrations.sweeps.tables import detail_tables, remarks_on, result_tables
from envhub.sweep import run_sweep
from envhub.sweep.progress import Progress
from tests.support.pages import MARKUP


def write_sweep(path, curves, seeds=(0, 1), target=None):
    """`curves` has, for each setting and seed, the held-out success after 0, 1, 2... iterations.

    A run with three of them is finished. An iteration plays 10 episodes, and seed 1 plays 20.
    """
    folder = SweepFolder(path)
    entries = [SettingEntry(name, f"s{n}", {"model.x": name}) for n, name in enumerate(curves)]
    folder.write_index(SweepIndex(entries, list(seeds), target))
    for run in folder.runs():
        if successes := curves[run.setting].get(run.seed):
            run.write_status(RunStatus(5.0))
            rows = [[n, y, *[10 + 10 * run.seed, 100] * bool(n)] for n, y in enumerate(successes)]
            with (run.folder / "metrics.csv").open("w", newline="") as file:
                header = ["step", "val/success", "episodes/played", "tokens/played"]
                csv.writer(file).writerows([header, [*rows[0], "", ""], *rows[1:]])
            types = {"heat": {"success": successes[-1] / 2, "episodes": 6}}
            types["cool"] = {"success": 1.0, "episodes": 2}
            after = {"success": successes[-1], "episodes": 8, "task_types": types}
            ended = {"iterations": 2, "val_after": after} if len(successes) == 3 else {}
            (run.folder / "summary.json").write_text(json.dumps({"version": 1, **ended}))
    return folder


def report_of(folder, target=None):
    return sweep_report(folder, folder.index(), target)


def rows_of(report):
    tables = [*result_tables(report), *detail_tables(report)]
    return {table.title: [[*row] for row in table.rows] for table in tables}


@pytest.fixture
def whole(tmp_path):
    curves = {"A": {0: [0, 0.1, 0.2], 1: [0, 0.5, 0.4]}, "B": {0: [0, 0.5, 0.7], 1: [0, 0.2, 0.7]}}
    return write_sweep(tmp_path, curves)


def test_the_tables_give_the_mean_and_the_deviation_over_seeds(whole):
    report = report_of(whole, target=0.5)
    rows = rows_of(report)
    assert rows["Final held-out results"][0] == [
        *("A", "2", "0.300 ± 0.141", "0.200 to 0.400", "0.000 ± 0.000", "0.200 ± 0.141"),
        "30 ± 14",
    ]
    assert rows["Final success by task type"][0][2:] == [
        *("1.000 ± 0.000", "0.150 ± 0.071", "0.300 ± 0.141")
    ]
    assert result_tables(report)[1].header[2:] == ["cool (2)", "heat (6)", "all"]
    assert rows["Differences from A"] == [["B", "2", "+0.400 ± 0.141", "2", "0"]]
    assert rows["To a held-out success of 0.5"] == [
        ["A", "1 of 2", "-", "-", "never", "20"],
        ["B", "2 of 2", "25 ± 21", "150 ± 71", "10", "40"],
    ]
    assert remarks_on(report) == ["Finished runs: 4 of 4. Seeds: 0, 1. Held-out tasks: 8."]
    line = report["curves"]["val/success"][0]
    assert line["x"] == {
        "iteration": [0, 1, 2],
        "episodes": [0, 15, 30],
        "sampled tokens": [0, 100, 200],
    }
    assert (line["low"][1], line["mean"][1], line["high"][1]) == (0.1, 0.3, 0.5)


def test_runs_that_are_not_finished_are_named_and_join_no_mean(tmp_path):
    curves = {
        "A": {0: [0, 0.1, 0.2], 1: [0, 0, 0.4]},
        "B": {0: [0, 0.9], 1: [0, 0, 0.1], 2: [0, 1]},
    }
    folder = write_sweep(tmp_path, curves, seeds=(0, 1, 2))
    folder.runs()[-1].write_status(RunStatus(1.0, "out of memory"))
    report = report_of(folder, target=0.95)
    assert remarks_on(report)[1:] == [
        "Failed, and so in no table of means: B, seed 2.",
        "Unfinished, and so in no table of means: B, seed 0.",
        "Not started, and so in no table of means: A, seed 2.",
        "The means are over different seeds: A has 0, 1; B has 1.",
    ]
    rows = rows_of(report)
    assert rows["Final held-out results"][1][:3] == ["B", "1", "0.100"]
    assert rows["Differences from A"] == [["B", "1", "-0.300", "0", "1"]]
    assert rows["To a held-out success of 0.95"][1] == [
        "B",
        "0 of 1",
        "-",
        "-",
        *("not yet", "never", "30 (failed)"),
    ]
    assert rows["Failures"] == [["B, seed 2", "out of memory", "runs/s1/seed-2/fit.log"]]
    assert [line.name for line in charts_of(report)[0].series] == [
        *("A (seeds: 0, 1)", "B (seeds: 1)", "B (unfinished; seeds: 0)", "B (failed; seeds: 2)")
    ]


def test_a_setting_with_no_finished_run_says_so_in_the_targets_table(tmp_path):
    folder = write_sweep(tmp_path, {"A": {0: [0.6, 0.1]}})
    folder.runs()[0].write_status(RunStatus(1.0, "out of memory"))
    table = result_tables(report_of(folder, target=0.5))[-1]
    assert table.header[-2:] == ["seed 0", "seed 1"]
    assert table.rows == [["A", "no finished run", "-", "-", "0 (failed)", "not yet"]]


def add_faults(run, faults):
    path = run.folder / "metrics.csv"
    lines = zip(path.read_text().splitlines(), ["val/faults", *faults], strict=True)
    path.write_text("".join(f"{line},{count}\n" for line, count in lines))


def test_faults_before_the_last_validation_are_marked_in_every_format(tmp_path, capsys):
    name = "an outage " * 9 + "ended"
    [run] = write_sweep(tmp_path, {name: {0: [0.2, 0.2, 0.8]}}, seeds=[0]).runs()
    add_faults(run, [5, 4, 0])
    report = run_sweep(output=tmp_path, report_only=True, target=0.5).report
    rows = rows_of(report)
    assert rows["Final held-out results"][0][2:] == [
        *("0.800", "0.800 to 0.800", "0.200 (5 faults)", "0.400 (9 faults)", "20")
    ]
    assert rows["To a held-out success of 0.5"][0][1:] == [
        *("1 of 1 (9 faults)", "20 (9 faults)", "200 (9 faults)", "20 (9 faults)")
    ]
    assert rows["Runs"][0][3:5] == ["0.200 (5 faults)", "0.800"]
    assert report["settings"][0]["before"]["faults"] == 5
    assert report["curves"]["val/success"][0]["faults"] == [5, 4, 0]
    pages = [(tmp_path / f"report.{kind}").read_text() for kind in ("html", "md", "tex")]
    for text in (*pages, capsys.readouterr().out):
        assert "0.200 (5 faults)" in text
        assert "seed 0 (9 faults). So a change may come from faults" in text
        assert "5 at iteration 0; 4 at iteration 1" in text
    assert "ended (9 faults)" in (tmp_path / "figures/iteration.svg").read_text()
    progress = Progress([run])
    progress.start(run.name)
    progress.end(run.name, None)
    assert "0.800, after 9 faults in earlier validations" in capsys.readouterr().out


def test_a_figure_counts_only_the_faults_that_it_rests_on(whole):
    add_faults(whole.runs()[0], [0, 0, 2])
    add_faults(whole.runs()[2], [0, 0, 1])
    rows = rows_of(report_of(whole, target=0.5))
    assert rows["Final held-out results"][1][2:5] == [
        *("0.700 ± 0.000 (1 fault)", "0.700 to 0.700 (1 fault)", "0.000 ± 0.000")
    ]
    assert rows["Final success by task type"][0][2] == "1.000 ± 0.000 (2 faults)"
    assert rows["Differences from A"][0][2] == "+0.400 ± 0.141 (3 faults)"
    assert [row[4] for row in rows["To a held-out success of 0.5"]] == ["never (2 faults)", "10"]


def test_a_count_with_a_gap_gives_no_total(whole):
    path = whole.runs()[1].folder / "metrics.csv"
    path.write_text(path.read_text().replace("1,0.5,20,100", "1,0.5,,100"))
    report = report_of(whole, target=0.5)
    assert [*report["curves"]["val/success"][0]["x"]] == ["iteration", "sampled tokens"]
    assert rows_of(report)["To a held-out success of 0.5"][0][-1] == "not counted"
    assert rows_of(report)["Final held-out results"][0][-1] == "not counted"
    assert "leave out: A, seed 1. Only RL runs with trainer.log_every" in remarks_on(report)[-1]
    write_report(whole, report)
    texts = {*ElementTree.parse(whole.path / "figures/episodes.svg").getroot().itertext()}
    assert {"A: episodes not counted", "B"} <= texts


def test_a_seed_that_diverged_is_not_averaged_away(tmp_path):
    report = report_of(write_sweep(tmp_path, {"A": {0: [0, 1, math.nan], 1: [0, 1, 1]}}))
    json.dumps(report, allow_nan=False)
    assert report["curves"]["val/success"][0]["mean"] == [0, 1, None]
    assert rows_of(report)["Final held-out results"][0][2] == "not finite"


def test_settings_with_other_held_out_tasks_are_pointed_out(tmp_path):
    entries = [SettingEntry(str(n), f"s{n}", {"data.env_kwargs.size": n}) for n in (4, 8)]
    report = sweep_report(SweepFolder(tmp_path), SweepIndex(entries, [0]), None)
    assert "differ in data.env_kwargs.size, so their held-out tasks" in remarks_on(report)[-1]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=8))
def test_the_spread_is_the_sample_standard_deviation(values):
    figure = over_seeds(dict(enumerate(values)))
    assert figure["mean"] == pytest.approx(np.mean(values), abs=1e-6)
    assert figure["sd"] == pytest.approx(np.std(values, ddof=1), abs=1e-6)


def test_a_settings_name_stays_text_in_every_format(tmp_path):
    name = r"[_a_] | 5% & $x^2$ \end <b> 日本"
    write_sweep(tmp_path, {name: {0: [0, 0.1, 0.2]}, "B": {0: [0, 0.1, 0.3]}}, seeds=[0])
    run_sweep(output=tmp_path, report_only=True)
    markdown = MarkdownIt("gfm-like", {"linkify": False})
    page = markdown.render((tmp_path / "report.md").read_text())
    texts = [node.text for node in ElementTree.fromstring(f"<a>{page}</a>").iter()]
    assert {name, f"Differences from {name}"} <= {*texts}
    latex = (
        r"{[}\_a\_{]} \textbar{} 5\% \& \$x\textasciicircum{}2\$ \textbackslash{}end "
        r"\textless{}b\textgreater{} 日本 & 1 & 0.200 & "
    )
    assert latex in (tmp_path / "report.tex").read_text()
    for axis in ("iteration", "episodes", "sampled-tokens"):
        assert name in ElementTree.parse(tmp_path / f"figures/{axis}.svg").getroot().itertext()


def test_a_copy_of_the_folder_gives_the_report_without_torch_or_matplotlib(whole, tmp_path_factory):
    copy = shutil.copytree(whole.path, tmp_path_factory.mktemp("elsewhere") / "copy")
    program = (
        "import sys; sys.modules.update(torch=None, matplotlib=None); import envhub.cli as c; "
    )
    flags = ["sweep", "--output", copy, "--report-only", "--target", "0.5"]
    printed = subprocess.check_output([sys.executable, "-c", f"{program}exit(c.main())", *flags])
    assert b"never      20" in printed
    assert b"needs the 'figures' extra" in printed
    written = json.loads((copy / "report.json").read_text())
    assert written == report_of(whole, target=0.5) | {"name": "copy"}


@pytest.mark.parametrize(
    "flag",
    [
        "--seeds=3",
        "--first-seed=0",
        "--jobs=1",
        "--config=a",
        "--vary=a=1,2",
        "--setting=a",
        "--model.epochs=2",
    ],
)
def test_writing_only_the_report_refuses_a_flag_that_it_would_ignore(whole, flag, capsys):
    assert main(["sweep", "--output", str(whole.path), "--report-only", flag]) == 2
    name = "changes to the config" if "." in flag else flag.partition("=")[0]
    assert f"leave out {name}\n" in capsys.readouterr().err
    assert not (whole.path / "report.html").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (('"version": 1', '"version": 2'), "has format 2: upgrade"),
        (('"s0"', '"../outside"'), "settings.0.folder"),
        (('"seeds"', "seeds"), "is damaged"),
    ],
)
def test_an_index_that_cannot_be_trusted_is_refused(whole, change, message):
    path = whole.path / "sweep.json"
    path.write_text(path.read_text().replace(*change))
    with pytest.raises(DataError, match=message):
        whole.runs()


@pytest.mark.browser
def test_the_page_overlays_the_settings_with_no_network(tmp_path, page):
    write_sweep(tmp_path, {MARKUP: {0: [0, 0.1, 0.2], 1: [0, 0.3, 0.4]}, "B": {0: [0, 0.5]}})
    run_sweep(output=tmp_path, report_only=True)
    address = (tmp_path / "report.html").as_uri()
    page.open(address)
    page.until(".chart canvas", len)
    [chart] = page.each(".chart")
    assert MARKUP in chart
    assert "B (unfinished; seeds: 0)" in chart
    assert page.each(".chart-tools option") == ["iteration", "episodes", "sampled tokens"]
    assert page.each("td")[0] == MARKUP
    assert {url for url in page.requests() if not url.startswith("data:")} == {address}
    assert not page.complaints()

import json
import math
import random
import sys
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envhub.integrations.charts import Chart, Series, pages, render_page
from tests.support.charts import chart, mouse_at, painted, read_point, tip


def line(values, name="a", **fields):
    return Series(name, {"iteration": range(1, len(values) + 1)}, values, **fields)


@pytest.fixture
def show(page, tmp_path, monkeypatch):
    """Opens a report with some charts."""
    template = tmp_path / "own_report" / "templates" / "own.html"
    template.parent.mkdir(parents=True)
    (template.parent.parent / "__init__.py").touch()
    template.write_text(
        '{% extends "page.html" %}{% from "macros.html" import chart_grid, chart_tools %}'
        "{% block content %}{{ chart_tools() }}{{ chart_grid(charts) }}{% endblock %}"
    )
    monkeypatch.syspath_prepend(tmp_path)

    def open_report(*charts):
        path = tmp_path / "report.html"
        path.write_text(render_page("own_report", "own.html", title="t", charts=charts), "utf-8")
        page.open(path.as_uri())

    yield open_report
    sys.modules.pop("own_report", None)


def evaluate(page, expression, *arguments):
    """The value of an expression that may use the functions of the charts' script."""
    page.open("about:blank")
    source = pages.script().replace("\nexport ", "\n")
    return page.driver.execute_script(f"{source}\nreturn {expression}", *arguments)


@given(st.lists(st.floats(), min_size=1, max_size=80), st.integers(5, 30))
def test_thinning_keeps_the_ends_the_extremes_and_a_divergence_and_alters_nothing(values, limit):
    content = Chart("t", [line(values)]).to_json(limit)
    [thinned] = json.loads(json.dumps(content, allow_nan=False))["series"]
    steps = thinned["x"]["iteration"]
    assert len(steps) <= limit
    assert steps == sorted({1, *steps, len(values)})
    assert [repr(float(value)) for value in thinned["y"]] == [repr(values[n - 1]) for n in steps]
    finite = [value for value in values if math.isfinite(value)]
    assert not finite or {min(finite), max(finite)} <= {*thinned["y"]}
    assert next((n for n, value in enumerate(values, 1) if not math.isfinite(value)), 1) in steps
    if len(steps) < len(values):
        assert sum(count for _, count in thinned["stretches"]) == len(finite)


@pytest.mark.browser
def test_smoothing_is_the_mean_of_the_last_iterations_even_after_a_spike(page):
    rng = random.Random(0)
    steps = sorted(rng.sample(range(400), 150))
    values = [1e30 if n == 20 else rng.random() for n in range(150)]
    windows = [2, 7, 50, 1000]
    script = "arguments[2].map((size) => smoothed(arguments[0], arguments[1], size))"
    for size, found in zip(windows, evaluate(page, script, steps, values, windows), strict=True):
        points = [*zip(steps, values, strict=True)]
        means = [fmean(y for x, y in points if step - size < x <= step) for step in steps]
        assert found == pytest.approx(means)


@pytest.mark.browser
@pytest.mark.heavy
def test_any_finite_values_get_places_inside_the_chart_and_a_few_distinct_ticks(page):
    rng = random.Random(0)
    cases = [[0], [-3], [1, 1 + 1e-12], [-1.7e308, 1.7e308], [5e-324, 1e-323], [1.7e308], [0, 1e38]]
    for _ in range(300):
        base = rng.choice([0, 1, -1]) * 10 ** rng.uniform(-300, 300)
        cases.append([base + rng.uniform(-1, 1) * 10 ** rng.uniform(-300, 300) for _ in range(3)])
        cases.append([rng.uniform(0, 1) * 10 ** rng.uniform(-2, 2) for _ in range(2)])
    script = """JSON.parse(arguments[0]).flatMap((values) => [false, true].map((isLog) => {
        const { place, ticks } = scaleFor(values, isLog);
        const shown = values.filter((value) => !isLog || value > 0);
        return [[...shown, ...ticks].map(place), ticks.map((tick) => shortText(tick, 7))];
    }))"""
    for number, (places, ticks) in enumerate(evaluate(page, script, json.dumps(cases))):
        assert all(-1e-6 <= place <= 1 + 1e-6 for place in places), cases[number // 2]
        assert 1 <= len(set(ticks)) == len(ticks) <= 8, cases[number // 2]


@pytest.mark.browser
@pytest.mark.heavy
def test_a_report_has_hover_zoom_smoothing_a_log_scale_and_a_choice_of_axis(page, show):
    steps = range(101)
    axes = {"iteration": steps, "episodes": [64 * step for step in steps]}
    values = [10 ** (-step / 25) for step in steps]
    show(Chart("loss", [Series("GRPO", axes, values, [(y / 2, 2 * y) for y in values])]))
    mouse_at(page, "loss", 0.25).perform()
    assert tip(page) == ["iteration 25", "GRPO", "0.1", "0.05 to 0.2"]
    assert min(painted(page, "loss")) < 0.15  # the band, since the line reaches only halfway up
    assert fmean(painted(page, "loss")) > 0.55
    chart(page, "loss", "[name=log]").click()
    assert fmean(painted(page, "loss")) == pytest.approx(0.47, abs=0.04)

    mouse_at(page, "loss", 0.495).click_and_hold().perform()
    mouse_at(page, "loss", 0.755).release().perform()
    page.shows("[name=unzoom]", ["Reset zoom"])
    assert read_point(page, "loss")[0] == "iteration 75"
    assert read_point(page, "loss", "HOME")[:3] == ["iteration 50", "GRPO", "0.01"]
    page.press("ESCAPE")
    assert read_point(page, "loss")[0] == "iteration 100"

    page.find("[name=x]").send_keys("episodes")
    page.find("[name=smooth]").send_keys("\ue014")  # the right arrow
    assert page.each("output") == ["2 iterations"]
    heading, _, value, remarks = read_point(page, "loss", "HOME", "RIGHT")
    assert (heading, value) == ("iteration 1 · episodes 64", "0.912011")
    assert remarks.startswith("smoothed 0.956")
    assert page.complaints() == []


@pytest.mark.browser
@pytest.mark.heavy
def test_smoothing_a_thinned_curve_gives_the_mean_of_all_its_values(page, show):
    show(Chart("success", [line([float(step % 10 == 3) for step in range(20_000)])]))
    page.find("[name=smooth]").send_keys("\ue010")  # End
    *point, smoothed = read_point(page, "success")
    assert point == ["iteration 20,000", "a", "0"]
    assert float(smoothed.removeprefix("smoothed ")) == pytest.approx(0.1, abs=0.003)
    assert "lowest and highest" in page.each(".remarks")[0]


@pytest.mark.browser
@pytest.mark.heavy
def test_odd_curves_are_drawn_without_an_error(page, show):
    odd = [[1.0], [math.nan], [0, 0], [-1e308, 1e308, math.inf], [1e-320, -math.inf, 3e38]]
    show(*(Chart(str(values), [line(values)]) for values in odd), Chart("none", [line([])]))
    for values in odd:
        assert painted(page, str(values))
        chart(page, str(values), "[name=log]").click()
    chart(page, "[1.0]", ".legend button").click()
    assert not painted(page, "[1.0]")
    assert page.complaints() == []

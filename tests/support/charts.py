"""Writing a run's metrics, and using the charts of a page as a reader does."""

import csv

_CHART = """
return [...document.querySelectorAll(".chart")].find(
  (chart) => chart.querySelector("figcaption b").textContent === arguments[0]
);"""
_PAINTED = """
const canvas = arguments[0].querySelector("canvas");
const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
const swatch = arguments[0].querySelectorAll(".legend .swatch")[arguments[1]];
const wanted = getComputedStyle(swatch).color.match(/\\d+/g);
const rows = [];
for (let at = 0; at < data.length; at += 4) {
  const fits = data[at + 3] > 20 && wanted.every((part, n) => Math.abs(part - data[at + n]) < 12);
  if (fits) rows.push(Math.floor(at / 4 / canvas.width) / canvas.height);
}
return rows;"""


def write_metrics(folder, columns):
    """Write `metrics.csv` with values for the steps 1, 2 and so on. None leaves a cell empty."""
    folder.mkdir(parents=True, exist_ok=True)
    with (draft := folder / ".draft").open("w", newline="", encoding="utf-8") as file:
        rows = enumerate(zip(*columns.values(), strict=True), 1)
        csv.writer(file).writerows([["step", *columns], *([step, *row] for step, row in rows)])
    draft.replace(folder / "metrics.csv")
    return folder


def chart(page, title, selector=".plot"):
    """A part of the chart with this title, once that is in view and drawn."""
    page.until("figcaption b", lambda titles: title in titles)
    found = page.driver.execute_script(_CHART, title)
    page.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", found)
    owner = "node.closest('.chart').querySelector('b').textContent"
    page.until("canvas", lambda titles: title in titles, owner)
    return found.find_element("css selector", selector) if selector else found


def tip(page):
    """The heading of the values that are shown, and the texts of the chosen line's row."""
    texts = page.until(".tip:not([hidden]) > b, .tip:not([hidden]) .chosen > *")
    return [text for text in texts if text]


def read_point(page, title, *keys):
    """What a chart says of its last point, or of the point that further keys lead to."""
    page.driver.execute_script("arguments[0].focus()", chart(page, title))
    page.press("END", *keys)
    return tip(page)


def mouse_at(page, title, across, down=0.5):
    """Mouse actions that start at these shares of a chart's plotted area. End with `perform`."""
    from selenium.webdriver import ActionChains

    measure = "return arguments[0].querySelector('.u-over').getBoundingClientRect()"
    box = page.driver.execute_script(measure, chart(page, title))
    actions = ActionChains(page.driver, duration=0)
    x = round(box["left"] + across * box["width"])
    actions.w3c_actions.pointer_action.move_to_location(x, round(box["top"] + down * box["height"]))
    return actions


def painted(page, title, entry=0):
    """How far down a chart each pixel is that has the color of an entry of its legend."""
    return page.driver.execute_script(_PAINTED, chart(page, title, None), entry)

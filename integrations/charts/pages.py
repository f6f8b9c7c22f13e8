"""The script and the styles of charts, and pages that hold them in a single file."""

import base64
import hashlib
import re
from functools import cache
from importlib import resources

import jinja2
from markupsafe import Markup

from envhub.io.terminal import printable

_STYLES = ("uplot/uPlot.min.css", "static/look.css", "static/charts.css")
_MODULES = ("values.js", "parts.js", "plot.js", "readout.js", "card.js", "board.js")


@cache
def styles() -> str:
    """The CSS that all of EnvHub's pages share."""
    return "\n".join(map(_read, _STYLES))


@cache
def script() -> str:
    """uPlot and our own modules as a single JavaScript module, which a page can hold inline."""
    modules = [re.sub(r"(?m)^import .*\n", "", _read(f"static/{name}")) for name in _MODULES]
    notice = f"/*\n{_read('uplot/LICENSE')}\n*/"  # each report is a copy of uPlot
    return "\n".join([notice, _read("uplot/uPlot.iife.min.js"), *modules])


def page_policy() -> str:
    """What a page's content security policy allows: its styles, and no script but ours."""
    digest = base64.b64encode(hashlib.sha256(_page_script().encode()).digest()).decode()
    return f"script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:"


def render_page(package: str, template: str, **values: object) -> str:
    """A page that fetches nothing, from a template in the `templates` folder of `package`.

    The template extends `page.html`, which needs a `title`. It can import `chart_grid` and
    `chart_tools` from `macros.html`.
    """
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(p) for p in (package, __package__)]),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,  # markup stays
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}  # keys keep their order
    shared = {"styles": styles(), "script": _page_script(), "policy": page_policy()}
    markup = {name: Markup(text) for name, text in shared.items()}
    return templates.get_template(template).render(**values, **markup)


def _page_script() -> str:
    return f"{script()}\ndrawEmbeddedCharts();\n"


def _read(name: str) -> str:
    return (resources.files(__package__) / name).read_text(encoding="utf-8")

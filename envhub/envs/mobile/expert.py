"""The next screen action towards a goal, from any state. It also undoes side effects."""

from collections.abc import Callable

from envhub.envs.mobile.apps import APPS
from envhub.envs.mobile.apps.app import Route
from envhub.envs.mobile.content.data import Data, differences, same
from envhub.envs.mobile.layout import ScreenLayout
from envhub.envs.mobile.state import Phone, Widget
from envhub.envs.mobile.widgets import CLEAR, SEARCH
from envhub.gui import Action
from envhub.gui.screen import Bounds

Move = Action | Bounds
"""An action, or the bounds in dp of the widget to tap."""


def route_to(goal: Data, data: Data) -> Route | None:
    """The route that corrects the first difference. None if there is none, or if any is final."""
    routes = [
        app.route(difference, data, goal)
        for app in APPS.values()
        for table in app.tables
        for difference in differences(data, goal, table)
    ]
    return routes[0] if routes and all(routes) else None


def next_move(route: Route, phone: Phone, layout: ScreenLayout) -> Move:
    """The next move along a route, from whichever page is open."""
    pages = [frame.page for frame in phone.stack[1:]]
    shared = 0
    while shared < min(len(pages), len(route.pages)) and pages[shared] == route.pages[shared]:
        shared += 1
    if shared == len(route.pages):
        form = phone._replace(stack=phone.stack[: shared + 1]).view()
        for widget in (*form.rows, form.footer) if form.footer else form.rows:
            if widget.key in route.form and not same(widget.value, route.form[widget.key]):
                if widget.opens:
                    picking = Route((*route.pages, widget.opens), route.form[widget.key])
                    return next_move(picking, phone, layout)
                if shared == len(pages):
                    return _fill(widget, route.form[widget.key], phone, layout)
    if shared < len(pages):
        return Action("navigate_back" if shared else "navigate_home")
    if shared < len(route.pages):
        return _reach(lambda widget: widget.opens == route.pages[shared], phone, layout)
    return _reach(lambda widget: widget.key == route.key, phone, layout)


def _fill(field: Widget, value: str, phone: Phone, layout: ScreenLayout) -> Move:
    move = _reach(lambda widget: widget.key == field.key, phone, layout)
    if isinstance(move, Action) or field.kind != "field" or phone.frame.focus != field.key:
        return move
    if value.startswith(field.value):
        return Action("input_text", text=value.removeprefix(field.value))
    return _reach(lambda widget: widget.key == CLEAR, phone, layout)


def _reach(is_target: Callable[[Widget], bool], phone: Phone, layout: ScreenLayout) -> Move:
    """The bounds of the target widget, or else a move that brings it into sight."""
    for widget, box in layout.in_sight:
        if is_target(widget):
            return box
    for number, row in enumerate(layout.view.rows):
        if is_target(row) or any(map(is_target, row.children)):
            return Action("scroll", direction="up" if number < layout.top else "down")
    search = next(row for row in layout.view.rows if row.key == SEARCH)  # only it hides rows
    return _fill(search, "", phone, layout)

"""How each kind of widget looks."""

from envhub.envs.mobile.drawing.canvas import Canvas, Style
from envhub.envs.mobile.drawing.theme import WHITE, colour_of, theme_of
from envhub.envs.mobile.layout import (
    BOTTOM,
    HEIGHT,
    LINE,
    STATUS_BAR,
    WIDTH,
    Placed,
    ScreenLayout,
    lay_out,
    lines_of,
)
from envhub.envs.mobile.state import Phone, Widget
from envhub.gui.env import Pixels
from envhub.gui.geometry import Size

_INDICATORS = {"Do not disturb": "muted", "Location": "pin", "Wi-Fi": "wifi"}


def paint(phone: Phone, layout: ScreenLayout, size: Size, font: str | None) -> Pixels:
    """The screenshot of a phone."""
    canvas = Canvas(size, font)
    _Painter(canvas, phone).screen(layout)
    return canvas.pixels


class _Painter:
    """Draws a screen. Each kind of widget has a method of the same name."""

    def __init__(self, canvas: Canvas, phone: Phone) -> None:
        self.canvas = canvas
        self.phone = phone
        self.theme = theme_of(phone.appearance.hue, phone.data["settings"]["Dark theme"]["value"])

    def screen(self, layout: ScreenLayout) -> None:
        canvas = self.canvas
        theme = self.theme
        if layout.view.style == "dialog":
            beneath = self.phone.back()
            _Painter(canvas, beneath).screen(lay_out(beneath))
            canvas.dim()
            canvas.box(layout.panel, theme.ground, 14)
        else:
            ground = theme.wallpaper if layout.view.style == "launcher" else theme.ground
            canvas.box((0, 0, WIDTH, HEIGHT), ground)
            self._system_bars()
        self._widgets(layout.above)
        canvas.limit = round(layout.window[3] * canvas.scale)
        self._widgets(layout.rows)
        canvas.limit = len(canvas.pixels)
        if layout.last_top:
            _, top, right, bottom = layout.window
            length = (bottom - top) ** 2 / sum(layout.heights)
            start = top + (bottom - top - length) * layout.top / layout.last_top
            canvas.box((right - 5, start, right - 2, start + length), theme.faint)
        self._widgets(layout.below)

    def _widgets(self, placed: list[Placed]) -> None:
        for widget, (left, top, right, bottom) in placed:
            getattr(self, widget.kind)(widget, left, (top + bottom) / 2, right)

    def _system_bars(self) -> None:
        canvas = self.canvas
        ink = self.theme.ink
        settings = self.phone.data["settings"]
        canvas.text(self.phone.appearance.time, 18, STATUS_BAR / 2 + 2, 13, ink, style="strong")
        signs = [sign for name, sign in _INDICATORS.items() if settings[name]["value"]]
        signs += ["send" if settings["Airplane mode"]["value"] else "signal", "battery"]
        for place, sign in enumerate(reversed(signs)):
            canvas.icon(sign, WIDTH - 22 - 19 * place, STATUS_BAR / 2 + 2, ink, 15)
        canvas.box((130, BOTTOM + 8, WIDTH - 130, BOTTOM + 12), self.theme.faint, 2)

    def _badge(self, widget: Widget, x: float, y: float, radius: float) -> None:
        if widget.icon == "avatar":
            self.canvas.disc(x, y, radius, colour_of(widget.label))
            self.canvas.text(widget.label[:1].upper(), x, y, radius * 0.9, WHITE, style="centred")
        else:
            self.canvas.disc(x, y, radius, self.theme.tint)
            self.canvas.icon(widget.icon, x, y, self.theme.accent, radius * 1.1)

    def row(self, widget: Widget, left: float, y: float, right: float) -> None:
        left += 18
        if widget.icon:
            self._badge(widget, left + 19, y, 19)
            left += 52
        room = right - left - 10
        label_y = y - 10 if widget.detail else y
        self.canvas.text(widget.label, left, label_y, 16, self.theme.ink, room)
        if widget.detail:
            self.canvas.text(widget.detail, left, y + 11, 13.5, self.theme.faint, room)

    def switch(self, widget: Widget, left: float, y: float, right: float) -> None:
        self.row(widget, left, y, right - 64)
        self.knob(widget, right - 66, y, right - 14)

    def knob(self, widget: Widget, left: float, y: float, right: float) -> None:
        theme = self.theme
        x = (left + right) / 2
        track = theme.accent if widget.value else theme.raised
        thumb = theme.on_accent if widget.value else theme.faint
        self.canvas.box((x - 23, y - 14, x + 23, y + 14), track, 14)
        self.canvas.disc(x + (9 if widget.value else -9), y, 9.5 if widget.value else 7.5, thumb)

    def radio(self, widget: Widget, left: float, y: float, right: float) -> None:
        theme = self.theme
        self.canvas.disc(left + 30, y, 10, theme.accent if widget.value else theme.faint)
        self.canvas.overlaid_disc(left + 30, y, 8, theme.ground)
        if widget.value:
            self.canvas.disc(left + 30, y, 5, theme.accent)
        self.row(widget, left + 36, y, right)

    def field(self, widget: Widget, left: float, y: float, right: float) -> None:
        canvas = self.canvas
        theme = self.theme
        has_focus = widget.key == self.phone.frame.focus
        right -= 0 if widget.children else 14
        canvas.box((left + 14, y - 27, right, y + 27), theme.raised, 10)
        room = right - left - 42
        if not (has_focus or widget.value):
            canvas.text(widget.label, left + 28, y, 16, theme.faint, room)
            return
        canvas.text(widget.label, left + 28, y - 13, 12, theme.accent if has_focus else theme.faint)
        style: Style = "typed" if has_focus else ""
        end = left + 28 + canvas.text(widget.value, left + 28, y + 8, 16, theme.ink, room, style)
        if has_focus:
            canvas.box((end, y - 2, end + 1.5, y + 18), theme.accent)
            canvas.box((left + 22, y + 25, right - 8, y + 27), theme.accent)

    def button(self, widget: Widget, left: float, y: float, right: float) -> None:
        theme = self.theme
        inset = 14 if right - left == WIDTH else 6
        is_mild = widget.tap is Phone.back
        fill = theme.tint if is_mild else theme.accent
        ink = theme.ink if is_mild else theme.on_accent
        self.canvas.box((left + inset, y - 22, right - inset, y + 22), fill, 22)
        self.canvas.text(widget.label, (left + right) / 2, y, 15, ink, style="strong centred")

    def fab(self, widget: Widget, left: float, y: float, right: float) -> None:
        self.canvas.box((left, y - 26, right - 16, y + 26), self.theme.tint, 16)
        self.canvas.icon(widget.icon, left + 26, y, self.theme.ink, 22)
        self.canvas.text(widget.label, left + 46, y, 15, self.theme.ink, style="strong")

    def icon(self, widget: Widget, left: float, y: float, right: float) -> None:
        self.canvas.icon(widget.icon, (left + right) / 2, y, self.theme.ink)

    def app(self, widget: Widget, left: float, y: float, right: float) -> None:
        x = (left + right) / 2
        radius = 29 if self.phone.appearance.has_round_icons else 15
        self.canvas.box((x - 29, y - 40, x + 29, y + 18), colour_of(widget.label), radius)
        self.canvas.icon(widget.icon, x, y - 11, WHITE, 30)
        self.canvas.text(widget.label, x, y + 33, 13, self.theme.ink, style="centred")

    def title(self, widget: Widget, left: float, y: float, right: float) -> None:
        self.canvas.text(widget.label, left + 18, y, 21, self.theme.ink, right - left - 22)

    def heading(self, widget: Widget, left: float, y: float, right: float) -> None:
        self.canvas.text(widget.label, left + 18, y + 4, 14, self.theme.accent, style="strong")

    def hero(self, widget: Widget, left: float, y: float, right: float) -> None:
        x = (left + right) / 2
        self._badge(widget, x, y - 28, 38)
        self.canvas.text(widget.label, x, y + 32, 22, self.theme.ink, style="centred")
        self.canvas.text(widget.detail, x, y + 59, 17, self.theme.accent, style="strong centred")

    def clock(self, widget: Widget, left: float, y: float, right: float) -> None:
        self.canvas.text(widget.label, WIDTH / 2, y - 20, 68, self.theme.ink, style="centred")
        self.canvas.text(widget.detail, WIDTH / 2, y + 38, 18, self.theme.ink, style="centred")

    def text(self, widget: Widget, left: float, y: float, right: float) -> None:
        lines = lines_of(widget.label, widget.kind)
        for number, line in enumerate(lines):
            middle = y + LINE * (number - (len(lines) - 1) / 2)
            self.canvas.text(line, left + 18, middle, 15, self.theme.ink, right - left - 30)

    def received(self, widget: Widget, left: float, y: float, right: float) -> None:
        lines = lines_of(widget.label, widget.kind)
        is_mine = widget.kind == "sent"
        width = max(self.canvas.width_of(line, 15, 270) for line in lines) + 36
        left = right - 14 - width if is_mine else left + 14
        half = LINE * len(lines) / 2 + 10
        fill = self.theme.tint if is_mine else self.theme.raised
        self.canvas.box((left, y - half, left + width, y + half), fill, 18)
        self.text(widget, left, y, left + 300)

    sent = received

    def toast(self, widget: Widget, left: float, y: float, right: float) -> None:
        self.canvas.box((left, y - 20, right, y + 20), self.theme.ink)
        self.canvas.text(widget.label, WIDTH / 2, y, 14, self.theme.ground, style="centred")

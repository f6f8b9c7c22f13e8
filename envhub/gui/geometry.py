"""Conversions of coordinates and directions."""

from typing import Any

from envhub.gui.actions import Action, BadAction, Direction

Size = tuple[int, int]
"""Width and height, in pixels."""

GRID = 999
"""MAI-UI writes each coordinate from 0 to this, whatever the image's size."""

_OPPOSITE: dict[Direction, Direction] = {"up": "down", "down": "up"}
_STEPS = {"up": (0, -2), "down": (0, 2), "left": (-1, 0), "right": (1, 0)}
_AXES = {"x": 0, "start_x": 0, "end_x": 0, "y": 1, "start_y": 1, "end_y": 1}


def to_pixel(value: float, side: int, grid: int = GRID) -> int:
    """The pixel that a coordinate of the grid names, kept on the screen."""
    return _clamp(int(value * side / grid), side)


def to_grid(pixel: int, side: int) -> int:
    """The grid coordinate of a pixel. It inverts `to_pixel`, as far as rounding allows."""
    return _clamp(-(-pixel * GRID // side), GRID + 1)


def rescaled(action: Action, source: Size, target: Size) -> Action:
    """The same action on a screen of another size."""
    moved: Any = {
        name: _clamp(int((value + 0.5) * target[axis] / source[axis]), target[axis])
        for name, axis in _AXES.items()
        if (value := getattr(action, name)) is not None
    }
    return action._replace(**moved)


def is_on_screen(action: Action, size: Size) -> bool:
    """Whether its points are on the screen. The far edge counts: MobileWorld puts 999 there."""
    return all(0 <= (getattr(action, name) or 0) <= size[axis] for name, axis in _AXES.items())


def check_on_screen(action: Action, size: Size) -> None:
    if not is_on_screen(action, size):
        raise BadAction(f"the point is outside the {size[0]} x {size[1]} screen")


def finger_of(action: Action) -> Direction:
    """The way that the finger moves in a `swipe` or a `scroll`."""
    assert action.direction is not None
    flips = action.action_type == "scroll" and action.direction in _OPPOSITE
    return _OPPOSITE[action.direction] if flips else action.direction


def gesture(action_type: str, finger: Direction) -> Action:
    """The `swipe` or `scroll` in which the finger moves that way."""
    return Action(action_type, direction=finger_of(Action(action_type, direction=finger)))


def stroke(action: Action, size: Size) -> tuple[int, int, int, int]:
    """Where the finger starts and ends in a `drag`, `swipe` or `scroll`, as in MobileWorld."""
    points: Any = action.start_x, action.start_y, action.end_x, action.end_y
    if action.action_type != "drag":
        start = (action.x, action.y) if action.action_type == "swipe" else (None, None)
        x, y = (side // 2 if at is None else at for at, side in zip(start, size, strict=True))
        across, down = _STEPS[finger_of(action)]
        reach = 2 * (size[0] // 10)
        points = x, y, x + across * reach, y + down * reach
    x, y, end_x, end_y = map(_clamp, points, size * 2)
    return x, y, end_x, end_y


def zoom_box(point: tuple[int, int], size: Size) -> tuple[int, int, int, int]:
    """A box of half the screen's width and height around `point`, moved to fit on the screen."""
    width, height = (max(side // 2, 1) for side in size)
    left = _clamp(point[0] - width // 2, size[0] - width + 1)
    top = _clamp(point[1] - height // 2, size[1] - height + 1)
    return left, top, left + width, top + height


def from_crop(
    point: tuple[int, int], box: tuple[int, int, int, int], size: Size
) -> tuple[int, int]:
    """The screen position of a point in the crop `box`, which was shown enlarged to `size`."""
    x, y = (box[a] + point[a] * (box[a + 2] - box[a]) // size[a] for a in (0, 1))
    return x, y


def _clamp(value: int, side: int) -> int:
    return min(max(value, 0), side - 1)

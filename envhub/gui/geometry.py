"""Every conversion of coordinates and of directions."""

from typing import Any

from envhub.gui.actions import Action, Direction

Size = tuple[int, int]
"""Width and height, in pixels."""

GRID = 999
"""MAI-UI writes each coordinate from 0 to this, whatever the picture's size."""

_OPPOSITE: dict[Direction, Direction] = {"up": "down", "down": "up"}
_AXES = {"x": 0, "start_x": 0, "end_x": 0, "y": 1, "start_y": 1, "end_y": 1}


def to_pixel(value: float, side: int, grid: int = GRID) -> int:
    """The pixel that a coordinate of the grid names, kept on the screen."""
    return _within(int(value * side / grid), side)


def to_grid(pixel: int, side: int) -> int:
    """The inverse, as far as the coarser of the two allows."""
    return _within(-(-pixel * GRID // side), GRID + 1)


def rescaled(action: Action, source: Size, target: Size) -> Action:
    """The same action on a screen of another size."""
    moved: Any = {
        name: _within(int((value + 0.5) * target[axis] / source[axis]), target[axis])
        for name, axis in _AXES.items()
        if (value := getattr(action, name)) is not None
    }
    return action._replace(**moved)


def is_on_screen(action: Action, size: Size) -> bool:
    """A coordinate may be on the far edge, where MobileWorld puts MAI-UI's 999."""
    return all(0 <= (getattr(action, name) or 0) <= size[axis] for name, axis in _AXES.items())


def finger_of(action: Action) -> Direction:
    """The way that the finger moves in a `swipe` or a `scroll`."""
    assert action.direction is not None
    flips = action.action_type == "scroll" and action.direction in _OPPOSITE
    return _OPPOSITE[action.direction] if flips else action.direction


def gesture(kind: str, finger: Direction) -> Action:
    """The inverse: the `swipe` or `scroll` in which the finger moves that way."""
    return Action(kind, direction=finger_of(Action(kind, direction=finger)))


def stroke(action: Action, size: Size) -> tuple[int, int, int, int]:
    """Where the finger starts and ends in a `drag`, `swipe` or `scroll`, as in MobileWorld."""
    (width, height) = size
    reach = 2 * (size[0] // 10)
    points: Any = action.start_x, action.start_y, action.end_x, action.end_y
    if action.action_type != "drag":
        given = (action.x, action.y) if action.action_type == "swipe" else (None, None)
        x, y = (side // 2 if at is None else at for at, side in zip(given, size, strict=True))
        steps = {"up": (0, -2), "down": (0, 2), "left": (-1, 0), "right": (1, 0)}
        across, down = steps[finger_of(action)]
        points = x, y, x + across * reach, y + down * reach
    x, y, end_x, end_y = map(_within, points, (width, height) * 2)
    return x, y, end_x, end_y


def zoom_box(point: tuple[int, int], size: Size) -> tuple[int, int, int, int]:
    """Half the width and half the height around `point`, slid to stay on the screen."""
    width, height = (max(side // 2, 1) for side in size)
    left = _within(point[0] - width // 2, size[0] - width + 1)
    top = _within(point[1] - height // 2, size[1] - height + 1)
    return left, top, left + width, top + height


def from_crop(
    point: tuple[int, int], box: tuple[int, int, int, int], size: Size
) -> tuple[int, int]:
    """Where on the screen a point of `box` is, given where it is with `box` enlarged to `size`."""
    x, y = (box[a] + point[a] * (box[a + 2] - box[a]) // size[a] for a in (0, 1))
    return x, y


def _within(value: int, side: int) -> int:
    return min(max(value, 0), side - 1)

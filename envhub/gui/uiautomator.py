"""The XML that `uiautomator dump` writes."""

import re
import sys
from xml.etree import ElementTree

from envhub.errors import DataError, describe
from envhub.gui.screen import Screen, ViewNode

_MAX_BYTES = 1 << 24
_MAX_DEPTH = 200

_BOUNDS = re.compile(r"\[(-?\d+),(-?\d+)\]\[(-?\d+),(-?\d+)\]")
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_REFERENCE = re.compile(r"&#(?:([0-9]{1,8})|x([0-9a-fA-F]{1,8}));")
_TEXTS = {"class_name": "class", "text": "text", "description": "content-desc"}
_TEXTS["resource_id"] = "resource-id"
_FLAGS = ("clickable", "long_clickable", "scrollable", "focused", "selected", "enabled", "password")


def read_dump(xml: str | bytes) -> Screen:
    """The screen in a dump. Its `app` is the package of the first window."""
    if len(xml) > _MAX_BYTES:
        raise DataError(f"a uiautomator dump may have {_MAX_BYTES >> 20} MiB")
    try:
        hierarchy = ElementTree.fromstring((_legal(xml) if isinstance(xml, str) else xml).strip())
        windows = hierarchy.findall("node")
        if hierarchy.tag != "hierarchy" or not windows:
            raise ValueError("it has no hierarchy of nodes")
        nodes = tuple(_read(window, 0) for window in windows)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DataError(f"can't read the uiautomator dump: {describe(error)}") from error
    whole = 0, 0, max(n.bounds[2] for n in nodes), max(n.bounds[3] for n in nodes)
    root = nodes[0] if len(nodes) == 1 else ViewNode(whole, children=nodes)
    return Screen(windows[0].get("package", ""), root)


def write_dump(root: ViewNode, package: str) -> str:
    """The dump of a tree of views."""
    hierarchy = ElementTree.Element("hierarchy", rotation="0")
    hierarchy.append(_write(root, 0, package))
    declaration = "<?xml version='1.0' encoding='UTF-8' standalone='yes' ?>"
    return declaration + _NOT_XML.sub("?", ElementTree.tostring(hierarchy, "unicode"))


def _legal(xml: str) -> str:
    """The dump without the characters that XML forbids. A field shows whatever was typed in it."""

    def checked(reference: re.Match[str]) -> str:
        code = int(reference[1]) if reference[1] else int(reference[2], 16)
        return "?" if code > sys.maxunicode or _NOT_XML.match(chr(code)) else reference[0]

    return _REFERENCE.sub(checked, _NOT_XML.sub("?", xml))


def _read(element: ElementTree.Element, depth: int) -> ViewNode:
    if depth > _MAX_DEPTH:
        raise ValueError(f"its nodes are over {_MAX_DEPTH} deep")
    if not (bounds := _BOUNDS.fullmatch(element.get("bounds", ""))):
        raise ValueError(f"a node has the bounds {element.get('bounds')!r:.60}")
    left, top, right, bottom = map(int, bounds.groups())

    def flag(name: str) -> bool:
        return element.get(name.replace("_", "-"), str(name == "enabled").lower()) == "true"

    return ViewNode(
        (left, top, right, bottom),
        children=tuple(_read(child, depth + 1) for child in element.findall("node")),
        checked=flag("checked") if flag("checkable") else None,
        **{field: element.get(name, "") for field, name in _TEXTS.items()},  # type: ignore[arg-type]
        **{name: flag(name) for name in _FLAGS},  # type: ignore[arg-type]
    )


def _write(node: ViewNode, index: int, package: str) -> ElementTree.Element:
    flags = {name.replace("_", "-"): getattr(node, name) for name in _FLAGS}
    flags |= {"checkable": node.checked is not None, "checked": bool(node.checked)}
    flags["focusable"] = node.takes_taps
    element = ElementTree.Element("node", index=str(index), package=package)
    element.attrib |= {name: getattr(node, field) for field, name in _TEXTS.items()}
    element.attrib |= {name: str(value).lower() for name, value in flags.items()}
    element.set("bounds", "[{},{}][{},{}]".format(*node.bounds))
    element.extend(_write(child, n, package) for n, child in enumerate(node.children))
    return element

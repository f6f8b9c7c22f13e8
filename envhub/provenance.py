"""Which of the user's own files a result depends on, so that it is reused only while it holds.

Modules are found by reading their source, so none is imported, and an import inside a function
counts too.
"""

import ast
import hashlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from envhub.io.files import file_digest
from envhub.registry import plugins

_NAME = re.compile(r"(?P<module>[A-Za-z_][\w.]*)(?P<separator>[:.])[\w./-]+")
_READS = re.compile(r"open|read(_\w+)?|load\w*|register(_task)?|Corpus")
_WRITES = re.compile(r"write_\w+|to_\w+|save\w*|touch|unlink")
_INSTALLED = {"site-packages", "dist-packages"}


def user_code_digest(names: Iterable[str]) -> str:
    """A digest of the content of `user_files(names)`. It is empty if there are none."""
    digests = sorted(map(file_digest, user_files(names)))
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16] if digests else ""


def user_files(names: Iterable[str]) -> list[Path]:
    """The user's modules behind `names`, all that they import, and the files they read by name.

    Args:
        names: Any texts of a config. Those count that have the form `module:name` or
            `module.name`, or that are the id of a plug-in's environment. An installed package
            counts as the user's only if it is named with a colon, or is a plug-in.
    """
    offered = plugins.offered()
    waiting = list[str]()
    user_packages = set[str]()
    for name in names:
        text = f"{offered[name].module}:_" if name in offered else name
        if match := _NAME.fullmatch(text):
            waiting.append(match["module"])
            if match["separator"] == ":":
                user_packages.add(match["module"].partition(".")[0])
    modules = set[Path]()
    data = set[Path]()
    while waiting:
        for spec in _specs(waiting.pop(), user_packages):
            path = Path(str(spec.origin))
            if spec.has_location and path not in modules:
                modules.add(path)
                tree = _parsed(path)
                waiting += _imports(tree, spec.parent or "")
                data.update(_files_read(tree, path.parent))
    return sorted(modules | data)


def texts_in(value: object) -> Iterator[str]:
    """Every string among the values of nested settings."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)


def _specs(module: str, user_packages: set[str]) -> Iterator[ModuleSpec]:
    """The specs of a module and of the packages above it, if they are the user's."""
    top, *inner = module.split(".")
    if top in ("", "envhub", "__main__") or top in sys.stdlib_module_names:
        return
    try:
        spec = importlib.util.find_spec(top)
    except ValueError:  # it was made in memory
        return
    if spec is None:
        return
    place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
    if not place or (top not in user_packages and _INSTALLED & {*Path(place).parts}):
        return
    while spec:
        yield spec
        folders = [*(spec.submodule_search_locations or ())]
        spec = _inner_spec(spec.name, inner.pop(0), folders) if inner and folders else None


def _inner_spec(package: str, name: str, folders: list[str]) -> ModuleSpec | None:
    # Under its full name, a folder with no __init__.py would need its package to be imported.
    if spec := PathFinder.find_spec(name, folders):
        spec.name = f"{package}.{name}"
        if spec.submodule_search_locations is not None:
            spec.submodule_search_locations = [str(Path(folder, name)) for folder in folders]
    return spec


def _parsed(path: Path) -> ast.AST:
    try:
        return ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):  # a compiled module; or importing it will say why
        return ast.Module([], [])


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package.rsplit(".", node.level - 1)[0] if node.level else ""
            module = ".".join(filter(None, (above, node.module)))
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and _name_of(node) in ("import_module", "__import__"):
            yield from _constants(node, {})
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):  # an entry point
            match = _NAME.fullmatch(node.value)
            if match and match["separator"] == ":":
                yield match["module"]


def _files_read(tree: ast.AST, folder: Path) -> Iterator[Path]:
    """The files that a module reads by name, except those that it also writes, such as a log."""
    nodes = [*ast.walk(tree)]
    values = dict(pair for node in nodes for pair in _assigned(node))
    read = set[str]()
    written = set[str]()
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        name = _name_of(call)
        texts = {*_constants(call, values)}
        opens_to_write = name == "open" and any(
            re.fullmatch(r"[wax][bt+]*", text) for text in texts
        )
        if opens_to_write or _WRITES.fullmatch(name):
            written.update(_constants(call.func if name.startswith("write") else call, values))
        elif _READS.fullmatch(name):
            read |= texts
    for text in read - written:
        places = (os.path.join(start, text) for start in ("", folder))  # noqa: PTH118
        yield from (Path(place).absolute() for place in places if os.path.isfile(place))  # noqa: PTH113


def _assigned(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """The names that a statement assigns to, each with its expression."""
    if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        names, values = (getattr(side, "elts", [side]) for side in (target, node.value))
        pairs = zip(names, values, strict=False)
        yield from ((name.id, value) for name, value in pairs if isinstance(name, ast.Name))


def _name_of(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def _constants(node: ast.AST, values: dict[str, ast.expr]) -> Iterator[str]:
    """The fixed texts and paths in an expression, and in those that were assigned to its names."""
    for part in ast.walk(node):
        if text := _text_of(part, values):
            yield text
        elif isinstance(part, ast.Name) and part.id in values:
            yield from _constants(values[part.id], {})


def _text_of(node: ast.AST, values: dict[str, ast.expr]) -> str | None:
    """What an expression that joins texts or paths comes to. An unknown start of a path is cut."""
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.Name(id=name) if name in values:
            return _text_of(values[name], {k: v for k, v in values.items() if k != name})
        case ast.FormattedValue(value=inner):
            return _text_of(inner, values)
        case ast.JoinedStr(values=parts):
            return _joined("", parts, values)
        case ast.BinOp(op=ast.Add()):
            return _joined("", [node.left, node.right], values)
        case ast.BinOp(op=ast.Div()):
            return _joined("/", [node.left, node.right], values)
        case ast.Call(func=ast.Attribute(value=start, attr="joinpath")):
            return _joined("/", [start, *node.args], values)
        case ast.Call() if _name_of(node) in ("join", "Path", "with_name"):
            return _joined("/", node.args, values)
    return None


def _joined(separator: str, parts: list[ast.expr], values: dict[str, ast.expr]) -> str | None:
    texts = [_text_of(part, values) for part in parts]
    if len(texts) > 1 and texts[0] is None:  # such as the folder of `__file__`
        texts = [(texts[1] or "").lstrip("/") or None, *texts[2:]]
    return None if None in texts else separator.join(map(str, texts))

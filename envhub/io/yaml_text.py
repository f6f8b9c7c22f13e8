"""YAML as people write it."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"


class _YamlLoader(yaml.SafeLoader):
    """Reads `1e-3` as a number and `2024-01-31` as text, unlike PyYAML's own loader."""


_YamlLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[0-9]+\.?[0-9]*[eE][-+]?[0-9]+$"), "-+0123456789"
)
_YamlLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def load_yaml(text: str | bytes) -> Any:
    """The data in a YAML text, or in a file's bytes. Every problem raises `yaml.YAMLError`."""
    try:
        return yaml.load(text, _YamlLoader)
    except (ValueError, LookupError, RecursionError) as error:  # as for `!!int x`
        raise yaml.YAMLError(str(error)) from error


def load_sections(text: str | bytes) -> Any:
    """Like `load_yaml`, for named sections of settings that are read as flags are.

    Names and single values stay as they were typed, so `no` and `1.10` are text. Only `null` is
    not. A name that occurs twice is an error, where PyYAML would drop the first.
    """
    try:
        root = yaml.compose(text, _YamlLoader)
        for section in _values_with_text_keys(root):
            for value in _values_with_text_keys(section):
                if value.tag != _NULL:
                    _make_text(value)
        return root and _YamlLoader("").construct_document(root)
    except (ValueError, LookupError, RecursionError) as error:
        raise yaml.YAMLError(str(error)) from error


def _values_with_text_keys(node: yaml.Node | None) -> Iterator[yaml.Node]:
    """A mapping's values. Its keys are made text on the way, and must differ."""
    seen = set()
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE:
            if key.value in seen:
                raise ValueError(f"line {key.start_mark.line + 1} repeats {key.value!r}")
            seen.add(key.value)
            _make_text(key)
        yield value


def _make_text(node: yaml.Node) -> None:
    if isinstance(node, yaml.ScalarNode):
        node.tag = "tag:yaml.org,2002:str"

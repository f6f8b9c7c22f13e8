"""YAML as people write it."""

import re
from typing import Any

import yaml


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

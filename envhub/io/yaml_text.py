"""YAML as people write it."""

import re
from typing import Any

import yaml


class _Loader(yaml.SafeLoader):
    """To PyYAML's own, `1e-3` is text and `2024-01-31` is not."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[0-9]+\.?[0-9]*[eE][-+]?[0-9]+$"), "-+0123456789"
)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def load_yaml(text: str | bytes) -> Any:
    """Raises `yaml.YAMLError`, whatever is wrong with it."""
    try:
        return yaml.load(text, _Loader)
    except (ValueError, LookupError, RecursionError) as error:  # as for `!!int x`
        raise yaml.YAMLError(str(error)) from error

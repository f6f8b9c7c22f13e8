"""The training configs that come with EnvHub."""

from importlib import resources
from importlib.resources.abc import Traversable


def shipped_configs() -> dict[str, Traversable]:
    """Each shipped config's file, by the config's name."""
    files = (resources.files("envhub") / "configs").iterdir()
    return {file.name.removesuffix(".yaml"): file for file in files if file.name.endswith(".yaml")}

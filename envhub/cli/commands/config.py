"""Print a shipped training config, to save and edit. With no name, list them."""

import argparse
from importlib import resources

from envhub.errors import ConfigError, suggestion


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="The config's name, such as webshop.")


def run(options: argparse.Namespace) -> None:
    files = (resources.files("envhub") / "configs").iterdir()
    configs = {f.name.removesuffix(".yaml"): f for f in files if f.name.endswith(".yaml")}
    names = sorted(configs)
    if options.name is None:
        print("\n".join(names))
        return
    name = options.name.removeprefix("configs/").removesuffix(".yaml")
    if name not in configs:
        raise ConfigError(
            f"no shipped config is named {name!r}.{suggestion(name, names)} "
            f"There are: {', '.join(names)}."
        )
    print(configs[name].read_text(encoding="utf-8"), end="")

"""Print a shipped training config, to save and edit. With no name, list them."""

import argparse

from envhub.errors import ConfigError, suggestion
from envhub.io.shipped_configs import shipped_configs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="The config's name, such as webshop.")


def run(options: argparse.Namespace) -> None:
    configs = shipped_configs()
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

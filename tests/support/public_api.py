"""The public names, arguments and flags. Run this module to write them to `public_api.txt`."""

import argparse
import importlib
import inspect
import re
from pathlib import Path

from envhub import cli, registry
from envhub.integrations.settings.checking import Settings
from envhub.lightning_modules.cli.main import estimate_flags
from envhub.lightning_modules.training.training_cli import TrainingCLI
from envhub.registry import hub

PACKAGES = [
    "envhub",
    *(f"envhub.{name}" for name in ("agents", "envs.games", "gui", "lightning_modules", "tools")),
    *(f"envhub.integrations.{name}" for name in ("datasets", "exports", "openai", "server")),
    *(f"envhub.integrations.{name}" for name in ("strands", "transformers", "vllm")),
    "envhub.comparison",
    "envhub.integrations.evaluation",
    "envhub.pipeline",
    "envhub.sweep",
]
# Users never construct these.
HANDED_OUT = {"Comparison", "Demonstration", "Moment", "RolloutResult", "Run", "Session", "Tool"}
HANDED_OUT |= {"MemoryEstimate"}
PINNED = Path(__file__).with_name("public_api.txt")


def arguments(function):
    """In order, with `*` before those that go only by name, and `?` after the optional ones."""
    if isinstance(function, type) and issubclass(function, Settings):
        fields = function.model_fields.items()
        return [f"*{name}" if field.is_required() else f"*{name}?" for name, field in fields]
    found = {}
    for owner in function.__mro__[:-1] if isinstance(function, type) else [function]:
        try:
            parameters = inspect.signature(owner).parameters.values()
        except ValueError:  # an exception, or a TypedDict
            break
        for p in parameters:
            is_public = p.name != "self" and not p.name.startswith("_")
            if is_public and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
                word = "*" * (p.kind is p.KEYWORD_ONLY) + p.name + "?" * (p.default is not p.empty)
                found.setdefault(p.name, word)
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):  # which would go on to a base
            break
    return [*found.values()]


def members(path, owner):
    """The methods and properties that the file already names. To pin one, add its name there."""
    for name, call in re.findall(rf"^{re.escape(path)}\.(\w+)(\(\))?:", PINNED.read_text(), re.M):
        member = getattr(owner, name)
        yield f"{path}.{name}{call}", arguments(member) if call else []


def flags(name, parser):
    yield name, [flag for action in parser._actions[1:] for flag in action.option_strings]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, inner in action.choices.items():
                yield from flags(f"{name} {word}", inner)


class _Parser(argparse.ArgumentParser):
    """Takes what is said to jsonargparse's."""

    def set_defaults(self, defaults):
        pass

    def add_argument(self, *names, **settings):
        return super().add_argument(*names)


def current():
    for package in map(importlib.import_module, PACKAGES):
        for name in package.__all__:
            value, path = getattr(package, name), f"{package.__name__}.{name}"
            is_ours = getattr(value, "__module__", "").startswith("envhub") and callable(value)
            yield path, arguments(value) if is_ours and name not in HANDED_OUT else []
            yield from members(path, value)
    for env in (*(e.id for e in (*hub.HUB, *hub.EXTERNAL)), *hub.GAMES, hub.SEAT, hub.REMOTE):
        yield env, arguments(registry.lookup._creator(registry.find_spec(env)))
    for command in cli._COMMANDS:
        module = importlib.import_module(f"envhub.cli.commands.{command.replace('-', '_')}")
        module.add_arguments(parser := argparse.ArgumentParser())
        yield from flags(f"envhub {command}", parser)
    TrainingCLI.add_arguments_to_parser(None, parser := _Parser())
    yield from flags("lightning fit", parser)
    yield "envhub preflight", [*estimate_flags()._option_string_actions]


def as_text():
    return "".join(f"{' '.join([f'{name}:', *words])}\n" for name, words in current())


if __name__ == "__main__":
    PINNED.write_text(as_text())

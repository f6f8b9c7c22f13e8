"""The public names, arguments and flags. `python -m tests.public_api` prints them."""

import argparse
import importlib
import inspect

from envhub import cli, registry
from envhub.integrations.openai import OpenAISampler

PACKAGES = [
    "envhub",
    *(f"envhub.{name}" for name in ("agents", "envs.games", "gui", "lightning_modules", "tools")),
    *(f"envhub.integrations.{name}" for name in ("datasets", "exports", "server", "strands")),
    *(f"envhub.integrations.{name}" for name in ("transformers", "vllm")),
]


def arguments(function):
    """In order, with `*` before those that go only by name, and `?` after the optional ones."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # an exception, or a TypedDict
        return []
    return [
        "*" * (p.kind is p.KEYWORD_ONLY) + p.name + "?" * (p.default is not p.empty)
        for p in parameters
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]


def flags(name, parser):
    yield name, [flag for action in parser._actions[1:] for flag in action.option_strings]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, inner in action.choices.items():
                yield from flags(f"{name} {word}", inner)


def current():
    for package in map(importlib.import_module, PACKAGES):
        for name in package.__all__:
            value = getattr(package, name)
            is_ours = getattr(value, "__module__", "").startswith("envhub") and callable(value)
            yield f"{package.__name__}.{name}", arguments(value) if is_ours else []
    yield "envhub.integrations.openai.OpenAISampler", arguments(OpenAISampler)
    for env in (*(listing.id for listing in (*registry.HUB, *registry.DEVICES)), *registry.GAMES):
        yield env, arguments(registry._creator(registry.find_spec(env)))
    for command in cli._COMMANDS:
        module = importlib.import_module(f"envhub.cli.{command.replace('-', '_')}")
        module.add_arguments(parser := argparse.ArgumentParser())
        yield from flags(f"envhub {command}", parser)


def as_text():
    return "".join(f"{' '.join([f'{name}:', *words])}\n" for name, words in current())


if __name__ == "__main__":
    print(as_text(), end="")

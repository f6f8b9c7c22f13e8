"""The config parser's errors, each reduced to one line that names the key."""

import re
from argparse import ArgumentError
from collections.abc import Iterator
from contextlib import contextmanager

from lightning.fabric.utilities.exceptions import MisconfigurationException
from omegaconf.errors import OmegaConfBaseException

from envhub.components import UNSAVED
from envhub.errors import ConfigError, EnvHubError

_KEY = re.compile(r'Parser key "([^"]+)":')
_NOISE = re.compile(  # the parser reports on every member of every union on the way to a key
    r"Does not validate against any|Subtypes:|Errors:|Given value|Expected a <class 'NoneType'>"
    r"|Expected a path but .* either not accessible|object_type=|Problem with given class_path"
)
_OTHER_MEMBER = re.compile(  # these count only if no member got further
    r"Import path .* does not correspond to a subclass|Expected a <class 'str'>|Expected a str"
    r"|Expected a dot import path"
)
_PYDANTIC = re.compile(  # the parser gives a bounded type, such as `PositiveInt`, to pydantic
    r"\d+ validation errors? for .*\s+\w+ should (.*) \[type=\w+, input_value=(.*), input_type=.*"
    r"\s+For further information.*"
)
_MISSING_PACKAGE = re.compile(r"Requirement '([\w.-]+)[^']*' not met")
_UNKNOWN_CLASS = re.compile(r"Expected a dot import path string: (\w+)(?!\S)")
_CALLABLE = re.compile(r"Type .* expects a function or a callable class: ")
_NO_CLASS = re.compile(  # for an optimizer, the parser first tries the base class
    r"Dict must include a class_path|class_path='torch.optim.Optimizer'"
)


@contextmanager
def as_config_errors() -> Iterator[None]:
    """Turn what parsing a config and building its objects can raise into `ConfigError`."""
    try:
        yield
    except EnvHubError:
        raise
    except (
        ArgumentError,
        ValueError,
        TypeError,
        ImportError,
        MisconfigurationException,
        OmegaConfBaseException,
    ) as error:
        raise ConfigError(condense(str(error))) from error


def condense(message: str) -> str:
    """A parser's error message as one line, which starts with the key that is wrong."""
    if "not compatible with an interactive environment" in message:  # its advice is not for us
        return "a notebook can train on only one device: for several, run a script or the command"
    if missing := _MISSING_PACKAGE.findall(message):  # as a logger's library
        return f"the config needs a package that is not installed: run pip install {missing[-1]}"
    message = _PYDANTIC.sub(r"must \1, not \2", message)
    lines = (_KEY.sub("", line).strip().removeprefix("- ") for line in message.splitlines())
    causes = [line for line in dict.fromkeys(lines) if line.strip("- ") and not _NOISE.match(line)]
    cause = " ".join([line for line in causes if not _OTHER_MEMBER.match(line)] or causes)
    cause = re.sub(r"<class '([\w.]+)'>", r"\1", cause).replace('in "<unicode string>", ', "at ")
    key = ".".join(_KEY.findall(message))
    if key and _CALLABLE.match(cause) and _NO_CLASS.search(cause):
        return f"{key} has settings but no class: give its class_path, or put --{key}=CLASS first"
    if key and f"'{UNSAVED}'" in message:
        return f"{key} has a part that could not be saved: replace `{UNSAVED}` in the config"
    cause = _CALLABLE.sub("", cause)
    unknown = _UNKNOWN_CLASS.search(cause)
    if unknown and key == "trainer.strategy":
        cause = (
            f"there is no class named {unknown[1]!r}. A strategy with settings needs the name of "
            "its class: DDP, FSDP or DeepSpeed"
        )
    elif unknown:
        cause = (
            f"there is no class named {unknown[1]!r}. Use the exact name of a built-in class, "
            "such as GRPO or TaggedAction, or write module.Class for a class of your own"
        )
    if key and cause.startswith("must "):
        return f"{key} {cause}"
    return f"{key or 'the config is not valid'}: {cause or message}"

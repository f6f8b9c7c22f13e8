"""The base class of typed settings.

A field's name, type, default and docstring are the only definition of a setting. The command
line makes a flag of it, a pipeline reads it as a key, and a function takes it as an argument.
"""

import os
import re
from typing import Any, Self, get_args, get_origin

import pydantic

from envhub.errors import ConfigError, suggestion
from envhub.validation import explain


class SettingError(ConfigError):
    """An error that names settings in backticks. A command shows their flags instead."""


class Settings(pydantic.BaseModel):
    """Settings that are checked when they are made. `None` leaves a setting at its default."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,  # YAML reads an id such as 7 as a number
        allow_inf_nan=False,
        defer_build=True,
    )

    def __init__(self, /, **values: Any) -> None:
        fields = type(self).model_fields
        plain = {}
        for name, value in values.items():
            if name not in fields:
                raise ConfigError(f"there is no setting {name!r}.{suggestion(name, fields)}")
            annotation = fields[name].annotation
            # pydantic would read `noise: true` as 1.
            if isinstance(value, bool) and bool not in (annotation, *get_args(annotation)):
                raise SettingError(f"`{name}` takes a value, not true or false")
            if value is not None:
                plain[name] = _plain(value, get_origin(annotation) is list)
        try:
            super().__init__(**plain)
        except pydantic.ValidationError as invalid:
            problem = re.sub(r"^: (\w+)", r"`\1`", explain(invalid, ""))
            raise SettingError(re.sub(r", unable to [\w ]+?(?=,| or )", "", problem)) from None
        self._check()

    def _check(self) -> None:
        """Raise if the settings do not go together."""

    @classmethod
    def of_call(cls, first: Any, name: str, values: dict[str, Any]) -> Self:
        """The settings of a call whose `first` argument is the setting `name`, or all of them."""
        if type(first) is cls:  # a setting that was left out stays so
            return cls(**{key: getattr(first, key) for key in first.model_fields_set} | values)
        return cls(**(dict(first) if isinstance(first, Settings) else {name: first}) | values)

    def chosen(self, group: type["Settings"]) -> dict[str, Any]:
        """The settings of one base class that are not None."""
        return {n: value for n, value in self if n in group.model_fields and value is not None}


def _plain(value: Any, is_list: bool) -> Any:
    """A path as text. Where a list is expected, a single item is enough."""
    if is_list:
        items = value if isinstance(value, list | tuple) else [value]
        return [_plain(item, is_list=False) for item in items]
    return os.fspath(value) if isinstance(value, os.PathLike) else value

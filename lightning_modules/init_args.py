"""Remembering how an object was built, so that a run can write it into its config."""

import inspect
from typing import Any, Self


class KeepsInitArgs:
    """A base class that remembers its constructor's arguments, also in a user's subclass."""

    _init_call: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        vars(self)["_init_call"] = (args, kwargs)  # a torch module takes no attributes yet
        return self

    def rebuilt(self, **changes: Any) -> Self:
        """A new object from the same arguments, with `changes` to the keyword arguments."""
        args, kwargs = self._init_call
        return type(self)(*args, **(kwargs | changes))

    def init_args(self) -> dict[str, Any]:
        """Every argument by name, with its default if it was not passed.

        A constructor's `*args` and `**kwargs` are taken to go to its base class.
        """
        args, kwargs = self._init_call
        named = dict[str, Any]()
        for owner in type(self).__mro__:
            if "__init__" not in vars(owner):
                continue
            signature = inspect.signature(vars(owner)["__init__"])
            try:
                bound = signature.bind_partial(self, *args, **kwargs)
            except TypeError:  # the subclass kept them for itself
                return kwargs | named
            bound.apply_defaults()
            values = dict([*bound.arguments.items()][1:])
            names = {parameter.kind: name for name, parameter in signature.parameters.items()}
            args = values.pop(names.get(inspect.Parameter.VAR_POSITIONAL, ""), ())
            kwargs = values.pop(names.get(inspect.Parameter.VAR_KEYWORD, ""), {})
            named |= {name: value for name, value in values.items() if name not in named}
            if inspect.Parameter.VAR_KEYWORD not in names:
                break
        return named

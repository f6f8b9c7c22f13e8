"""What a command, or a child process that stands in for one, does as it starts."""

import gc
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Keep the garbage collector off the million objects that torch and its kin make on import."""
    if "torch" in sys.modules or not gc.isenabled():  # a program called us, and the heap is its own
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def escape_unencodable_output() -> None:
    """Print what the terminal can't encode as escapes. Pages and replies can hold any text."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

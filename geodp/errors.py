"""Errors and warnings. A message gives the place, the rule and the fix, and never a position."""

import re
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import takewhile
from typing import Any

DEGREES_IN_NAME = re.compile(r"(?<![\d.:])\d{1,3}[.,]\d{3,}(?![\d.]*\d)")


def for_python(message: str) -> str:
    """A message, and after it the argument that stands for each flag in it. Text in `backticks` is a command.

    >>> for_python("Correct the row, or pass --on-invalid drop. See `geodp fuzz --help`.")
    'Correct the row, or pass --on-invalid drop. See `geodp fuzz --help`. In Python, --on-invalid is on_invalid=.'
    """
    words = (word.strip("().,;:") for text in message.split("`")[::2] for word in text.split())
    flags = dict.fromkeys(word for word in words if word.startswith("--") and word[2:].replace("-", "").isalpha())
    pairs = ", ".join(f"{flag} is {_argument(flag[2:].replace('-', '_'))}" for flag in flags)
    return f"{message} In Python, {pairs}." if flags else message


def _argument(name: str) -> str:
    return f"{name[3:]}=False" if name.startswith("no_") else f"{name}="


class GeodpError(Exception):
    """The base of every error that geodp raises on purpose."""

    def __str__(self) -> str:
        return for_python(super().__str__())


class UsageError(GeodpError, ValueError):
    """An argument or option is wrong. The command line exits with 2."""


class DataError(GeodpError, ValueError):
    """The data, or a stored file, cannot be used as it is. The command line exits with 1."""


class NoPositionsError(DataError):
    """A file is readable, and is not about positions. In a folder, such a file is skipped."""


class RefusedError(GeodpError):
    """A permission, a cap or a budget forbids the request. The command line exits with 1."""


class GeodpWarning(UserWarning):
    """The base of every warning that geodp gives."""

    def __str__(self) -> str:
        return for_python(super().__str__())


class PrivacyWarning(GeodpWarning):
    """The result is as promised, but probably protects less than the caller thinks."""


def warn(text: str, category: type[GeodpWarning] = PrivacyWarning) -> None:
    """Give a warning that points at the caller's own line: the first outside geodp."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    ours = takewhile(lambda name: name.partition(".")[0] in ("geodp", "contextlib", "functools"), modules)
    warnings.warn(text, category, stacklevel=len(list(ours)) + 1)


def shown_path(path: object) -> str:
    """A path for a message, without the coordinates that some devices put into a file's name.

    >>> shown_path("photos/48.137154,11.576124.jpg")
    'photos/#,#.jpg'
    """
    return DEGREES_IN_NAME.sub("#", str(path))


@contextmanager
def masking_paths() -> Iterator[None]:
    """Take the coordinates out of the paths that an error of the operating system quotes."""
    try:
        yield
    except OSError as error:
        for name in ("filename", "filename2"):
            if (path := getattr(error, name)) is not None:
                setattr(error, name, shown_path(path))
        raise


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError:
        install = f'{sys.executable} -m pip install "geodp[{extra}]"'  # another pip would not find geodp installed
        raise UsageError(f'{purpose} needs the "{extra}" extra. Run: {install}') from None


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
